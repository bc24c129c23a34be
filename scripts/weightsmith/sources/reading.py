"""Reads a source of any kind into a model."""

from pathlib import Path

from weightsmith.base.errors import UserError
from weightsmith.model.checkpoint import AnyModel
from weightsmith.model.notes import Notes
from weightsmith.sources.gguf.reader import read_gguf_source
from weightsmith.sources.huggingface import read_huggingface
from weightsmith.sources.lora.reader import read_adapter
from weightsmith.sources.meta.reader import read_meta
from weightsmith.sources.options import NormalizeOptions
from weightsmith.sources.source import Source, open_source
from weightsmith.sources.tokenizer.fitting import fit_tokenizer
from weightsmith.sources.weights import fit_weights

READERS = {"hf": read_huggingface, "meta": read_meta, "gguf": read_gguf_source}


def read_model(inputs: Path, options: NormalizeOptions, notes: Notes, *, headers_only: bool = False) -> AnyModel:
    """Returns the repaired model of the input `source`, which is merged into `base` if it is an adapter."""
    source = open_source(inputs / "source", options, notes, headers_only=headers_only)
    if source.layout.kind == "adapter":
        base = read_base(open_source(inputs / "base", options, notes, headers_only=headers_only))
        model = fit_weights(read_adapter(source, base), source)
    else:
        model = _read_whole_model(source)
    if model.dequantized_from:
        notes.lossy(f"The weights were once rounded to {model.dequantized_from}. No target can regain what that lost.")
    return fit_tokenizer(model, notes)


def read_base(source: Source) -> AnyModel:
    """Reads an adapter's base, and refuses a kind of model that no adapter is merged into."""
    base = _read_whole_model(source)
    if base.ranks:
        raise UserError(
            "An adapter is not merged into a reranker. Merge this one with PEFT's merge_and_unload, save it, and add a "
            "README.md whose header has `pipeline_tag: text-ranking`."
        )
    if base.vision or base.embeds:
        raise UserError(
            f"An adapter is not merged into {'an embedding model' if base.embeds else 'MiniCPM-V'}. "
            "Merge this one with PEFT's merge_and_unload, and name the folder that it saves."
        )
    return base


def _read_whole_model(source: Source) -> AnyModel:
    return fit_weights(READERS[source.layout.kind](source), source)
