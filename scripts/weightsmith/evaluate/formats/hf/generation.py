"""Holds the checkpoint's generation settings against those that the source's own runtime would follow."""

import re
from collections.abc import Sequence
from pathlib import Path

import transformers

from weightsmith.base.jsonfiles import Json, read_json
from weightsmith.evaluate.checks.generation import CHECK, is_same_value
from weightsmith.evaluate.formats.hf.comparison import Case
from weightsmith.model.gguf.header import read_header
from weightsmith.model.gguf.sampling import stated_sampling
from weightsmith.model.names import CONFIG, GENERATION_CONFIG
from weightsmith.model.sampling import SETTINGS, usable_value
from weightsmith.records.verdict import CheckFailed
from weightsmith.sources.source import Source, open_source

# transformers' settings that change how fast it generates or what it returns, and the token ids of other checks.
NOT_OF_THE_TEXT = re.compile(
    r"_.*|transformers_version|(bos|eos|pad|decoder_start)_token_id|output_.*|return_.*|num_return_sequences"
    r"|.*(cache|assistant|compile|lookbehind|batching).*|use_mtp|speculation_type|prompt_lookup_num_tokens"
    r"|max_matching_ngram_size|low_memory|prefill_chunk_size"
)


def followed_settings(folder: Path) -> Json:
    """Returns the values by which transformers generates: generation_config.json's, or without one config.json's."""
    if (folder / GENERATION_CONFIG).exists():
        return _without_nulls(read_json(folder / GENERATION_CONFIG))
    config = read_json(folder / CONFIG) if (folder / CONFIG).exists() else {}
    return _without_nulls(config.get("text_config") or {}) | _without_nulls(config)


def _without_nulls(values: Json) -> Json:
    return {key: value for key, value in values.items() if value is not None}


def check_source_generation(case: Case, source: Source) -> None:
    """Checks the generation settings against the source's. Meta's format states none."""
    if source.layout.kind == "gguf":
        _check_gguf(case, read_header(source.weight_files[0])[0])
    elif source.layout.kind == "hf":
        _check_folders(case, [source.folder], only_these=True)
    elif source.layout.kind == "adapter":
        base = open_source(case.inputs / "base", source.options, source.notes)
        _check_folders(case, [base.folder, source.folder], only_these=base.layout.kind != "gguf")


def _check_gguf(case: Case, metadata: Json) -> None:
    found = case.model.sampling | ({"temperature": 0} if case.model.sampling.get("do_sample") is False else {})
    for name, value in stated_sampling(metadata).items():
        wanted, own = usable_value(name, value), found.get(name, SETTINGS[name].usual)
        if wanted is not None and not is_same_value(own, wanted):
            raise CheckFailed(CHECK, f"{name} is {own!r:.60} in the checkpoint, and {wanted!r:.60} in the source.")
    case.verdict.passed(CHECK, "The checkpoint has those of the source's keys that transformers knows.")


def _check_folders(case: Case, folders: Sequence[Path], *, only_these: bool) -> None:
    """A later folder's settings replace an earlier one's."""
    # By transformers' own list, so that a setting which Weightsmith does not know is not lost unseen.
    known = {*vars(transformers.GenerationConfig()), *SETTINGS}
    wanted: Json = {}
    for folder in folders:
        for name, value in followed_settings(folder).items():
            plain = usable_value(name, value) if name in SETTINGS else value
            if name in known and not NOT_OF_THE_TEXT.fullmatch(name) and plain is not None:
                wanted[name] = plain
    found = read_json(case.inputs / "checkpoint" / GENERATION_CONFIG)
    for name in sorted({*wanted, *(case.model.sampling if only_these else ())}):
        if not is_same_value(found.get(name), wanted.get(name)):
            values = (f"{each[name]!r:.60}" if name in each else "not set" for each in (found, wanted))
            raise CheckFailed(CHECK, "{} is {} in the checkpoint, and {} in the source.".format(name, *values))
    case.verdict.passed(CHECK, f"The checkpoint has the source's {len(wanted)}.")
