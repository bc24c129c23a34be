"""The rounding step, on matrices that a map lays out, and what it says of those that it can't calibrate."""

import numpy as np
import pytest

from weightsmith.base.errors import UserError
from weightsmith.model.gguf.grids import GRIDS
from weightsmith.model.grid import Scheme
from weightsmith.model.quantized import decoded, read_quantized
from weightsmith.model.tensor_map import Mapped, Piece, as_indices, mapped_tensor, save_map, unchanged
from weightsmith.model.tensors import array_tensor
from weightsmith.quantize import round as rounding
from weightsmith.quantize.hessians import save_hessian, save_index

GRID, WIDTH = GRIDS["Q4_0"], 128
RANDOM = np.random.default_rng(0)
INPUTS = np.float32(RANDOM.standard_normal((2048, 24)) @ RANDOM.standard_normal((24, WIDTH)))
INPUTS += np.float32(RANDOM.standard_normal(INPUTS.shape))
MATRIX, STACK = "model.layers.0.mlp.down_proj.weight", "model.layers.0.mlp.experts.down_proj"
WEIGHTS = np.float32(0.05 * RANDOM.standard_normal((96, WIDTH)))
SHUFFLED = as_indices(RANDOM.permutation(WIDTH).tolist())


@pytest.fixture
def rounded(tmp_path_factory, monkeypatch):
    """Takes the checkpoint's tensors, the names that were measured and any map. Gives the values and the notes."""

    def call(arrays, measured, tensor_map=None):
        folder, tensors = tmp_path_factory.mktemp("round"), {n: array_tensor(each, n) for n, each in arrays.items()}
        monkeypatch.setattr(rounding, "_tensors", lambda _: tensors)
        for name in ("hessians", "out", *(["map"] if tensor_map else [])):
            (folder / name).mkdir()
        if tensor_map:
            save_map(folder / "map", tensor_map)
        save_hessian(folder / "hessians", "a", INPUTS.T @ INPUTS)
        save_index(folder / "hessians", dict.fromkeys(measured, "a"))
        tasks, notes = rounding.plan_rounding(folder, Scheme(GRID))
        for number, task in enumerate(tasks):
            rounding.round_task(folder, folder / "out", GRID, number, task)
        return {name: decoded(codes, GRID).whole() for name, codes in read_quantized(folder / "out").items()}, notes

    return call


def output_error(values, wanted, inputs=INPUTS):
    return np.square(inputs @ (values - wanted).T).mean() / np.square(inputs @ wanted.T).mean()


@pytest.mark.parametrize(
    ("source", "piece"),
    [
        (WEIGHTS, Piece(MATRIX, range(96), SHUFFLED)),
        (WEIGHTS.T, Piece(MATRIX, range(96), SHUFFLED, transposed=True)),
        (WEIGHTS, Piece(MATRIX, tuple(range(96))[::-1], range(WIDTH), scale=0.3)),
    ],
    ids=["shuffled columns", "transposed", "scaled"],
)
def test_a_matrix_gains_as_much_in_any_layout(rounded, source, piece):
    as_it_is = output_error(rounded({MATRIX: WEIGHTS}, [MATRIX])[0][MATRIX], WEIGHTS)
    mapped = Mapped(WEIGHTS.shape, (piece,))
    values = rounded({MATRIX: source}, [MATRIX], {"moved": mapped})[0]["moved"]
    wanted = mapped_tensor(mapped, {MATRIX: array_tensor(source, MATRIX)}).whole()
    assert output_error(values, wanted, INPUTS[:, list(piece.columns)]) == pytest.approx(as_it_is, rel=0.1)
    assert max(len(np.unique(group)) for group in values.reshape(-1, GRID.group)) <= 16


def test_an_expert_that_no_token_reached_is_rounded_plainly_and_named(rounded):
    stack = np.stack([WEIGHTS] * 12)
    reached = [f"{STACK}.{number}" for number in range(12) if number != 10]
    values, notes = rounded({STACK: stack}, reached, {"exps": unchanged(STACK, stack.shape)})
    errors = [output_error(expert, WEIGHTS) for expert in values["exps"].reshape(stack.shape)]
    assert errors.pop(10) > 2 * max(errors)
    assert notes.warnings[0].startswith("1 of 12 matrices are not calibrated")
    assert f"expert 10 of {STACK}" in notes.warnings[0] and not notes.nothing_calibrated
    assert rounded({STACK: stack}, reached)[1] == notes


def test_what_the_runtime_multiplies_from_the_other_side_is_left_to_the_converter(rounded):
    mapped = Mapped((WIDTH, 96), (Piece(MATRIX, range(WIDTH), range(96), transposed=True),))
    values, notes = rounded({MATRIX: WEIGHTS}, [MATRIX], {"turned": mapped, "computed": Mapped(WEIGHTS.shape)})
    assert not values and notes.nothing_calibrated


def test_a_model_is_not_rounded_without_its_measurements(rounded):
    with pytest.raises(UserError, match="was never measured"):
        rounded({MATRIX: WEIGHTS}, [])


def test_a_weight_that_the_scales_cannot_hold_is_refused(rounded):
    with pytest.raises(UserError, match=r"holds 1e\+06, which float16 can't hold"):
        rounded({MATRIX: np.full_like(WEIGHTS, -1e6)}, [MATRIX])


def test_a_row_that_would_move_too_far_is_rounded_again(rounded, monkeypatch):
    def row_errors(farthest):
        monkeypatch.setattr(rounding, "FARTHEST", farthest)
        values = rounded({MATRIX: WEIGHTS}, [MATRIX])[0][MATRIX]
        return np.linalg.norm(values - WEIGHTS, axis=1) / np.linalg.norm(WEIGHTS, axis=1)

    free = row_errors(1)
    held = row_errors(limit := np.median(free))
    assert np.array_equal(held[free <= limit], free[free <= limit])
    assert held[free > limit].mean() < free[free > limit].mean()
