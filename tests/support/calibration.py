"""The quantiser's steps, without containers."""

import json
import tempfile
from dataclasses import asdict
from pathlib import Path

from support import gate
from weightsmith.model.native import read_checkpoint
from weightsmith.model.quantized import GRID_FILE
from weightsmith.quantize.round import covered_matrices, round_matrices
from weightsmith.records.options import read_options
from weightsmith.targets.formats import ARTIFACTS


def calibrate(checkpoints, tokens=2048):
    """Leaves `text/out` and `measure/out` beside each."""
    jobs = []
    for each in checkpoints:
        root = each.folder.parent
        jobs.append(gate.lay_out(root / "text", "quantize.text", {"tokens": tokens}, checkpoint=each.folder))
        jobs.append(
            gate.lay_out(root / "measure", "quantize.measure", checkpoint=each.folder, calibration=root / "text/out")
        )
    for job in gate.run_in("reference", jobs):
        gate.output(job)


def codes_for(checkpoint, target, **options):
    format_, kind = ARTIFACTS[target].format, ARTIFACTS[target].kind
    scheme = format_.scheme(kind, format_.with_defaults(kind, read_options(format_.options, options), "native"))
    inputs = Path(tempfile.mkdtemp(prefix=f"{target}-codes-", dir=checkpoint.folder.parent))
    (inputs / "checkpoint").symlink_to(checkpoint.folder)
    (inputs / "hessians").symlink_to(checkpoint.folder.parent / "measure/out")
    (output := inputs / "out").mkdir()
    (output / GRID_FILE).write_text(json.dumps(asdict(scheme.grid)))
    for input_, names in covered_matrices(read_checkpoint(checkpoint.folder), scheme).items():
        round_matrices(inputs, output, scheme.grid, input_, names)
    return output
