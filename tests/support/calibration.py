"""The quantiser's steps, without containers."""

import tempfile
from dataclasses import asdict
from pathlib import Path

from support import gate
from support.kernel import kernel_folder
from support.packing import plan_for
from weightsmith.records.options import read_options
from weightsmith.targets.formats import ARTIFACTS


def calibrate(checkpoints, tokens=2048):
    """Leaves `text/out` and `sensitivity/out` beside each."""
    jobs = []
    for each in checkpoints:
        root, given = each.folder.parent, {"checkpoint": each.folder}
        jobs.append(gate.lay_out(root / "text", "quantize.text", {"tokens": tokens}, **given))
        jobs.append(gate.lay_out(root / "sensitivity", "quantize.sensitivity", calibration=root / "text/out", **given))
    for job in gate.run_in("reference", jobs):
        gate.output(job)


def rounding_job(checkpoint, params=None, **inputs):
    """Lays out the rounding of a checkpoint that has been through `calibrate`."""
    root = checkpoint.folder.parent
    inputs |= {"calibration": root / "text/out", "sensitivity": root / "sensitivity/out", "kernel": kernel_folder()}
    folder = Path(tempfile.mkdtemp(prefix="codes-", dir=root))
    return gate.lay_out(folder, "quantize.round", params, checkpoint=checkpoint.folder, **inputs)


def job_for(checkpoint, target, **options):
    format_, kind = ARTIFACTS[target].format, ARTIFACTS[target].kind
    if target.startswith("gguf"):
        return rounding_job(checkpoint, plan=plan_for(checkpoint, kind)[1], map=gate.gguf_map(checkpoint.folder))
    route = options.get("converter", "native")
    scheme = format_.scheme(kind, format_.with_defaults(kind, read_options(format_.options, options), route))
    return rounding_job(checkpoint, asdict(scheme))


def codes_of(jobs):
    """Runs them all in one process."""
    return list(map(gate.output, gate.run_in("reference", list(jobs))))


def codes_for(checkpoint, target, **options):
    return codes_of([job_for(checkpoint, target, **options)])[0]
