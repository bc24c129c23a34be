"""The quantiser's steps, without containers."""

import tempfile
from pathlib import Path

from support import gate
from weightsmith.model.native import read_checkpoint
from weightsmith.model.tensor_map import MAP, save_map
from weightsmith.quantize.round import plan_rounding, round_task, save_uniform_plan
from weightsmith.records.options import read_options
from weightsmith.targets.formats import ARTIFACTS
from weightsmith.targets.gguf.convert import native_map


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
    """Rounds in this process, where the step would start workers."""
    format_, kind = ARTIFACTS[target].format, ARTIFACTS[target].kind
    route = options.get("converter", "native")
    scheme = format_.scheme(kind, format_.with_defaults(kind, read_options(format_.options, options), route))
    inputs = Path(tempfile.mkdtemp(prefix=f"{target}-codes-", dir=checkpoint.folder.parent))
    (inputs / "checkpoint").symlink_to(checkpoint.folder)
    (inputs / "hessians").symlink_to(checkpoint.folder.parent / "measure/out")
    if target.startswith("gguf"):
        (inputs / MAP).mkdir()
        save_map(inputs / MAP, native_map(read_checkpoint(checkpoint.folder)))
    (output := inputs / "out").mkdir()
    tasks, _ = plan_rounding(inputs, scheme)
    save_uniform_plan(output, tasks, scheme)
    for number, task in enumerate(tasks):
        round_task(inputs, output, scheme.grid, number, task)
    return output
