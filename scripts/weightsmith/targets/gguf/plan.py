"""The step that gives each tensor of a calibrated GGUF its type, and the quantiser its plan."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import gguf
import numpy as np

from weightsmith.base.jsonfiles import read_json
from weightsmith.base.step import Job
from weightsmith.model.gguf.grids import GRIDS
from weightsmith.model.gguf.names import COLUMNS, COUNTS, IMATRIX_FILE, MIX_FILE, MODEL_FILE
from weightsmith.model.quantized import save_plan
from weightsmith.model.tensor_map import MAP, read_map
from weightsmith.targets.gguf.file_types import FileTypes, save_types
from weightsmith.targets.gguf.head import with_quiet_head
from weightsmith.targets.gguf.kept import float_matrices, kept_types, with_kept_types
from weightsmith.targets.gguf.kinds import main_type
from weightsmith.targets.gguf.quantize import usual_types


def run(job: Job) -> None:
    """Writes every tensor's type, and a plan for those that have a grid and come from the checkpoint's weights."""
    mix = read_json(job.inputs / "mix" / MIX_FILE) if (job.inputs / "mix").exists() else None
    label = job.params["kind"].upper() if mix is None else _label(mix)
    types = stock_types(job.inputs / "artifact" / MODEL_FILE, label, job.scratch) | (mix or {})
    if mix is None:
        types = with_quiet_head(types, job.inputs)
        matrices = float_matrices(job.inputs / "artifact" / MODEL_FILE)
        kept = kept_types(matrices, main_type(job.params["kind"]), job.threads)
        types = with_kept_types(types, kept, matrices, job.threads)
    save_types(job.output, FileTypes(label, types))
    tensor_map = read_map(job.inputs / MAP)
    plan = {name: GRIDS[kind] for name, kind in types.items() if kind in GRIDS and tensor_map[name].pieces}
    save_plan(job.output, plan)


def stock_types(lossless: Path, label: str, scratch: Path) -> dict[str, str]:
    """Returns the type that llama-quantize would give each tensor with an importance matrix, in its order."""
    _write_stand_in(scratch / IMATRIX_FILE)
    return usual_types(lossless, label, scratch / IMATRIX_FILE)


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
