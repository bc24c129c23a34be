"""The step that decides whether the canonical checkpoint still is its source."""

from weightsmith.base.evaluation_text import DEFAULT_TEXT
from weightsmith.base.step import Job
from weightsmith.evaluate.formats.hf.comparison import Case
from weightsmith.evaluate.formats.hf.generation import check_source_generation
from weightsmith.evaluate.formats.hf.gguf import check_gguf
from weightsmith.evaluate.formats.hf.huggingface import check_huggingface
from weightsmith.evaluate.formats.hf.meta import check_meta
from weightsmith.evaluate.formats.hf.tokens import check_auto_tokenizer
from weightsmith.evaluate.reference.expected import read_expected
from weightsmith.evaluate.reference.probes import ignores_tools
from weightsmith.evaluate.reference.spans import ALL_KEPT
from weightsmith.evaluate.reference.texts import Texts
from weightsmith.model.native import read_with_family
from weightsmith.model.notes import Notes
from weightsmith.records.options import read_options
from weightsmith.records.verdict import judging
from weightsmith.sources.options import NormalizeOptions
from weightsmith.sources.source import Source, open_source


def _check_adapter(case: Case, source: Source) -> None:
    # Imported here because PEFT takes seconds to load.
    from weightsmith.evaluate.formats.hf.adapter import check_adapter

    check_adapter(case, source)


CHECKS = {"hf": check_huggingface, "meta": check_meta, "gguf": check_gguf, "adapter": _check_adapter}


def run(job: Job) -> None:
    """Writes all that differs between the checkpoint and the source as its own library reads it."""
    source = open_source(job.inputs / "source", read_options(NormalizeOptions, job.params), Notes())
    model = read_with_family(job.inputs / "checkpoint")
    # Only these are held against the reference. So the others' judge need not wait for it.
    if model.embeds or source.layout.kind == "gguf":
        expected = read_expected(job.inputs / "reference")
    else:
        texts = Texts(job.inputs / "checkpoint", model)
        expected = texts.expected(texts.windows(DEFAULT_TEXT, ALL_KEPT))
    with judging("ran", job.output) as verdict:
        verdict.ignores_tools = not model.embeds and ignores_tools(expected.chats)
        case = Case(job.inputs, model, expected, verdict)
        verdict.attempt(CHECKS[source.layout.kind], case, source)
        verdict.attempt(check_source_generation, case, source)
        # It starts by reading the model's config, and may fail on one that it does not know.
        if expected.has_reference:
            check_auto_tokenizer(case)
