"""The gate's steps without containers, many to a process, since importing PyTorch is most of their time.

Run as a script, this module does the jobs that a file lists.
"""

import gc
import importlib
import json
import re
import sys
from contextlib import chdir
from pathlib import Path

from weightsmith.base.errors import UserError
from weightsmith.base.step import OBJECTS_BETWEEN_COLLECTIONS, Job
from weightsmith.records.verdict import FAILED, Check, joint_failure
from weightsmith.targets.onnx.options import OnnxOptions, computes_in_float32

GGUF_JUDGES = ("evaluate.gguf.judge", "evaluate.gguf.judge_embedder")
# Their rules give them the short reference.
ON_SHORT_REFERENCE = re.compile(
    r"evaluate\.((source|gguf|mlc|trtllm|vllm)\.judge|llamacpp\.(observe|exact)|\w+\.samples)"
)


def lay_out(folder, step, params=None, **inputs):
    from weightsmith.host.steps.table import STEPS

    for name in ("in", "out", "tmp"):
        (folder / name).mkdir(parents=True)
    if ON_SHORT_REFERENCE.fullmatch(step) and "reference" in inputs and (inputs["reference"] / "short").exists():
        inputs["reference"] /= "short"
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


def run_judges(folders):
    """Runs each in its image."""
    from weightsmith.host.steps.table import STEPS

    modules = {STEPS[step].module for step in GGUF_JUDGES}
    of_ggufs = [folder for folder in folders if json.loads((folder / "job.json").read_text())[0] in modules]
    seeing = [folder for folder in of_ggufs if any(folder.glob("in/artifact/mmproj*"))]
    run_in("llamacpp-vision", seeing)
    run_in("llamacpp", [folder for folder in of_ggufs if folder not in seeing])
    run_in("reference", [folder for folder in folders if folder not in of_ggufs])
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
            if inputs["reference"].name == "short":
                inputs["reference"] = inputs["reference"].parent
            steps = {runtime.measuring_step: params or {"with_samples": not runtime.is_timed}}
            if runtime.is_timed and not params:
                steps |= {runtime.timing_step: {"measures": "speed"}, runtime.sampling_step: {"measures": "samples"}}
            jobs = [
                lay_out(Path(f"{job}.{step.rpartition('.')[2]}"), step, own, **inputs) for step, own in steps.items()
            ]
            by_image.setdefault(runtime.image, {})[number] = jobs
    for image, by_number in by_image.items():
        run_in(image, [job for jobs in by_number.values() for job in jobs])
        for number, jobs in by_number.items():
            own, found = verdicts[number], list(map(verdict, jobs))
            verdicts[number] = next((each for each in found if isinstance(each, str)), None) or own | {
                "quality": found[0]["quality"],
                "answers": found[-1]["answers"],
                "checks": own["checks"] + found[0]["checks"],
            }
    return verdicts


def references(checkpoints, **options):
    jobs = [
        lay_out(c.folder.with_name("reference"), "evaluate.reference", {"tokens": 256} | options, checkpoint=c.folder)
        for c in checkpoints
    ]
    return list(map(output, run_in("reference", jobs)))


def gguf_map(checkpoint, params=None):
    """Takes a checkpoint's folder. The map is made once, beside it, by the converter that a build would take."""
    from weightsmith.model.native import has_family

    job = checkpoint.with_name(f"{checkpoint.name}.map")
    if not job.exists():
        if has_family(checkpoint):
            run_here(lay_out(job, "targets.gguf.map_native", params, checkpoint=checkpoint))
        else:
            run_in("upstream", [lay_out(job, "targets.gguf.map_upstream", params, checkpoint=checkpoint)])
    return output(job)


def gguf_jobs(files):
    """Takes GGUF artifacts, each with a checkpoint's folder and its reference, and runs each model in llama.cpp.

    Returns the inputs of each one's judge.
    """
    jobs, inputs = [], []
    for artifact, checkpoint, reference in files:
        known = {"checkpoint": checkpoint, "reference": reference, "map": gguf_map(checkpoint)}
        if not (exact := Path(f"{reference.parent}.exact")).exists():
            jobs.append(lay_out(exact, "evaluate.llamacpp.exact", **known))
        inputs.append(known | {"artifact": artifact, "exact_observed": exact / "out"})
    run_in("llamacpp", jobs)
    return inputs


def judge_all(cases):
    """Takes a target, its artifact, a checkpoint, its reference and any codes. Gives a verdict, or its failure."""
    jobs, cases = [], list(cases)
    ggufs = iter(gguf_jobs([(a, c.folder, r) for target, a, c, r, *_ in cases if target.startswith("gguf")]))
    for target, artifact, checkpoint, reference, *codes in cases:
        name, inputs = target.partition("-")[0], {"artifact": artifact, "reference": reference}
        if name == "onnx":
            if computes_in_float32(target.removeprefix("onnx-"), OnnxOptions()):
                inputs["reference"] /= "short"
            inputs["observed"] = output(run_here(lay_out(Path(f"{artifact}.run"), "evaluate.onnx.observe", **inputs)))
        inputs |= next(ggufs) if name == "gguf" else {"checkpoint": checkpoint.folder}
        if codes:
            inputs["quantized"] = codes[0]
        jobs.append(lay_out(Path(f"{artifact}.judge"), f"evaluate.{name}.judge", **inputs))
    return with_figures(run_judges(jobs), [target for target, *_ in cases])


if __name__ == "__main__":
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    for argument in sys.argv[1:]:
        run_here(Path(argument))
