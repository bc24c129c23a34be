import hashlib
import os
import random
import time

import pytest

from support.workspace import sha256
from weightsmith.base import outputs
from weightsmith.cli import build
from weightsmith.host.store import digests
from weightsmith.host.store.digests import BLOCK_BYTES, hash_file


@pytest.mark.parametrize("size", [0, BLOCK_BYTES, 2 * BLOCK_BYTES, 9 * BLOCK_BYTES + 1])
def test_a_digest_is_the_same_whether_taken_while_writing_or_reading(size, tmp_path):
    data, path = random.Random(size).randbytes(size), tmp_path / "file"
    with outputs.HashedFile(path) as file:
        for start in range(0, size, 300_001):
            file.write(data[start : start + 300_001])
    assert path.read_bytes() == data
    assert hash_file(path) == outputs.written[str(path)]["sha256"] == hashlib.sha256(data).hexdigest()


@pytest.fixture
def hashed(own_cache, monkeypatch):
    """The files that are hashed, each time that they are. All count as large and old."""
    paths = []

    def slowly(path):
        paths.append(path)
        time.sleep(0.05)
        return hash_file(path)

    monkeypatch.setattr(digests, "hash_file", slowly)
    monkeypatch.setattr(digests, "COARSEST_CLOCK_TICK_NS", -(10**9))
    for module in (digests, build):
        monkeypatch.setattr(module, "WORTH_WAITING_BYTES", 0)
    return paths


def test_a_file_that_is_being_hashed_is_waited_for(hashed, llama):
    weights = llama / "model.safetensors"
    assert digests.hash_in_background([weights] * 3 + [llama / "gone"], 3)() == {weights: sha256(weights)}
    assert hashed == [weights]


def test_the_command_hashes_ahead_of_the_job_and_a_later_edit_still_shows(hashed, llama):
    weights = llama / "model.safetensors"
    build._hash(llama)
    assert hashed == [weights]
    assert digests.file_digest(weights) == sha256(weights) and hashed == [weights]
    before = weights.stat()
    weights.write_bytes(weights.read_bytes()[:-2] + bytes(2))
    os.utime(weights, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert digests.file_digest(weights) == sha256(weights)
