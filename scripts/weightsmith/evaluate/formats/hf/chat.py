"""Holds the checkpoint's chat templates and stop ids against what transformers finds in the source."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import transformers

from weightsmith.base.jsonfiles import read_json
from weightsmith.evaluate.formats.hf.comparison import Case
from weightsmith.evaluate.formats.hf.generation import followed_settings
from weightsmith.evaluate.reference import chat
from weightsmith.evaluate.reference.probes import CHATS
from weightsmith.model.fields import Fields
from weightsmith.model.names import CONFIG
from weightsmith.model.tokenizer import DEFAULT_TEMPLATE
from weightsmith.records.verdict import CheckFailed

ANSWER = "Four, I believe"
# What may end a turn without being a special token. The line break after it may not.
MARKER = re.compile(r"\s*<[^<>\s]+>")


def _templates_of(tokenizer: Any) -> dict[str, str]:
    stated = tokenizer.chat_template or {}
    return {DEFAULT_TEMPLATE: stated} if isinstance(stated, str) else stated


def check_templates(case: Case, *folders: Path) -> None:
    """Checks the chat templates, and what they render, against the first of the folders that has any."""
    try:
        loaded = [
            transformers.PreTrainedTokenizerFast.from_pretrained(each, trust_remote_code=False) for each in folders
        ]
    # It can't read some of what we repair, such as a byte order mark, and says so in many ways.
    except Exception as error:
        if case.model.tokenizer.chat_templates:
            print(error)
            case.verdict.warn(
                "chat templates",
                "transformers can't load the source's tokenizer, so its chat templates were not compared.",
            )
        return
    source, ours = next(filter(_templates_of, loaded), loaded[0]), case.tokenizer
    wanted, found = _templates_of(source), _templates_of(ours)
    for name, text in wanted.items():
        # Editors add a byte order mark and change line ends, and normalize undoes both.
        if name not in found or found[name].split() != text.removeprefix("\ufeff").split():
            raise CheckFailed("chat templates", f"The source's `{name}` template is missing or altered.")
    if wanted:
        case.verdict.passed("chat templates", f"The checkpoint has the source's: {', '.join(sorted(wanted))}.")
    # A role that only the model's config names is unknown to the source's tokenizer.
    source.bos_token, source.eos_token = source.bos_token or ours.bos_token, source.eos_token or ours.eos_token
    prompts = chat.probe_prompts(source)
    for probe in prompts:
        if (rendered := chat.render(ours, probe["messages"], probe.get("tools"))) != (prompt := probe["prompt"]):
            raise CheckFailed(
                "chat prompt", f"The checkpoint renders {rendered!r:.300}, and the source {prompt!r:.300}."
            )
    if prompts:
        case.verdict.passed("chat prompt", f"Equal to the source's for {len(prompts)} chats.")


def check_stop_ids(case: Case, folders: Sequence[Path], *, only_these: bool = False) -> None:
    """Checks that the checkpoint stops wherever the source does, and nowhere else.

    A stop id needs a reason in the folders' configs or in a template. An added token does only with `only_these`.
    """
    tokenizer, stops = case.tokenizer, set(case.model.stop_ids)
    stated = {id_ for folder in folders for id_ in Fields(followed_settings(folder), CONFIG).ids("eos_token_id")}
    closings = [_closing_ids(tokenizer, template) for template in _templates_of(tokenizer).values()]
    special = {id_ for id_, token in tokenizer.added_tokens_decoder.items() if token.special} - {tokenizer.bos_token_id}
    ends = {marks[0] for ids in closings if (marks := [id_ for id_ in ids if id_ in special])}
    if lost := sorted(((stated & case.model.tokenizer.tokens().keys()) | ends) - stops):
        raise CheckFailed("stop ids", f"The source stops at {_named(tokenizer, lost[0])}, and the checkpoint does not.")
    # transformers does not stop at these beside a generation_config.json. A special one is harmless, and often meant.
    paths = [path for folder in folders if (path := folder / CONFIG).exists()]
    unfollowed = {id_ for path in paths for id_ in Fields(read_json(path), CONFIG).ids("eos_token_id")}
    markers = {id_ for ids in closings for id_ in ids if id_ in special or MARKER.fullmatch(tokenizer.decode(id_))}
    allowed = stated | markers | {tokenizer.eos_token_id} | (unfollowed & {*special, tokenizer.bos_token_id})
    if not only_these:
        allowed |= tokenizer.added_tokens_decoder.keys() if folders else stops
    if extra := sorted(stops - allowed):
        raise CheckFailed(
            "stop ids", f"The checkpoint stops at {_named(tokenizer, extra[0])}, and the source does not."
        )
    case.verdict.passed("stop ids", f"{sorted(stops)} cover the source's, and the end of an assistant's turn.")


def _closing_ids(tokenizer: Any, template: str) -> list[int]:
    """What follows the assistant's last answer, or where that is left open, an earlier one."""
    turns = [*CHATS[0], {"role": "assistant", "content": ANSWER}]
    ids: list[int] = []
    for messages in (turns, [*turns, *CHATS[0]]):
        rest = (chat.render(tokenizer, messages, open_turn=False, template=template) or "").partition(ANSWER)[2]
        ids += tokenizer.encode(rest.partition(CHATS[0][0]["content"])[0], add_special_tokens=False)
        if any(id_ in tokenizer.added_tokens_decoder and tokenizer.decode(id_).strip() for id_ in ids):
            break
    return ids


def _named(tokenizer: Any, id_: int) -> str:
    return f"{id_} ({tokenizer.convert_ids_to_tokens(id_)})"
