"""Edge-LLM's line in the table of formats. Its export is only ever a step on the way to an engine."""

from weightsmith.model.grid import EMBEDDING_AND_HEAD, Grid, Scheme
from weightsmith.targets.edgellm import support
from weightsmith.targets.format import Format, Kind, StepCode, Usage

EDGELLM = Format(
    name="edgellm",
    runtime="edgellm",
    kinds={"fp16": Kind(bits=16, offered=False), "int4": Kind(bits=4, offered=False, calibrated=True)},
    families=support.MODEL_TYPES,
    steps={
        "engines.edgellm_export": StepCode("targets.edgellm.export"),
        "evaluate.edgellm.judge": StepCode("evaluate.formats.edgellm.judge"),
    },
    usage=lambda kind, files: Usage("sh", "llm_build --onnxDir . --engineDir engine"),
    refuse_inexpressible=lambda spec, kind, options: support.refuse_inexpressible(spec, kind),
    scheme=lambda kind, options: Scheme(Grid(support.GROUP, "float16"), EMBEDDING_AND_HEAD),
)
