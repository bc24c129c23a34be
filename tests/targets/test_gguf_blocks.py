"""Our packers against the `gguf` package's decoders and ggml's own."""

from dataclasses import replace

import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as TensorType

from support import oracles
from support.packing import random_rounded
from weightsmith.model.gguf.codebooks import codebook
from weightsmith.model.gguf.grids import GRIDS
from weightsmith.targets.gguf.blocks import pack_rows

SHAPE = (96, 768)
CODEBOOKS = [name for name, grid in GRIDS.items() if grid.codebook]


def with_extremes(grid, seed=0):
    """The first rows have each end of the multiples, with a block scale that is zero, tiny, huge and usual."""
    rounded = random_rounded(grid, SHAPE, seed)
    ends = (grid.multiples[0], grid.multiples[-1]) if grid.block else (-1, 1)
    for row, (d, multiple) in enumerate((d, end) for d in (0, 2**-24, -65504, 2**-9) for end in ends):
        rounded.scales[row] = d * multiple
        if grid.offset == "minimum":
            rounded.offsets[row] = -d * multiple
        if grid.block:
            rounded.blocks[row] = d, d * (grid.offset == "minimum")
    if not grid.codebook:
        rounded.codes[6:8, : SHAPE[1] // 2], rounded.codes[6:8, SHAPE[1] // 2 :] = 0, 2**grid.bits - 1
    return rounded


@pytest.mark.parametrize("name", GRIDS)
def test_packed_rows_decode_to_exactly_their_values(name):
    for seed in range(3):
        rounded = with_extremes(GRIDS[name], seed)
        found = gguf.dequantize(pack_rows(rounded, name), TensorType[name])
        assert np.array_equal(found, rounded.values(GRIDS[name]))


@pytest.mark.parametrize("name", CODEBOOKS)
def test_a_codebooks_grid_has_just_its_magnitudes(name):
    magnitudes = np.unique(codebook(name).magnitudes)
    assert GRIDS[name].levels == [*-magnitudes[::-1], *magnitudes]


@pytest.mark.containers
def test_ggml_decodes_the_same_values_and_its_kernels_multiply_by_them(tmp_path):
    matrices = {name: with_extremes(grid) for name, grid in GRIDS.items()}
    for name, rounded in matrices.items():
        np.save(tmp_path / f"{name}.npy", pack_rows(rounded, name))
    # ggml's 8 bits hold these exactly, at the ends of their range, where a narrow sum would overflow.
    inputs = np.random.default_rng(0).choice([-1.0, 1.0], SHAPE[1]) * 127 / 128
    inputs[:256] = 127 / 128
    files = {str(tmp_path / f"{name}.npy"): int(TensorType[name]) for name in GRIDS}
    oracles.ask("ggml_kernels", image="llamacpp", files=files, inputs=inputs.tolist())
    for name, rounded in matrices.items():
        values, found = rounded.values(GRIDS[name]), np.load(tmp_path / f"{name}.npy.npz")
        assert np.array_equal(found["values"], values), name
        # Q4_1 and Q5_1 take the sum of their inputs in float16.
        assert (np.abs(found["products"] - values @ inputs) <= 2**-11 * np.abs(values).sum(axis=1)).all(), name


def changed(name, part, change):
    rounded = random_rounded(GRIDS[name], (4, 256))
    return name, replace(rounded, **{part: change(getattr(rounded, part))})


def with_one_sign_turned(codes):
    codes[0, 0] = 5 - codes[0, 0]
    return codes


@pytest.mark.parametrize(
    ("case", "phrase"),
    [
        (("Q3_K", "codes", lambda codes: codes + 1), "The code 8 is not on the grid"),
        (("Q4_0", "scales", lambda scales: scales * 1.0001), "no float16 number"),
        (("Q4_K", "scales", lambda scales: 2 * scales), "none of the multiples"),
        (("Q2_K", "offsets", np.negative), "none of the multiples"),
        (("Q6_K", "blocks", np.zeros_like), "none of the multiples"),
        (("Q6_K", "blocks", lambda blocks: None), "no block scales"),
        (("IQ2_XS", "codes", with_one_sign_turned), "even number of minus signs"),
        (("IQ2_XXS", "codes", np.zeros_like), "not in the codebook"),
    ],
)
def test_values_that_a_type_cannot_hold_are_never_packed_as_others(case, phrase):
    name, rounded = changed(*case)
    with pytest.raises(ValueError, match=phrase):
        pack_rows(rounded, name)
