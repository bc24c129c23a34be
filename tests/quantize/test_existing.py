"""Finding the codes of weights that were once quantised."""

import gguf
import numpy as np
import pytest

from support.miniatures import BF16
from support.packing import random_rounded
from support.rounded import as_mlx, symmetric, with_zero_points
from weightsmith.evaluate.checks.kept import TARGET_GRIDS
from weightsmith.model.gguf.grids import ALL_GRIDS
from weightsmith.model.tensors import array_tensor
from weightsmith.quantize.existing import existing_codes
from weightsmith.quantize.kept import lies_on
from weightsmith.targets.formats import ARTIFACTS
from weightsmith.targets.gguf.blocks import pack_rows

K_QUANTS = ["Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"]
ALL = set(TARGET_GRIDS)
OF_32 = ALL - {"vllm-int4", "trtllm-int4", "onnx-portable-int4", "mlx-int4"}
WITH_OFFSETS = OF_32 - {"gguf-q4_0", "mlc-q4f16_1"}


def floats(seed=0, shape=(24, 512)):
    """With outliers, so that many groups use few of their codes, and with a row of zeros."""
    values = np.random.default_rng(seed).standard_t(3, shape).astype(np.float32) * 0.02
    values[0] = 0
    values[1, ::128] *= 200
    return values


def in_another_order(weights):
    order = np.random.default_rng(1).permutation(weights.shape[1])
    return symmetric(weights[:, order])[:, order.argsort()]


def relative_error(rounded, grid, weights):
    return np.abs(rounded.values(grid) - np.float32(weights)).max() / np.abs(np.float32(weights)).max()


# Each with the targets that hold it, and how far that may be off, as a share of the largest weight.
SOURCES = {
    "groups of 128": (lambda w: symmetric(w, scale_type=BF16), ALL, 0),
    "groups of 32": (lambda w: symmetric(w, 32), OF_32, 0),
    "whole rows": (lambda w: symmetric(w, 0, scale_type=BF16), ALL, 0),
    "three bits": (lambda w: symmetric(w, bits=3, scale_type=BF16), ALL, 0),
    "eight bits": (lambda w: symmetric(w, 0, bits=8), {"gguf-q8_0"}, 0),
    "float16 scales": (symmetric, ALL, 2**-8),
    "zero points": (with_zero_points, WITH_OFFSETS, 2**-10),
    "MLX": (as_mlx, WITH_OFFSETS - {"gguf-q8_0"} | {"mlx-int4"}, 2**-7),
    "trained, saved in bfloat16": (lambda w: symmetric(w, 32, scale_type=np.float32).astype(BF16), OF_32, 2**-7),
    "trained, saved in float16": (lambda w: symmetric(w, 32, scale_type=np.float32).astype(np.float16), OF_32, 2**-10),
    "widened again": (lambda w: with_zero_points(w).astype(BF16).astype(np.float32), WITH_OFFSETS, 2**-7),
    "columns in another order": (in_another_order, set(), 0),
    "never rounded": (lambda w: w, set(), 0),
    "never rounded, in bfloat16": (lambda w: w.astype(BF16), set(), 0),
}


@pytest.mark.parametrize("source", SOURCES)
def test_each_kind_of_source_is_held_by_the_grids_that_can_and_by_no_other(source):
    rounding, holders, allowed = SOURCES[source]
    weights = rounding(floats())
    found = {target: existing_codes(weights, grid) for target, grid in TARGET_GRIDS.items()}
    assert {target for target in found if found[target]} == holders
    for target in holders:
        rounded, grid = found[target], TARGET_GRIDS[target]
        assert relative_error(rounded, grid, weights) <= allowed, target
        assert rounded.codes.max() < 2**grid.bits
        assert np.array_equal(rounded.scales.astype(grid.scale_type), rounded.scales)
        assert grid.signed_scales or grid.offset == "minimum" or (rounded.scales > 0).all()
        assert grid.offset != "zero_point" or 0 <= rounded.offsets.min() <= rounded.offsets.max() < 16


def test_the_grids_that_the_note_names_are_the_targets_own():
    for name, grid in TARGET_GRIDS.items():
        format_, kind = ARTIFACTS[name].format, ARTIFACTS[name].kind
        if format_.name == "gguf":
            assert grid == ALL_GRIDS[kind.upper()]
        else:
            assert grid == format_.scheme(kind, format_.with_defaults(kind, format_.options(), "native")).grid


@pytest.mark.parametrize("name", ["Q4_0", "Q4_1", "Q5_0", "Q5_1", *K_QUANTS])
def test_a_gguf_types_own_values_come_back_exactly(name):
    grid, kind = ALL_GRIDS[name], gguf.GGMLQuantizationType[name]
    given = random_rounded(grid, (8, 512))
    # Some groups use few codes, and ggml's scales are positive where it has a minimum.
    sparse = given.codes.reshape(-1, grid.group)[::3]
    sparse[:] = sparse % 2 * 2 + 1
    if grid.offset == "minimum" and grid.block:
        np.abs(given.scales, out=given.scales)
        np.abs(given.blocks[..., 0], out=given.blocks[..., 0])
    weights = gguf.dequantize(pack_rows(given, name), kind)
    assert np.array_equal(gguf.dequantize(pack_rows(existing_codes(weights, grid), name), kind), weights)


def test_k_quants_hold_one_scale_for_a_row_and_not_one_for_each_64():
    by_rows = symmetric(floats(), 0)
    for name in ("Q4_K", "Q5_K", "Q6_K"):
        packed = pack_rows(existing_codes(by_rows, ALL_GRIDS[name]), name)
        assert np.array_equal(gguf.dequantize(packed, gguf.GGMLQuantizationType[name]), by_rows)
        assert existing_codes(symmetric(floats(), 64), ALL_GRIDS[name]) is None
    assert existing_codes(by_rows, ALL_GRIDS["Q3_K"]) is None


def test_only_a_negative_scale_holds_the_code_that_a_grid_lacks():
    mirrored = -symmetric(floats(), 64)
    assert existing_codes(mirrored, TARGET_GRIDS["trtllm-int4"]) is None
    assert existing_codes(mirrored, ALL_GRIDS["Q4_0"]).scales.min() < 0


@pytest.mark.parametrize(("dtype", "steps"), [(np.float32, 0.01), (np.float16, 0.05), (BF16, 0.3)])
def test_one_weight_that_is_further_off_than_its_types_rounding_spoils_the_matrix(dtype, steps):
    weights = symmetric(np.random.default_rng(0).standard_normal((24, 512)), 32)
    grids = [TARGET_GRIDS[target] for target in OF_32 - {"gguf-q8_0"}]
    assert all(existing_codes(weights.astype(dtype), grid) for grid in grids)
    weights[17, 300] += steps * np.abs(weights[17, 288:320]).max() / 7
    assert not any(existing_codes(weights.astype(dtype), grid) for grid in grids)


def test_a_small_adapter_that_was_merged_in_is_not_rounded_away():
    random, weights = np.random.default_rng(2), symmetric(floats())
    weights += np.float32(1e-5 * random.standard_normal((24, 2)) @ random.standard_normal((2, 512)))
    assert not any(existing_codes(weights, grid) for grid in ALL_GRIDS.values())


def test_a_rows_codes_do_not_depend_on_the_rows_beside_it():
    weights = np.concatenate([as_mlx(floats()), with_zero_points(floats(1)).astype(BF16).astype(np.float32)])
    together = existing_codes(weights, ALL_GRIDS["Q4_1"])
    for number in range(0, len(weights), 5):
        alone = existing_codes(weights[number : number + 1], ALL_GRIDS["Q4_1"])
        for part in ("codes", "scales", "offsets"):
            assert np.array_equal(getattr(alone, part)[0], getattr(together, part)[number])


@pytest.mark.parametrize("value", [0, 1])
def test_a_constant_matrix_counts_as_never_quantised(value):
    assert not lies_on(array_tensor(np.full((8, 64), value, np.float32), "constant"), ALL_GRIDS["Q4_0"])


def test_weights_that_would_overflow_in_the_runtime_are_left_to_the_writers_refusal():
    assert existing_codes(symmetric(floats(), 32) * 2**14, ALL_GRIDS["Q4_0"]) is None
