"""The canonical checkpoint as a target. The gate judges and runs the checkpoint itself."""

from weightsmith.targets.format import Format, Kind, StepCode, Usage

RUN_IT = 'from transformers import pipeline\n\nprint(pipeline("text-generation", ".")("Once upon a time"))'
EMBED = 'from sentence_transformers import SentenceTransformer\n\nprint(SentenceTransformer(".").encode("Hello"))'
RERANK = (
    'from sentence_transformers import CrossEncoder\n\nprint(CrossEncoder(".").predict([("A query", "A document")]))'
)

HF = Format(
    name="hf",
    runtime="reference",
    kinds={"": Kind(bits=16)},
    families=None,
    steps={
        "sources.normalize": StepCode("sources.normalize"),
        "targets.hf.convert": StepCode("targets.hf.convert"),
        "evaluate.source.judge": StepCode("evaluate.formats.hf.judge"),
    },
    usage=lambda kind, files: Usage("python", RUN_IT),
    embedder_usage=lambda files: Usage("python", EMBED, "feature-extraction"),
    reranker_usage=lambda files: Usage("python", RERANK, "text-ranking"),
    holds_vision=True,
    keeps_other_tensors=True,
)
