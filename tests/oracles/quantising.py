"""What the oracles of the quantiser share: its steps on any folder of weights, with token ids in place of a text."""

import hashlib
import re
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np

from weightsmith.base.step import Job
from weightsmith.model.gguf.grids import GRIDS
from weightsmith.model.quantized import PLAN, save_plan
from weightsmith.model.safetensors_file import read_safetensors
from weightsmith.model.tensor_map import MAP, Mapped, Piece, save_map, unchanged
from weightsmith.quantize import round as rounding
from weightsmith.quantize.search import KERNEL
from weightsmith.quantize.sensitivity import SENSITIVITY, measure_sensitivities
from weightsmith.targets.gguf.auto import measure

# Those that the language model does not run, and routers, which every format keeps in floats.
LEFT_OUT = re.compile(r"visual|vision|projector|mtp\.|router|\.gate\.weight|_gate\.weight$(?<!input_gate.weight)|bias")
TABLE = re.compile(r"embed|wte|wpe")
CONV1D = re.compile(r"\.c_(attn|proj|fc)\.")


def entry_for(name, shape, number):
    """Every other matrix is laid out as a converter might: shuffled both ways, and scaled."""
    is_transposed = bool(CONV1D.search(name))
    if len(shape) == 3 or TABLE.search(name) or not (number % 2 or is_transposed):
        return unchanged(name, shape)
    shape, random = shape[:: -1 if is_transposed else 1], np.random.default_rng(number)
    rows, columns = (tuple(random.permutation(size).tolist()) for size in shape)
    return Mapped(shape, (Piece(name, rows, columns, is_transposed, scale=0.25),))


class Calibration:
    """Plans one grid for all of a model's matrices, under their own names."""

    def __init__(self, folder, runner, windows, kernel, root, pool, kind="Q4_0"):
        self.runner, self.windows, self._pool, self.grid = runner, windows, pool, GRIDS[kind]
        self.inputs = Path(tempfile.mkdtemp(dir=root))
        self.tensors, unused = read_safetensors(Path(folder) / "model.safetensors"), runner.unused()
        self.map = {
            name: entry_for(name, tensor.shape, number)
            for number, (name, tensor) in enumerate(sorted(self.tensors.items()))
            if len(tensor.shape) > 1 and tensor.dtype.kind != "u" and tensor.shape[-1] % 32 == 0
            if not LEFT_OUT.search(name) and name not in unused and not name.endswith("A_log")
        }
        for role in (MAP, PLAN, SENSITIVITY):
            (self.inputs / role).mkdir()
        (self.inputs / KERNEL).symlink_to(kernel)
        save_map(self.inputs / MAP, self.map)
        save_plan(self.inputs / PLAN, dict.fromkeys(self.map, self.grid))

    def sensitivities(self):
        measure_sensitivities(self.runner, self.windows, self.inputs / SENSITIVITY, self._pool)
        return self.inputs / SENSITIVITY

    def codes(self, name="codes"):
        (output := self.inputs / name).mkdir(exist_ok=True)
        with self._reading(rounding):
            rounding.Quantiser(self.runner, Job({}, 1, self.inputs, output), self._pool).round_all(self.windows)
        return output

    def losses(self):
        with self._reading(measure), patch.object(measure, "types_for", lambda *_: ["Q4_0", "Q8_0"]):
            return measure._Trials(self.runner, Job({}, 1, self.inputs), self._pool).losses(self.windows)

    def _reading(self, step):
        """The folder is no canonical checkpoint, and may have no tokenizer."""
        return patch.object(step, "read_any_checkpoint", lambda _: SimpleNamespace(tensors=self.tensors))


def digests(folder):
    return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in sorted(folder.iterdir())}
