import numpy as np
import pytest

from weightsmith.model.gguf.grids import GRIDS
from weightsmith.model.grid import Grid, Scheme
from weightsmith.quantize.gptq import Gptq
from weightsmith.quantize.hessians import read_hessian, save_hessian

ALL_GRIDS = {name: grid for name, grid in GRIDS.items() if not grid.block} | {
    "positive": Grid(64, "float16"),
    "mlc": Grid(32, "bfloat16", zero=7, signed_scales=True),
    "zero points": Grid(32, "float32", offset="zero_point"),
}
WIDTH = 192


def matrix_and_inputs():
    """Correlated inputs with a few loud channels, as in a real model. Half are held out."""
    random = np.random.default_rng(0)
    inputs = random.standard_normal((4096, 40)) @ random.standard_normal((40, WIDTH))
    inputs = (inputs + random.standard_normal(inputs.shape)) * np.where(np.arange(WIDTH) % 50 == 3, 8, 1)
    return np.float32(0.05 * random.standard_normal((96, WIDTH))), *np.split(np.float32(inputs), 2)


@pytest.mark.parametrize("grid", ALL_GRIDS.values(), ids=ALL_GRIDS)
def test_it_halves_the_error_on_unseen_inputs_with_values_that_the_format_can_hold(grid):
    weights, seen, unseen = matrix_and_inputs()
    blind, rounded = (Gptq(m, grid).round(weights) for m in (np.eye(WIDTH, dtype=np.float32), seen.T @ seen))
    plain, calibrated = (np.square(unseen @ (each.values(grid) - weights).T).mean() for each in (blind, rounded))
    assert calibrated < 0.5 * plain
    assert np.linalg.norm(blind.values(grid) - weights) < 1.6 * 2.0**-grid.bits * np.linalg.norm(weights)
    assert (rounded.codes.min(), rounded.codes.max()) == (0, 2**grid.bits - 1)
    assert (rounded.scales < 0).any() == grid.signed_scales
    for numbers in (rounded.scales, rounded.offsets):
        assert np.array_equal(numbers.astype(grid.scale_type).astype(np.float32), numbers)


@pytest.mark.parametrize("grid", ALL_GRIDS.values(), ids=ALL_GRIDS)
@pytest.mark.filterwarnings("error")
def test_zeros_and_inputs_that_the_text_never_reaches_do_no_harm(grid):
    weights, seen, _ = matrix_and_inputs()
    weights[0], weights[1, :64], seen[:, 5:40] = 0, 0, 0
    for hessian in (seen[:3].T @ seen[:3], np.zeros((WIDTH, WIDTH), np.float32)):
        values = Gptq(hessian, grid).round(weights).values(grid)
        assert np.abs(values[0]).max() < 1e-6
        assert np.linalg.norm(values - weights) < 0.2 * np.linalg.norm(weights)


def test_a_hessian_takes_a_byte_an_entry(tmp_path):
    _, seen, _ = matrix_and_inputs()
    seen[:, 9] = 0
    hessian = seen.T @ seen
    save_hessian(tmp_path, "a", np.triu(hessian))
    assert np.allclose(read_hessian(tmp_path, "a"), hessian, rtol=1e-3, atol=1e-2)
    assert (tmp_path / "a.safetensors").stat().st_size < 1.03 * hessian.size


def test_a_scheme_leaves_out_wide_matrices_and_rows_that_fit_no_group():
    scheme = Scheme(Grid(64, "float16"), ["lm_head", "layers.0.*"])
    assert scheme.covers("model.layers.10.mlp.up_proj", 128, tied=True)
    assert not scheme.covers("model.layers.10.mlp.up_proj", 96, tied=True)
    assert not scheme.covers("model.layers.0.mlp.up_proj", 128, tied=True)
    assert [scheme.covers("model.embed_tokens", 128, tied=tied) for tied in (True, False)] == [False, True]
