"""The step that measures each matrix's sensitivity, and saves it as an importance matrix for llama-quantize."""

import gguf
import numpy as np

from weightsmith.base.errors import UserError
from weightsmith.base.step import Job
from weightsmith.model.gguf.names import gguf_name, is_interleaved
from weightsmith.model.native import read_checkpoint
from weightsmith.model.tensors import F32, array_tensor, halves_to_pairs
from weightsmith.quantize.sensitivity import measure_sensitivities
from weightsmith.quantize.windows import calibration_windows
from weightsmith.records.notes import leave_notes
from weightsmith.running.device import choose_device, workers
from weightsmith.running.runner import load_runner
from weightsmith.targets.gguf.auto.names import COLUMNS, IMATRIX_FILE, ROWS

# Added to each column, as a share of their mean. A short text misleads about rare inputs.
DAMPING = 0.02


def run(job: Job) -> None:
    folder, (device, notes) = job.inputs / "checkpoint", choose_device("Calibration")
    spec = read_checkpoint(folder).spec
    windows = calibration_windows(job.inputs, spec.context)
    with workers(job.threads) as pool:
        sensitivities = measure_sensitivities(load_runner(folder, device), windows, pool)
    writer = gguf.GGUFWriter(job.output / IMATRIX_FILE, "imatrix")
    writer.add_array("imatrix.datasets", ["calibration"])
    writer.add_uint32("imatrix.chunk_count", len(windows))
    writer.add_uint32("imatrix.chunk_size", len(windows[0]))
    for name, found in sensitivities.items():
        if not np.isfinite(found.rows.sum() + found.columns.sum()):
            raise UserError("The source itself gives non-finite activations in float32. Use another checkpoint.")
        rows = array_tensor(found.rows[:, None], name)
        rows = halves_to_pairs(rows, spec.head_dim) if is_interleaved(spec, name) else rows
        columns = found.columns / (found.columns.mean() or 1) + F32.type(DAMPING)
        writer.add_tensor(gguf_name(name) + COLUMNS, columns[None])
        writer.add_tensor(f"{gguf_name(name)}.counts", np.ones((1, 1), F32))
        writer.add_tensor(gguf_name(name) + ROWS, rows.whole().reshape(1, -1))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    leave_notes(notes)
