"""Every step by its stable name. Records hold these names, so a name stays when its module moves."""

from functools import cache

from weightsmith.engines.builders import BUILDERS
from weightsmith.evaluate.runtimes.table import RUNTIMES
from weightsmith.host.steps.program import program_code
from weightsmith.records.orders import Program
from weightsmith.records.steps import FETCH_STEP
from weightsmith.targets.format import StepCode
from weightsmith.targets.formats import FORMATS

INSPECTION_STEP = "evaluate.inspection"
CLAIMS_STEP = "targets.upstream_claims"
STEPS: dict[str, StepCode] = {
    FETCH_STEP: StepCode("sources.fetch"),
    INSPECTION_STEP: StepCode("evaluate.inspection"),
    CLAIMS_STEP: StepCode("targets.upstream_claims"),
    "quantize.compile": StepCode("quantize.compile", bit_stable=False),
    "quantize.text": StepCode("quantize.text", bit_stable=False, uses_launcher=True),
    "quantize.sensitivity": StepCode("quantize.sensitivity", bit_stable=False, uses_launcher=True),
    "quantize.round": StepCode("quantize.round", bit_stable=False, uses_launcher=True, resumes=True),
    "evaluate.reference": StepCode("evaluate.reference.compute", uses_launcher=True),
    "evaluate.reference.short": StepCode("evaluate.reference.short"),
    "evaluate.reference.long": StepCode("evaluate.reference.long_text", uses_launcher=True),
    "evaluate.embedder.reference": StepCode("evaluate.reference.embedder"),
    "evaluate.tasks.pose": StepCode("evaluate.exams.tasks.prepare_prompts"),
    "evaluate.tasks.grade": StepCode("evaluate.exams.tasks.grade"),
    "evaluate.tasks.mark": StepCode("evaluate.exams.tasks.marking"),
    "evaluate.compared.gguf": StepCode("evaluate.compared.gguf"),
    "evaluate.compared.folder": StepCode("evaluate.compared.folder"),
    "evaluate.lm_eval.list_data": StepCode("evaluate.exams.harness.list_data"),
    "evaluate.lm_eval.pose": StepCode("evaluate.exams.harness.prepare_prompts"),
    "evaluate.lm_eval.grade": StepCode("evaluate.exams.harness.grade"),
    "evaluate.engine.expect": StepCode("evaluate.formats.engine.expect"),
    "evaluate.engine.expect_llamacpp": StepCode("evaluate.runtimes.llamacpp.expect"),
    "evaluate.engine.known_answers": StepCode("evaluate.runtimes.llamacpp.known_answers"),
    "evaluate.reference.likeliest": StepCode("evaluate.reference.likeliest"),
    "engines.llamacpp.compile": StepCode(
        "engines.llamacpp.compile", bit_stable=False, uses_launcher=True, resumes=True
    ),
    "evaluate.engine.judge": StepCode("evaluate.formats.engine.judge"),
    **{name: code for each in FORMATS.values() for name, code in each.steps.items()},
    **{name: code for each in RUNTIMES.values() for name, code in each.steps.items()},
    **{name: code for builder in BUILDERS.values() for name, code in builder.steps.items()},
}


@cache
def program_of(step: str) -> Program:
    """Returns a step's module, and the digest of all the code that it imports."""
    module, uses_launcher = f"weightsmith.{STEPS[step].module}", STEPS[step].uses_launcher
    return Program(step, module, uses_launcher, program_code(module, uses_launcher).digest, resumes=STEPS[step].resumes)
