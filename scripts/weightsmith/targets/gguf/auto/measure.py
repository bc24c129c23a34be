"""The step that measures each matrix's sensitivity, and saves it as an importance matrix for llama-quantize."""

from collections.abc import Mapping
from pathlib import Path

import gguf
import numpy as np

from weightsmith.base.step import Job
from weightsmith.model.checkpoint import read_any_checkpoint
from weightsmith.model.gguf.names import COLUMNS, COUNTS, IMATRIX_FILE, ROWS
from weightsmith.model.tensor_map import MAP, read_map
from weightsmith.model.tensors import F32
from weightsmith.quantize.sensitivity import measure_sensitivities
from weightsmith.quantize.windows import calibration_windows
from weightsmith.records.notes import leave_notes
from weightsmith.running.device import choose_device, workers
from weightsmith.running.runner import load_runner
from weightsmith.targets.gguf.auto.importance import Importance, importances

# Added to each column, as a share of their mean. A short text misleads about rare inputs.
DAMPING = 0.02


def run(job: Job) -> None:
    """Runs the calibration text forwards and backwards, and writes the results under the GGUF's names."""
    folder, (device, notes) = job.inputs / "checkpoint", choose_device("Calibration")
    with workers(job.threads) as pool:
        runner = load_runner(folder, device)
        windows = calibration_windows(job.inputs, runner.context)
        measured = measure_sensitivities(runner, windows, pool)
    found = importances(read_map(job.inputs / MAP), read_any_checkpoint(folder).tensors, measured)
    _write_imatrix(job.output / IMATRIX_FILE, found, windows)
    leave_notes(notes)


def _write_imatrix(path: Path, found: Mapping[str, Importance], windows: list[list[int]]) -> None:
    writer = gguf.GGUFWriter(path, "imatrix")
    writer.add_array("imatrix.datasets", ["calibration"])
    writer.add_uint32("imatrix.chunk_count", len(windows))
    writer.add_uint32("imatrix.chunk_size", len(windows[0]))
    for name, each in sorted(found.items()):
        means = each.columns.mean(axis=1, keepdims=True)
        writer.add_tensor(name + COLUMNS, (each.columns / np.where(means > 0, means, 1) + DAMPING).astype(F32))
        # As from llama-imatrix, a count of 0 marks an expert that no token reached.
        writer.add_tensor(name + COUNTS, (means > 0).astype(F32))
        writer.add_tensor(name + ROWS, each.rows.astype(F32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
