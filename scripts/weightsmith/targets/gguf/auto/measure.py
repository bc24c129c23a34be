"""The step that measures each matrix's sensitivity, and saves it as an importance matrix for llama-quantize."""

import gguf
import numpy as np

from weightsmith.base.errors import UserError
from weightsmith.base.step import Job, Progress
from weightsmith.evaluate.reference.streamed import read_config, safetensors_loaders
from weightsmith.model.gguf.names import gguf_name, is_interleaved
from weightsmith.model.native import read_checkpoint
from weightsmith.model.tensors import F32, array_tensor, halves_to_pairs
from weightsmith.quantize.layerwise import workers
from weightsmith.quantize.measure import WINDOW_TOKENS, calibration_windows
from weightsmith.quantize.sensitivity import SensitivityMeter
from weightsmith.records.notes import leave_notes
from weightsmith.running.device import choose_device
from weightsmith.targets.gguf.auto.names import COLUMNS, IMATRIX_FILE, ROWS

# Added to each column, as a share of their mean. A short text misleads about rare inputs.
DAMPING = 0.02


def run(job: Job) -> None:
    folder, (device, notes) = job.inputs / "checkpoint", choose_device("Calibration")
    spec, loaders = read_checkpoint(folder).spec, safetensors_loaders(folder.glob("*.safetensors"))
    windows = calibration_windows(job.inputs, min(WINDOW_TOKENS, spec.context))
    progress = Progress("measuring how much each tensor matters", len(windows))
    with workers(job.threads) as pool:
        meter = SensitivityMeter(read_config(folder), lambda name: loaders[name](), pool, device)
        for window in windows:
            meter.add(window[0].tolist())
            progress.advance()
    writer = gguf.GGUFWriter(job.output / IMATRIX_FILE, "imatrix")
    writer.add_array("imatrix.datasets", ["calibration"])
    writer.add_uint32("imatrix.chunk_count", len(windows))
    writer.add_uint32("imatrix.chunk_size", windows[0].shape[1])
    for name, found in sorted(meter.results().items()):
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
