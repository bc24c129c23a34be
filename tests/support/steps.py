"""Calls a step's code in the test's own process, for the tests that need no container."""

import json
import tempfile
from functools import cached_property
from pathlib import Path

import ml_dtypes  # noqa: F401  (lets safetensors read bfloat16)
import numpy as np
import pytest
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from weightsmith.host.plan.survey import survey_source
from weightsmith.model import tensors
from weightsmith.model.native import read_checkpoint
from weightsmith.model.notes import Notes
from weightsmith.records.options import read_options
from weightsmith.sources.options import NormalizeOptions
from weightsmith.sources.reading import read_model
from weightsmith.sources.writing import write_checkpoint
from weightsmith.targets.formats import ARTIFACTS
from weightsmith.targets.gguf.convert import write_gguf
from weightsmith.targets.mlc.convert import write_mlc
from weightsmith.targets.onnx.convert import write_onnx
from weightsmith.targets.routes import conversion_params
from weightsmith.targets.trtllm.convert import write_trtllm
from weightsmith.targets.vllm.convert import write_vllm

WRITERS = {"onnx": write_onnx, "trtllm": write_trtllm, "mlc": write_mlc, "vllm": write_vllm}


def native_params(target, text_only=False, **options):
    target = ARTIFACTS[target]
    return conversion_params(target, "native", read_options(target.format.options, options), text_only=text_only)


class Normalized:
    """The checkpoint is written out, for other libraries to read, unless it is to be `listed` as a build's is."""

    def __init__(self, source, folder, listed=False, **options):
        inputs, options = folder / "in", NormalizeOptions(**options)
        notes = Notes()
        for role, given in survey_source(str(source), options).inputs.items():
            (inputs / role).mkdir(parents=True)
            notes.entries += given.order.origin.notes
            for name, path in given.order.paths.items():
                (inputs / role / name).parent.mkdir(exist_ok=True)
                (inputs / role / name).symlink_to(path)
        self.folder = folder / "checkpoint"
        self.folder.mkdir()
        write_checkpoint(read_model(inputs, options, notes), self.folder, 2, inputs if listed else None)
        self.notes = "\n".join(f"{note.kind}: {note.text}" for note in notes.entries)

    def json(self, name="config.json"):
        return json.loads((self.folder / name).read_text())

    @property
    def weights(self):
        return {name: t for path in self.folder.glob("*.safetensors") for name, t in load_file(path).items()}

    def encode(self, text):
        return self._tokenizer.encode(text).ids

    @cached_property
    def _tokenizer(self):
        return Tokenizer.from_file(str(self.folder / "tokenizer.json"))

    def convert(self, target, threads=2, quantized=None, **options):
        """For the formats that are folders."""
        name = ARTIFACTS[target].format.name
        folder = Path(tempfile.mkdtemp(prefix=f"{target}-", dir=self.folder.parent))
        WRITERS[name](self.folder, folder, native_params(target, **options), threads, quantized)
        return folder

    def gguf(self, kind, threads=2):
        path = self.folder.parent / f"{kind}-{threads}.gguf"
        write_gguf(read_checkpoint(self.folder), path, kind, threads)
        return path


def normalized_in_odd_blocks(root, names):
    """Reads each folder in blocks that end within words, groups and the two rows of a byte."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tensors, "BLOCK_VALUES", 7001)
        return {name: Normalized(root / name, root / f"{name}.read") for name in names}


def assert_same_weights(found, expected):
    assert sorted(found) == sorted(expected)
    for name, values in expected.items():
        assert found[name].dtype == values.dtype, name
        assert np.array_equal(found[name], values), name


def mean_kl(expected, found):
    first, second = (x - np.logaddexp.reduce(x, axis=1, keepdims=True) for x in map(np.float64, (expected, found)))
    return (np.exp(first) * (first - second)).sum(axis=1).mean()
