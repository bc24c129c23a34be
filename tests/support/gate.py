"""The gate's steps without containers, many to a process, since importing PyTorch is most of their time.

Run as a script, this module does the jobs that a file lists.
"""

import gc
import importlib
import json
import sys
from contextlib import chdir
from pathlib import Path

from weightsmith.base.errors import UserError
from weightsmith.base.step import OBJECTS_BETWEEN_COLLECTIONS, Job
from weightsmith.records.verdict import FAILED, Check, joint_failure


def lay_out(folder, step, params=None, **inputs):
    from weightsmith.host.steps.table import STEPS

    for name in ("in", "out", "tmp"):
        (folder / name).mkdir(parents=True)
    for role, path in inputs.items():
        (folder / "in" / role).symlink_to(path)
    (folder / "job.json").write_text(json.dumps([STEPS[step].module, params or {}]))
    return folder


def run_here(folder):
    module, params = json.loads((folder / "job.json").read_text())
    with chdir(folder):
        try:
            importlib.import_module(f"weightsmith.{module}").run(Job(params, threads=1))
        except UserError as error:
            Path("error.txt").write_text(str(error))
    return folder


def run_in(image, folders):
    from support import oracles

    if folders:
        oracles.run_script(__file__, *folders, image=image)
    return folders


def output(job):
    assert not (job / "error.txt").exists(), (job / "error.txt").read_text()
    return job / "out"


def verdict(job):
    """Or the text with which the host would fail the job."""
    if (error := job / "error.txt").exists():
        return error.read_text()
    found = json.loads((job / "out/verdict.json").read_text())
    failures = [Check(**check) for check in found["checks"] if check["status"] == FAILED]
    return str(joint_failure(failures)) if failures else found


def with_figures(judged, targets, params=None):
    """Takes judges' jobs that have run. Measures each artifact that has passed, and joins both as eval.json does."""
    from weightsmith.evaluate.runtimes.table import RUNTIMES
    from weightsmith.targets.formats import FORMATS

    verdicts, by_image = list(map(verdict, judged)), {}
    for number, (job, target) in enumerate(zip(judged, targets, strict=True)):
        if isinstance(verdicts[number], dict):
            runtime = RUNTIMES[FORMATS[target.partition("-")[0]].runtime]
            inputs = {role: (job / "in" / role).resolve() for role in ("artifact", "checkpoint", "reference")}
            measuring = lay_out(Path(f"{job}.measure"), runtime.measuring_step, params, **inputs)
            by_image.setdefault(runtime.image, {})[number] = measuring
    for image, jobs in by_image.items():
        run_in(image, list(jobs.values()))
        for number, job in jobs.items():
            own, found = verdicts[number], verdict(job)
            if isinstance(found, dict):
                found = (
                    own
                    | {key: found[key] for key in ("quality", "answers")}
                    | {"checks": own["checks"] + found["checks"]}
                )
            verdicts[number] = found
    return verdicts


def references(checkpoints, **options):
    jobs = [
        lay_out(c.folder.with_name("reference"), "evaluate.reference", {"tokens": 256} | options, checkpoint=c.folder)
        for c in checkpoints
    ]
    return list(map(output, run_in("reference", jobs)))


def judge_all(cases):
    """Takes a target, its artifact, a checkpoint, its reference and any codes. Gives a verdict, or its failure."""
    jobs, cases = [], list(cases)
    files = [(artifact, reference) for target, artifact, _, reference, *_ in cases if target.startswith("gguf")]
    runs = [lay_out(Path(f"{a}.run"), "evaluate.llamacpp.observe", artifact=a, reference=r) for a, r in files]
    run_in("llamacpp", runs)
    for target, artifact, checkpoint, reference, *codes in cases:
        name, inputs = target.partition("-")[0], {"artifact": artifact, "reference": reference}
        if name == "onnx":
            inputs["observed"] = output(run_here(lay_out(Path(f"{artifact}.run"), "evaluate.onnx.observe", **inputs)))
        if name == "gguf":
            inputs["observed"] = Path(f"{artifact}.run/out")
        if codes:
            inputs["quantized"] = codes[0]
        jobs.append(
            lay_out(Path(f"{artifact}.judge"), f"evaluate.{name}.judge", checkpoint=checkpoint.folder, **inputs)
        )
    return with_figures(run_in("reference", jobs), [target for target, *_ in cases])


if __name__ == "__main__":
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    for argument in sys.argv[1:]:
        run_here(Path(argument))
