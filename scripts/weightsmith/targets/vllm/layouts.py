"""The tensors that stand for one matrix in each kind, by the ends of their names."""

from collections.abc import Callable, Sequence
from functools import cache

import ml_dtypes
import numpy as np

from weightsmith.model.quantized import packed
from weightsmith.model.tensors import BF16, F32, Array, DType, Tensor, array_tensor, widened
from weightsmith.targets.grouped import in_groups
from weightsmith.targets.vllm.support import INT4_GRID, NVFP4_GROUP

E4M3, E2M1 = np.dtype(ml_dtypes.float8_e4m3fn), np.dtype(ml_dtypes.float4_e2m1fn)
LARGEST_E4M3, LARGEST_E2M1, SMALLEST_E4M3 = F32.type(448), F32.type(6), F32.type(2**-9)
# The size that a matrix or row of zeros is taken to have.
TINY = F32.type(2**-60)


def _derived(matrix: Tensor, width: int, dtype: DType, read: Callable[[int, int], Array]) -> Tensor:
    return Tensor((matrix.shape[0], width), dtype, read, matrix.origin)


def int4_parts(matrix: Tensor, threads: int) -> dict[str, Tensor]:
    """Returns eight codes to a word, a scale for each group, and the matrix's shape."""
    width, rounded = matrix.shape[1], in_groups(matrix, INT4_GRID.group, BF16, threads)

    def words(start: int, stop: int) -> Array:
        return np.ascontiguousarray(packed(rounded().codes[start:stop])).view("<i4")

    def scales(start: int, stop: int) -> Array:
        return rounded().scales[start:stop]

    return {
        "weight_packed": _derived(matrix, width // 8, np.dtype(np.int32), words),
        "weight_scale": _derived(matrix, width // INT4_GRID.group, BF16, scales),
        "weight_shape": array_tensor(np.array(matrix.shape, np.int64), matrix.origin),
    }


def fp8_parts(matrix: Tensor) -> dict[str, Tensor]:
    """Returns the weights in E4M3, and a scale for each row."""

    def scales_of(rows: Array) -> Array:
        """Such that they survive a cast to the model's type."""
        exact = np.maximum(np.abs(rows).max(axis=1, keepdims=True), TINY) / LARGEST_E4M3
        scales: Array = exact.astype(BF16).astype(F32)
        return scales

    def weights(start: int, stop: int) -> Array:
        rows = widened(matrix.read(start, stop))
        steps: Array = (rows / scales_of(rows)).clip(-LARGEST_E4M3, LARGEST_E4M3)
        return steps.astype(E4M3)

    def scales(start: int, stop: int) -> Array:
        return scales_of(widened(matrix.read(start, stop)))

    return {
        "weight": _derived(matrix, matrix.shape[1], E4M3, weights),
        "weight_scale": _derived(matrix, 1, F32, scales),
    }


def nvfp4_parts(matrix: Tensor, fused_with: Sequence[Tensor]) -> dict[str, Tensor]:
    """Returns 4-bit floats, their groups' scales, and a global scale that matrices which vLLM fuses must share."""

    @cache
    def global_scale() -> Array:
        largest = max(np.abs(widened(each.read(*span))).max() for each in fused_with for span in each.spans())
        return np.array([LARGEST_E4M3 * LARGEST_E2M1 / max(largest, TINY)], F32)

    def groups_and_scales(start: int, stop: int) -> tuple[Array, Array]:
        groups = widened(matrix.read(start, stop)).reshape(stop - start, -1, NVFP4_GROUP) * global_scale()
        return groups, (np.abs(groups).max(axis=2) / LARGEST_E2M1).clip(SMALLEST_E4M3, LARGEST_E4M3).astype(E4M3)

    def pairs(start: int, stop: int) -> Array:
        groups, scales = groups_and_scales(start, stop)
        steps = (groups / scales.astype(F32)[..., None]).clip(-LARGEST_E2M1, LARGEST_E2M1)
        return packed(steps.astype(E2M1).view(np.uint8).reshape(stop - start, -1))

    width = matrix.shape[1]
    return {
        "weight_packed": _derived(matrix, width // 2, np.dtype(np.uint8), pairs),
        "weight_scale": _derived(matrix, width // NVFP4_GROUP, E4M3, lambda *span: groups_and_scales(*span)[1]),
        "weight_global_scale": Tensor((1,), F32, lambda start, stop: global_scale(), matrix.origin),
    }
