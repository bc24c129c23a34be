"""The step that gives each tensor of a calibrated GGUF its type, and the quantiser its plan."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import gguf
import numpy as np

from weightsmith.base.jsonfiles import read_json
from weightsmith.base.step import Job
from weightsmith.model.gguf.grids import GRIDS
from weightsmith.model.gguf.header import read_header
from weightsmith.model.gguf.names import COLUMNS, COUNTS, IMATRIX_FILE, MIX_FILE, MODEL_FILE
from weightsmith.model.quantized import save_plan
from weightsmith.model.tensor_map import MAP, read_map
from weightsmith.targets.gguf.file_types import FileTypes, save_types
from weightsmith.targets.gguf.quantize import fixed_types
from weightsmith.targets.gguf.tools import run_tool

# A tensor's line in llama-quantize's dry run. It ends with the new type, if that is another.
TENSOR_LINE = re.compile(r"\[\s*\d+/\s*\d+\] (?P<name>\S+) +- .*type = +(?P<old>\w+), size = [^(]*(\((?P<new>\w+)\))?")


def run(job: Job) -> None:
    """Writes every tensor's type, and a plan for those that have a grid and come from the checkpoint's weights."""
    mix = read_json(job.inputs / "mix" / MIX_FILE) if (job.inputs / "mix").exists() else None
    label = job.params["kind"].upper() if mix is None else _label(mix)
    types = stock_types(job.inputs / "artifact" / MODEL_FILE, label, job.scratch) | (mix or {})
    save_types(job.output, FileTypes(label, types))
    tensor_map = read_map(job.inputs / MAP)
    plan = {name: GRIDS[kind] for name, kind in types.items() if kind in GRIDS and tensor_map[name].pieces}
    save_plan(job.output, plan)


def stock_types(lossless: Path, label: str, scratch: Path) -> dict[str, str]:
    """Returns the type that llama-quantize would give each tensor with an importance matrix, in its order."""
    keys, tensors = read_header(lossless)
    _write_stand_in(scratch / IMATRIX_FILE)
    lines: list[str] = []
    run_tool(
        ["llama-quantize", "--dry-run", "--imatrix", scratch / IMATRIX_FILE, *fixed_types(keys), lossless, label],
        "Ask for gguf-q8_0 or gguf-bf16.",
        lines.append,
    )
    types = {found["name"]: (found["new"] or found["old"]).upper() for found in map(TENSOR_LINE.match, lines) if found}
    if types.keys() != {tensor.name for tensor in tensors}:
        raise RuntimeError("llama-quantize's dry run does not list the file's tensors in the form of TENSOR_LINE.")
    return types


def _write_stand_in(path: Path) -> None:
    """Writes an importance matrix of one number. llama-quantize's choice of types asks only whether there is one."""
    writer = gguf.GGUFWriter(path, "imatrix")
    writer.add_array("imatrix.datasets", ["none"])
    writer.add_uint32("imatrix.chunk_count", 1)
    writer.add_uint32("imatrix.chunk_size", 1)
    for part in (COLUMNS, COUNTS):
        writer.add_tensor(f"none{part}", np.ones(1, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _label(mix: Mapping[str, str]) -> str:
    """Returns the type that runtimes show for a mix: that of most matrices. llama-quantize has no label MXFP4."""
    counts = Counter(kind for kind in mix.values() if kind not in ("F16", "MXFP4"))
    return counts.most_common(1)[0][0] if counts else "Q8_0"
