"""A map's tensors are what numpy makes of the same moves."""

import numpy as np
import pytest

from weightsmith.model.tensor_map import Mapped, Piece, as_indices, mapped_tensor, read_map, save_map, unchanged
from weightsmith.model.tensors import array_tensor

RANDOM = np.random.default_rng(0)
SOURCES = {"matrix": RANDOM.random((6, 4), np.float32), "stack": RANDOM.random((3, 6, 4), np.float32)}
TENSORS = {name: array_tensor(values, name) for name, values in SOURCES.items()}
ORDER = (2, 0, 3, 1)
MOVES = {
    "renamed": (lambda each: each["stack"], unchanged("stack", (3, 6, 4)).pieces),
    "columns": (lambda each: each["matrix"][:, ORDER], [Piece("matrix", range(6), ORDER)]),
    "transposed": (lambda each: each["matrix"].T, [Piece("matrix", range(4), range(6), transposed=True)]),
    "half of each expert": (
        lambda each: each["stack"][:, 3:],
        [Piece("stack", (3, 4, 5, 9, 10, 11, 15, 16, 17), range(4))],
    ),
    "every other output": (
        lambda each: each["stack"].swapaxes(1, 2)[:, 1::2],
        [Piece("stack", range(1, 4, 2), range(6 * n, 6 * n + 6), transposed=True) for n in range(3)],
    ),
    "cut into heads": (lambda each: each["matrix"].reshape(2, 3, 4), [Piece("matrix", range(6), range(4))]),
}


@pytest.mark.parametrize("move", MOVES)
def test_a_saved_map_gives_the_moved_tensor_in_any_block(move, tmp_path):
    wanted = MOVES[move][0](SOURCES)
    save_map(tmp_path, {"moved": Mapped(wanted.shape, tuple(MOVES[move][1]))})
    tensor = mapped_tensor(read_map(tmp_path)["moved"], TENSORS)
    assert np.array_equal(tensor.whole(), wanted) and np.array_equal(tensor.read(1, 2), wanted[1:2])


@pytest.mark.parametrize("numbers", [[5], [1, 3, 5], [3, 2, 1], [0, 1, 3], [2, 2]])
def test_indices_keep_their_numbers(numbers):
    assert list(as_indices(numbers)) == numbers
