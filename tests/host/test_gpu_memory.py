import os
from pathlib import Path

from weightsmith.base.devices import parse_device
from weightsmith.host.gpu.launching import launch
from weightsmith.host.gpu.machine import Gpu
from weightsmith.host.gpu.memory import memory_remedy
from weightsmith.host.images.images import Image
from weightsmith.host.store import store
from weightsmith.records.images import VendorImage

BOARD, CARD = parse_device("thor-128gb-jp7.1"), parse_device("h100")


def test_stored_models_leave_the_page_cache_before_a_jetsons_gpu_step(own_cache, tmp_path, monkeypatch):
    (tmp_path / "weights").write_bytes(b"weights")
    digest, dropped = store.add_blob(tmp_path / "weights"), []
    monkeypatch.setattr(
        os,
        "posix_fadvise",
        lambda file, *advice: dropped.append((Path(f"/proc/self/fd/{file}").resolve().name, *advice)),
    )
    for device in (CARD, BOARD):
        launch(Image(VendorImage("stack@sha256:0"), ""), Gpu(device), tmp_path)
    assert dropped == [(digest, 0, 0, os.POSIX_FADV_DONTNEED)]


def test_swap_is_advised_only_for_a_build():
    assert "drop_caches" in memory_remedy(BOARD, builds=False)
    assert "swap file" not in memory_remedy(BOARD, builds=False)
    assert "swap file" in memory_remedy(BOARD, builds=True)
    assert "drop_caches" not in memory_remedy(CARD, builds=True)
