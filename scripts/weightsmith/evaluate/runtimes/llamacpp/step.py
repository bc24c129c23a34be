"""The steps that run a GGUF: in the image's llama.cpp, or on the GPU in the one that comes as `programs`."""

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import read_json
from weightsmith.base.step import Job
from weightsmith.engines.llamacpp import layout
from weightsmith.evaluate.runtimes.llamacpp.bindings import use_compiled
from weightsmith.evaluate.runtimes.step import run_adapter
from weightsmith.records.verdict import VERDICT_FILE


def run(job: Job) -> None:
    """Measures the file, or has it answer an exam. The parameter `gpu` names the GPU that it must run on."""
    if (programs := job.inputs / "programs").exists():
        use_compiled(programs, programs / layout.LIBRARIES)
    # Imported here because the bindings load their libraries as they are imported.
    from weightsmith.evaluate.runtimes.llamacpp.adapter import LlamaCpp
    from weightsmith.evaluate.runtimes.llamacpp.library import RUNS

    run_adapter(LlamaCpp, job)
    if "gpu" in job.params and (job.output / VERDICT_FILE).exists():
        # It says nothing of the file, and the store would keep a verdict after the GPU's memory is free again.
        for check in read_json(job.output / VERDICT_FILE)["checks"]:
            if check["name"] == RUNS:
                raise UserError(
                    f"The file does not run on {job.params['gpu']}. {check['detail']} End other programs on the GPU, "
                    "or set options.eval.device to cpu."
                )
