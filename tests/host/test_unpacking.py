import os
import shutil
from types import SimpleNamespace

import psutil
import pytest

from weightsmith.base.errors import UserError
from weightsmith.host.images import images
from weightsmith.host.images.unpacking import UNPACK_VARIABLE, is_untouched, is_worth_unpacking

DAMAGES = {
    "written": lambda root: (root / "lib/module.py").write_text("x = 2"),
    "deleted": lambda root: (root / "lib/module.py").unlink(),
    "added": lambda root: (root / "lib/other.py").touch(),
    "relinked": lambda root: ((root / "link").unlink(), (root / "link").symlink_to("/")),
}


@pytest.mark.parametrize(
    ("choice", "name", "file_system", "wanted"),
    [
        ("", "reference", "ext4", True),
        ("auto", "reference", "nfs4", False),
        ("auto", "cuda", "ext4", False),
        ("none", "reference", "ext4", False),
        ("all", "cuda", "lustre", True),
    ],
)
def test_an_image_that_is_often_started_runs_unpacked_on_a_local_disk(
    monkeypatch, tmp_path, choice, name, file_system, wanted
):
    mounts = [("/", "xfs"), (tmp_path, "btrfs"), (tmp_path, file_system), (f"{tmp_path}-other", "ext4")]
    listed = [SimpleNamespace(mountpoint=str(point), fstype=kind) for point, kind in mounts]
    monkeypatch.setattr(psutil, "disk_partitions", lambda **_: listed)
    monkeypatch.setenv(UNPACK_VARIABLE, choice)
    assert is_worth_unpacking(name, tmp_path) == wanted


def test_an_unknown_choice_is_refused(monkeypatch, tmp_path):
    monkeypatch.setenv(UNPACK_VARIABLE, "yes")
    with pytest.raises(UserError, match="Set it to auto, all or none"):
        is_worth_unpacking("reference", tmp_path)


@pytest.mark.parametrize("damage", DAMAGES)
def test_any_change_to_an_unpacked_image_is_seen(tmp_path, damage):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/module.py").write_text("x = 1")
    (tmp_path / "link").symlink_to("nowhere")
    for path in (tmp_path, *tmp_path.rglob("*")):
        os.utime(path, (0, 0), follow_symlinks=False)
    assert is_untouched(tmp_path)
    DAMAGES[damage](tmp_path)
    assert not is_untouched(tmp_path)


@pytest.mark.containers
def test_a_changed_image_is_unpacked_again_and_a_whole_one_is_not(monkeypatch, tmp_path):
    image = images.ensure_image("fetch", 2)
    file = image.file
    monkeypatch.setattr(images, "images_folder", lambda: tmp_path)
    image.file.parent.mkdir()
    shutil.copyfile(file, image.file)
    module = next(image.unpacked().glob("opt/env/lib/python3*/os.py"))
    whole, first = module.read_bytes(), image.unpacked().stat().st_ino
    assert image.unpacked().stat().st_ino == first

    module.write_text("raise SystemExit")
    image.unpacked()
    assert module.read_bytes() == whole
