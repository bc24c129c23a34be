"""What the report calls each step. Records hold the stable names, which mean little to a reader."""

from fnmatch import fnmatchcase

# The first pattern that matches counts.
PLAIN_NAMES = {
    "sources.fetch": "Download the source",
    "sources.normalize": "Read and repair the source",
    "quantize.text": "Prepare the calibration text",
    "quantize.sensitivity": "Find which errors matter",
    "quantize.compile": "Compile the quantiser",
    "quantize.round": "Round the weights, calibrated",
    "targets.gguf.auto.measure": "Try each type on each matrix",
    "targets.gguf.auto.*": "Choose the mix of types",
    "targets.gguf.plan": "Choose each tensor's type",
    "targets.gguf.head_noise": "Choose the head's type",
    "targets.gguf.map_*": "Map the tensors to GGUF's",
    "targets.gguf.calibration": "Prepare the calibration text",
    "targets.gguf.imatrix": "Measure the importance matrix",
    "targets.gguf.quantize": "Round the weights",
    "targets.*": "Write the file",
    "engines.*.compile": "Compile llama.cpp",
    "engines.*": "Build the engine",
    "evaluate.source.judge": "Check the repaired source",
    "evaluate.reference.sit": "Answer the tasks with the source",
    "evaluate.reference.short": "Cut the source's predictions short",
    "evaluate.reference.likeliest": "Cut the source's predictions short",
    "evaluate.reference.long": "Run the source on a long text",
    "evaluate*.reference": "Run the source",
    "evaluate.engine.known_answers": "Measure the answers for a bundle's check",
    "evaluate.*.pose": "Prepare the tasks' prompts",
    "evaluate.*.list_data": "List the benchmarks' data",
    "evaluate.*.sit": "Answer the tasks",
    "evaluate.*.grade": "Score the answers",
    "evaluate.*.measure": "Measure the quality",
    "evaluate.*.measure_long_context": "Measure the quality on a long text",
    "evaluate.*.speed": "Measure the speed",
    "evaluate.*.samples": "Give greedy answers",
    "evaluate.*.judge*": "Check the file",
    "evaluate.*": "Run it for the checks",
}


def plain_name(step: str) -> str:
    """Returns what a step does, in a few words."""
    return next((name for pattern, name in PLAIN_NAMES.items() if fnmatchcase(step, pattern)), step)
