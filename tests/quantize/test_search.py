"""The compiled search for scales and codes, on every grid that a target has."""

from dataclasses import replace
from functools import cache

import gguf
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support import oracles
from support.kernel import kernel_folder
from weightsmith.evaluate.checks.codes import calibrated
from weightsmith.evaluate.checks.tensors import Stored, check_tensor
from weightsmith.model.gguf.grids import GRIDS
from weightsmith.model.grid import Grid
from weightsmith.model.tensors import array_tensor
from weightsmith.quantize.compile import PROCESSORS
from weightsmith.quantize.search import Codec, Feedback, widest_lanes
from weightsmith.records.verdict import CheckFailed
from weightsmith.targets.gguf.blocks import pack_rows

pytestmark = pytest.mark.containers

EVERY_GRID = GRIDS | {
    "vllm": Grid(64, "bfloat16", signed_scales=True),
    "trtllm": Grid(128, "float16"),
    "mlc": Grid(32, "bfloat16", zero=7, signed_scales=True),
    "onnx": Grid(32, "float32", offset="zero_point"),
    "onnx in 16s": Grid(16, "float16", offset="zero_point"),
    "onnx in 256s": Grid(256, "float16", offset="zero_point"),
    "onnx portable in 256s": Grid(256, "float16"),
    "onnx upstream": Grid(32, "float32", signed_scales=True),
}
WIDTH = 512
ROWS = {
    "normal": lambda random: random.standard_normal(WIDTH),
    "heavy tails": lambda random: random.standard_t(3, WIDTH),
    "zeros": lambda _: np.zeros(WIDTH),
    "half zeros": lambda random: random.standard_normal(WIDTH) * (np.arange(WIDTH) % 320 > 160),
    "one-hot": lambda random: np.eye(WIDTH)[random.integers(WIDTH)] * random.choice([-1, 1]),
    "constant": lambda random: np.full(WIDTH, random.choice([-1, 1])),
    "one sign": lambda random: (3 + random.random(WIDTH)) * random.choice([-1, 1]),
}
# From below float16's smallest number to its largest.
LARGEST_WEIGHTS = (1e-30, 1e-9, 1e-7, 1e-5, 1e-3, 0.1, 30, 65504)


@cache
def inputs():
    """Correlated, with a few loud channels, as in a real model. The second part is held out."""
    random = np.random.default_rng(0)
    common = random.standard_normal((2560, 60)) @ random.standard_normal((60, WIDTH))
    loudness = np.where(np.arange(WIDTH) % 50 == 3, 4, 1)
    return np.split(np.float32((common + random.standard_normal(common.shape)) * loudness), [2048])


@cache
def seen_feedback():
    """From the paper's Cholesky factor of the inverse. The second 256 inputs go first."""
    seen, order = inputs()[0], np.roll(np.arange(WIDTH), 256)
    hessian = np.float64(seen.T @ seen)[np.ix_(order, order)]
    hessian = hessian / hessian.diagonal().mean() + 0.05 * np.eye(WIDTH)
    factor = np.tril(np.linalg.inv(np.linalg.cholesky(np.linalg.inv(hessian))))
    return Feedback(order, np.float32(factor / factor.diagonal()[:, None]), np.float32(factor.diagonal() ** 2))


def weights(count=32):
    return np.float32(0.05 * np.random.default_rng(1).standard_t(8, (count, WIDTH)))


def assert_the_format_holds(rounded, name):
    grid = EVERY_GRID[name]
    assert np.isfinite(values := rounded.values(grid)).all()
    assert rounded.codes.max() < (len(grid.levels) or 2**grid.bits)
    assert grid.signed_scales or (rounded.scales >= 0).all()
    if name in GRIDS:
        read_back = gguf.dequantize(pack_rows(rounded, name), gguf.GGMLQuantizationType[name])
        assert np.array_equal(read_back, values)
        return
    assert np.array_equal(rounded.scales.astype(grid.scale_type).astype(np.float32), rounded.scales)
    assert rounded.scales.all()
    assert np.isin(rounded.offsets, range(2**grid.bits) if grid.offset == "zero_point" else [grid.zero]).all()


@pytest.mark.parametrize("name", EVERY_GRID)
@pytest.mark.filterwarnings("error")
def test_any_rows_get_values_that_the_format_holds_whatever_rows_are_beside_them(name):
    grid = EVERY_GRID[name]
    codec, feedback = Codec(grid, kernel_folder()), seen_feedback()
    row = st.tuples(st.sampled_from(list(ROWS)), st.sampled_from(LARGEST_WEIGHTS))

    @settings(max_examples=6)
    @given(st.lists(row, min_size=1, max_size=19), st.integers(0, 999))
    def check(kinds, seed):
        rows = np.concatenate([of_kind(*kind, seed + number) for number, kind in enumerate(kinds)])
        for own in (feedback, None):
            assert_the_format_holds(rounded := codec.round(rows, own), name)
            assert np.array_equal(codec.round(rows[-1:], own).values(grid), rounded.values(grid)[-1:])

    check()


def of_kind(kind, largest, seed=0):
    row = ROWS[kind](np.random.default_rng(seed))
    return np.float32(row / (np.abs(row).max() or 1) * largest)[None]


@pytest.mark.parametrize("name", EVERY_GRID)
def test_a_row_that_is_rounded_on_its_own_is_within_the_gates_bound(name):
    """The quantiser's last resort, so it has to hold for any row."""
    grid, kinds = EVERY_GRID[name], [(kind, largest) for kind in ROWS for largest in LARGEST_WEIGHTS]
    rows = np.concatenate([of_kind(*kind) for kind in kinds])
    assert_the_format_holds(rounded := Codec(grid, kernel_folder()).round(rows, None), name)
    allowed = calibrated(grid).allows(rows, rounded.values(grid))[:, 0]
    assert [kind for kind, is_allowed in zip(kinds, allowed, strict=True) if not is_allowed] == []


@pytest.mark.parametrize("name", EVERY_GRID)
def test_feedback_halves_the_error_on_unseen_inputs_unless_it_is_from_other_inputs(name):
    grid, rows, unseen = EVERY_GRID[name], weights(), inputs()[1]
    codec = Codec(grid, kernel_folder())
    plain, right, wrong = (
        np.square(unseen @ (codec.round(rows, feedback).values(grid) - rows).T).mean()
        for feedback in (None, seen_feedback(), replace(seen_feedback(), order=np.arange(WIDTH)))
    )
    assert right < 0.5 * plain < 0.5 * wrong


@pytest.mark.parametrize("name", EVERY_GRID)
def test_it_uses_all_codes_and_both_signs_of_a_scale(name):
    grid = EVERY_GRID[name]
    rounded = Codec(grid, kernel_folder()).round(weights(), None)
    assert len(np.unique(rounded.codes)) == (len(grid.levels) or 2**grid.bits)
    assert (rounded.scales < 0).any() == grid.signed_scales


@pytest.mark.parametrize("has_codebook", [False, pytest.param(True, marks=pytest.mark.release)])
def test_without_feedback_it_is_no_worse_than_ggmls_own_rounding(has_codebook, tmp_path):
    names, rows = [name for name, grid in GRIDS.items() if bool(grid.codebook) == has_codebook], weights(64)
    np.save(tmp_path / "rows.npy", rows)
    theirs = oracles.ask("ggml_rounding", image="llamacpp", rows=tmp_path / "rows.npy", kinds=names)
    ours = {name: Codec(GRIDS[name], kernel_folder()).round(rows, None).values(GRIDS[name]) for name in names}
    ratios = {name: np.square(ours[name] - rows).mean() / theirs[name] for name in names}
    assert max(ratios.values()) <= 1, ratios


def with_a_row_of(other):
    return lambda values: np.concatenate([values[:-1], other(values)[None]])


FAULTS = {
    "another matrix": np.flipud,
    "zeros": np.zeros_like,
    "shrunk": lambda values: values * 0.7,
    "grown": lambda values: values * 1.5,
    "a lost row": with_a_row_of(lambda values: 0 * values[0]),
    "a repeated row": with_a_row_of(lambda values: values[0]),
    "a row's blocks swapped": with_a_row_of(lambda values: np.roll(values[-1], 256)),
    "a row of NaN": with_a_row_of(lambda values: np.nan * values[0]),
}


@pytest.mark.parametrize("name", ["IQ2_XXS", "Q2_K", "IQ3_XXS", "Q3_K", "Q4_K", "vllm"])
def test_the_gates_bound_passes_the_codes_and_no_damage_to_them(name):
    grid, rows = EVERY_GRID[name], weights()
    values = Codec(grid, kernel_folder()).round(rows, seen_feedback()).values(grid)

    def passes(given):
        try:
            check_tensor("m", array_tensor(rows, "m"), Stored("m", array_tensor(given.copy(), "m"), calibrated(grid)))
        except CheckFailed:
            return False
        return True

    assert passes(values)
    assert [fault for fault, plant in FAULTS.items() if passes(plant(values))] == []


@pytest.mark.parametrize("name", EVERY_GRID)
def test_every_width_of_vectors_gives_the_same_codes(name):
    random = np.random.default_rng(0)
    rows = np.array([draw(random) for draw in ROWS.values() for _ in range(3)], np.float32)
    shares = np.tril(random.normal(0, 0.02, (WIDTH, WIDTH)), -1) + np.eye(WIDTH)
    feedback = Feedback(np.arange(WIDTH), shares.astype(np.float32), random.uniform(1, 2, WIDTH).astype(np.float32))
    wanted = Codec(EVERY_GRID[name], kernel_folder()).round(rows, feedback)
    for lanes in (each for each in PROCESSORS if each <= widest_lanes(kernel_folder())):
        np.testing.assert_equal(
            vars(Codec(EVERY_GRID[name], kernel_folder(), lanes).round(rows, feedback)), vars(wanted)
        )
