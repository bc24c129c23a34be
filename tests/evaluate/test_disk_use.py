"""A 16-bit model outside the families needs no copy on disk, at any moment of a build."""

import threading

import pytest

from support import miniatures
from watching import bytes_below

pytestmark = [pytest.mark.containers, pytest.mark.extended]

GRANITE = {"model_type": "granite", "architectures": ["GraniteForCausalLM"], "attention_multiplier": 0.1}


def test_the_q8_0_gate_leaves_room_for_the_download_within_twice_the_source(workspace, tmp_path):
    # Wide enough that the weights outweigh the logits and the steps' code.
    model = miniatures.llama32(**GRANITE, rope_scaling=None, hidden_size=512, intermediate_size=4096)
    source, sizes, is_done = model.save(tmp_path / "granite"), [], threading.Event()

    def watch():
        while not is_done.wait(0.1):
            sizes.append(bytes_below(workspace.cache))

    (watcher := threading.Thread(target=watch)).start()
    try:
        workspace.build(source, "gguf-q8_0", options={"eval": {"tokens": 64}}).ok()
    finally:
        is_done.set()
        watcher.join()
    record = workspace.record("gguf-q8_0")
    assert (record["passed"], record["converter"].startswith("convert_hf_to_gguf.py")) == (True, True)
    # The artifact takes 0.53 times the source, which is local and so not in the cache.
    assert 0.5 < max(sizes) / bytes_below(source) < 1
