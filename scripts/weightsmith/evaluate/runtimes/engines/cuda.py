"""The few calls of CUDA's driver that the gate needs. No Python binding is in every vendor image."""

import ctypes
from functools import cache
from typing import Any

import numpy as np
import numpy.typing as npt

from weightsmith.base.errors import UserError

OUT_OF_MEMORY = 2


@cache
def _driver() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise UserError(f"CUDA's driver is not in the container: {error}. See `weightsmith doctor`.") from None


def call(name: str, *arguments: Any) -> None:
    """Calls one of the driver's functions, and turns a bad status into an error with a remedy."""
    if status := getattr(_driver(), name)(*arguments):
        remedy = (
            "The GPU is out of memory; lower options.engine.prompt"
            if status == OUT_OF_MEMORY
            else "See `weightsmith doctor`"
        )
        raise UserError(f"CUDA's {name} gave error {status}. {remedy}.")


def use_first_gpu() -> None:
    """Makes the first GPU the calling thread's, in the context that CUDA's runtime uses too."""
    device, context = ctypes.c_int(), ctypes.c_void_p()
    call("cuInit", 0)
    call("cuDeviceGet", ctypes.byref(device), 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    call("cuCtxSetCurrent", context)


def free_bytes() -> int:
    """Returns the free memory of the calling thread's GPU."""
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
    return free.value


class Stream:
    def __init__(self) -> None:
        self._handle = ctypes.c_void_p()
        call("cuStreamCreate", ctypes.byref(self._handle), 0)
        self.handle = self._handle.value

    def wait(self) -> None:
        """Waits until all that was queued has run."""
        call("cuStreamSynchronize", self._handle)


class Buffer:
    """Lives as long as the process."""

    def __init__(self, size: int) -> None:
        self._address = ctypes.c_uint64()
        call("cuMemAlloc_v2", ctypes.byref(self._address), ctypes.c_size_t(size))
        self.address = self._address.value

    def write(self, values: npt.NDArray[Any]) -> None:
        """Copies an array to the GPU."""
        call("cuMemcpyHtoD_v2", self._address, ctypes.c_void_p(values.ctypes.data), ctypes.c_size_t(values.nbytes))

    def read(self, shape: tuple[int, ...]) -> npt.NDArray[np.float32]:
        """Copies float32 values of this shape from the GPU."""
        values = np.empty(shape, np.float32)
        call("cuMemcpyDtoH_v2", ctypes.c_void_p(values.ctypes.data), self._address, ctypes.c_size_t(values.nbytes))
        return values
