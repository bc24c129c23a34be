"""Continues a text with the engine in this folder: python3 generate.py "The capital of France is"

Needs numpy, tokenizers, and the TensorRT release that engine.json names.
"""

import ctypes
import importlib
import json
import mmap
import sys
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

MOST_NEW_TOKENS = 64
HERE = Path(__file__).parent


def cuda(name: str, *arguments: Any) -> None:
    """Calls a function of CUDA's driver, and exits if it fails."""
    if status := getattr(ctypes.CDLL("libcuda.so.1"), name)(*arguments):
        sys.exit(f"CUDA's {name} gave error {status}.")


def allocate(size: int) -> int:
    """Returns the address of so many new bytes on the GPU."""
    address = ctypes.c_uint64()
    cuda("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(size))
    return address.value


def copy(direction: str, target: int, source: int, size: int) -> None:
    """Copies bytes to the GPU with `HtoD`, or from it with `DtoH`."""
    cuda(f"cuMemcpy{direction}_v2", ctypes.c_uint64(target), ctypes.c_uint64(source), ctypes.c_size_t(size))


def main(prompt: str) -> None:
    """Prints the greedy continuation of a text."""
    description = json.loads((HERE / "engine.json").read_text())
    trt = importlib.import_module("tensorrt_rtx" if description["builder"] == "rtx" else "tensorrt")
    tokenizer, limits = Tokenizer.from_file(str(HERE / "tokenizer.json")), description["limits"]
    ends = np.atleast_1d(json.loads((HERE / "generation_config.json").read_text()).get("eos_token_id", []))
    ids = tokenizer.encode(prompt).ids
    if not 0 < len(ids) <= limits["prompt"]:
        sys.exit(f"The prompt has {len(ids)} tokens, and this engine takes 1 to {limits['prompt']}.")

    primary = ctypes.c_void_p()
    cuda("cuInit", 0)
    cuda("cuDevicePrimaryCtxRetain", ctypes.byref(primary), 0)
    cuda("cuCtxSetCurrent", primary)
    runtime = trt.Runtime(trt.Logger(trt.Logger.WARNING))
    # Mapped, so that the weights are in memory only once.
    with (HERE / "model.engine").open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        engine = runtime.deserialize_cuda_engine(content)
    context = engine.create_execution_context()

    names = map(engine.get_tensor_name, range(engine.num_io_tensors))
    shapes = {name: tuple(engine.get_tensor_shape(name)) for name in names if name.startswith("past_key_values")}
    longest = min(len(ids) + MOST_NEW_TOKENS, limits["context"])
    # Each step reads one buffer of the KV cache and writes the other.
    caches = {name: [allocate(4 * shape[1] * longest * shape[3]) for _ in range(2)] for name, shape in shapes.items()}
    inputs = {name: allocate(8 * len(ids)) for name in ("input_ids", "position_ids")}
    row = np.empty(engine.get_tensor_shape("logits")[2], np.float32)
    logits = allocate(len(ids) * row.nbytes)
    context.set_tensor_address("logits", logits)

    position, answer = 0, []
    while position + len(ids) < longest:
        for name, values in (("input_ids", ids), ("position_ids", range(position, position + len(ids)))):
            array = np.array(values, np.int64)
            copy("HtoD", inputs[name], array.ctypes.data, array.nbytes)
            context.set_input_shape(name, (1, len(ids)))
            context.set_tensor_address(name, inputs[name])
        for name, (_, heads, _, size) in shapes.items():
            caches[name].reverse()
            context.set_input_shape(name, (1, heads, position, size))
            context.set_tensor_address(name, caches[name][0])
            context.set_tensor_address(name.replace("past_key_values", "present"), caches[name][1])
        # On the default stream, which the copy below waits for.
        if not context.execute_async_v3(0):
            sys.exit("TensorRT can't run the engine.")
        copy("DtoH", row.ctypes.data, logits + (len(ids) - 1) * row.nbytes, row.nbytes)
        position, ids = position + len(ids), [int(row.argmax())]
        if ids[0] in ends:
            break
        answer += ids
    print(tokenizer.decode(answer))


if __name__ == "__main__":
    main(" ".join(sys.argv[1:]))
