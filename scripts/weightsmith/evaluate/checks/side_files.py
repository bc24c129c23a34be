"""Holds the tokenizer files and stop ids in an artifact's folder against the canonical ones."""

from pathlib import Path

import tokenizers

from weightsmith.evaluate.checks.token_ids import describe, differing
from weightsmith.evaluate.reference.expected import Expected
from weightsmith.model.checkpoint import AnyModel
from weightsmith.model.names import TOKENIZER
from weightsmith.records.verdict import CheckFailed, Verdict

# All from which transformers takes a template, or a token that one may print.
TEMPLATE_FILES = (
    "tokenizer*",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template*",
    "additional_chat_templates/*",
)


def check_tokenizer_file(folder: Path, expected: Expected, verdict: Verdict) -> None:
    """Requires the folder's tokenizer.json to give the source's ids on the probe strings."""
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / TOKENIZER))
    wanted = expected.token_ids
    found = {text: tokenizer.encode(text).ids for text in wanted}
    if found[""] != wanted[""]:
        raise CheckFailed("BOS count", f"{TOKENIZER} puts {found['']} around a text, and the source {wanted['']}.")
    if texts := differing(wanted, found):
        raise CheckFailed("token ids", describe(texts[0], wanted, found, f"the artifact's {TOKENIZER}"))
    verdict.passed("token ids", f"Equal on {len(wanted)} strings.")


def check_chat_template(inputs: Path, model: AnyModel, expected: Expected, verdict: Verdict) -> None:
    """Requires the artifact's template to render the probe chats as the source's does."""
    if _template_files(inputs / "artifact") != _template_files(inputs / "checkpoint"):
        _compare_prompts(inputs / "artifact", model, expected)
    if expected.chats:
        verdict.passed("chat prompt", f"The text and BOS count are equal for {len(expected.chats)} chats.")


def _template_files(folder: Path) -> dict[Path, bytes]:
    paths = (path for pattern in TEMPLATE_FILES for path in folder.glob(pattern))
    return {path.relative_to(folder): path.read_bytes() for path in paths}


def _compare_prompts(folder: Path, model: AnyModel, expected: Expected) -> None:
    # Imported here because they load PyTorch, and a copy of the checkpoint's files has been rendered already.
    import transformers

    from weightsmith.evaluate.reference import chat

    stored = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    for probe in expected.chats:
        wanted, found = probe["prompt"], chat.render(stored, probe["messages"], probe.get("tools")) or ""
        check_bos_count(model, wanted, found)
        if wanted != found:
            raise CheckFailed("chat prompt", f"The artifact renders {found[:300]!r}, and the source {wanted[:300]!r}.")


def check_bos_count(model: AnyModel, wanted: str, found: str) -> None:
    """Compares how many BOS tokens two prompts open with. Some models start every turn with theirs."""
    if bos := model.tokenizer.special.get("bos"):
        counts = [
            next(n for n in range(len(text) + 1) if not text.startswith(bos * (n + 1))) for text in (found, wanted)
        ]
        if counts[0] != counts[1]:
            raise CheckFailed("BOS count", "A chat opens with {} BOS tokens, and the source's with {}.".format(*counts))


def check_stop_ids(model: AnyModel, stated: int | list[int] | None, place: str, verdict: Verdict) -> None:
    """Requires the ids that `place` states to be exactly the source's stop ids."""
    stops, tokens = stated if isinstance(stated, list) else [stated], model.tokenizer.tokens()
    if lost := [id_ for id_ in model.stop_ids if id_ not in stops]:
        raise CheckFailed("stop ids", f"{place} lacks the stop id {lost[0]} ({tokens[lost[0]]}).")
    if extra := [id_ for id_ in stops if id_ is not None and id_ not in model.stop_ids]:
        raise CheckFailed("stop ids", f"{place} stops at {extra[0]} ({tokens.get(extra[0])}), and the source does not.")
    verdict.passed("stop ids", f"{place} has {list(model.stop_ids)}.")
