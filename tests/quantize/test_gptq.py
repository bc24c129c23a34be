"""The method's parts, on one matrix."""

import pytest

from support import oracles
from support.kernel import kernel_folder
from weightsmith.model.grid import Grid, Scheme

KINDS = ("Q4_0", "IQ4_NL", "Q2_K", "Q3_K", "IQ2_XXS")
on_each_grid = pytest.mark.parametrize("kind", [pytest.param(kind, marks=pytest.mark.containers) for kind in KINDS])


@pytest.fixture(scope="module")
def found():
    return oracles.ask("matrices", kinds=KINDS, kernel=kernel_folder())


@on_each_grid
def test_later_inputs_halve_the_loss_on_unseen_ones_and_later_outputs_lower_it_further(found, kind):
    losses = found["grids"][kind]["losses"]
    assert losses["gptq"] < 0.5 * losses["plain"]
    assert losses["turns"] < 0.7 * losses["gptq"] < found["grids"][kind]["loss with the turns of other outputs"]


@on_each_grid
def test_zeros_and_inputs_that_the_text_never_reaches_do_no_harm(found, kind):
    own = found["grids"][kind]
    assert own["row of zeros"] < 1e-6 and own["with poor hessians"] < own["leeway"]


@on_each_grid
def test_a_row_that_would_move_too_far_is_rounded_without_its_correction_and_then_on_its_own(found, kind):
    assert found["grids"][kind]["far aims change nothing"] and found["grids"][kind]["far rows are plain"]


@pytest.mark.containers
@pytest.mark.parametrize("aim", ["inputs", "outputs"])
def test_the_correction_makes_up_for_shrunken_inputs_as_far_as_the_leeway_allows(found, aim):
    exact, mild, severe = (found["corrections"][f"{aim} {factor}"] for factor in (1, 0.9, 0.1))
    assert max(exact.values()) < 1e-3
    assert mild["error"] < 0.1 / 2
    assert severe["error"] < 0.9 and 0.1 < max(severe["of the row's leeway"], severe["of the gain's leeway"]) < 1


@pytest.mark.containers
def test_a_hessian_is_summed_in_tiles_and_takes_a_byte_an_entry(found):
    own = found["hessians"]
    assert max(own["own"], own["cross"]) < 1e-5 and own["read"] < 1e-3 and own["bytes"] < 1.03


@pytest.mark.containers
def test_the_factor_in_tiles_is_that_of_the_damped_hessian(found):
    assert max(found["factors"].values()) < 1e-4


def test_a_scheme_leaves_out_wide_matrices_and_rows_that_fit_no_group():
    scheme = Scheme(Grid(64, "float16"), ["lm_head", "layers.0.*"])
    assert scheme.covers("model.layers.10.mlp.up_proj", 128, tied=True)
    assert not scheme.covers("model.layers.10.mlp.up_proj", 96, tied=True)
    assert not scheme.covers("model.layers.0.mlp.up_proj", 128, tied=True)
    assert [scheme.covers("model.embed_tokens", 128, tied=tied) for tied in (True, False)] == [False, True]
