import pytest

from weightsmith.base.step import Failure
from weightsmith.host.steps.failures import OutOfMemory, step_error


@pytest.mark.parametrize(
    ("status", "message", "lines", "is_memory"),
    [
        (137, None, [], True),
        (1, None, ["Traceback (most recent call last):", "MemoryError"], True),
        (1, None, ["numpy._core._exceptions._ArrayMemoryError: Unable to allocate 8.00 GiB"], True),
        (1, None, ["torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"], True),
        (134, None, ["terminate called after throwing an instance of 'std::bad_alloc'", "Aborted"], True),
        (1, "TensorRT gave no engine.", ["[TRT] [E] Error Code 2: OutOfMemory", "[TRT] [E] Build failed"], True),
        (1, "cuMemAlloc failed with CUDA_ERROR_OUT_OF_MEMORY.", [], True),
        (1, None, ["KeyError: 'memory'"], False),
        (1, "model.norm.weight is missing.", [], False),
    ],
)
def test_a_lack_of_memory_is_told_from_faults_that_a_retry_would_repeat(tmp_path, status, message, lines, is_memory):
    error = step_error(status, message and Failure(message), lines, tmp_path, "log")
    assert isinstance(error, OutOfMemory) == is_memory
