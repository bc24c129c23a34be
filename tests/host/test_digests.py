import hashlib
import random

import pytest

from weightsmith.base import outputs
from weightsmith.host.store.digests import BLOCK_BYTES, hash_file


@pytest.mark.parametrize("size", [0, BLOCK_BYTES, 2 * BLOCK_BYTES, 9 * BLOCK_BYTES + 1])
def test_a_digest_is_the_same_whether_taken_while_writing_or_reading(size, tmp_path):
    data, path = random.Random(size).randbytes(size), tmp_path / "file"
    with outputs.HashedFile(path) as file:
        for start in range(0, size, 300_001):
            file.write(data[start : start + 300_001])
    assert path.read_bytes() == data
    assert hash_file(path) == outputs.written[str(path)]["sha256"] == hashlib.sha256(data).hexdigest()
