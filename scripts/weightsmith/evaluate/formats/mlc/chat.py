"""Holds the prompts that MLC makes from its conversation template against those of transformers."""

from weightsmith.base.jsonfiles import Json
from weightsmith.evaluate.checks.side_files import check_bos_count
from weightsmith.evaluate.formats.mlc.prompt import mlc_prompt
from weightsmith.evaluate.reference.expected import Expected
from weightsmith.evaluate.reference.probes import THINKING
from weightsmith.model.native import Model
from weightsmith.records.verdict import CheckFailed, Verdict

CHECK = "chat prompt"


def check_conversation(template: Json, model: Model, expected: Expected, verdict: Verdict, *, chosen: bool) -> None:
    """Checks that MLC's prompts are transformers'. A difference only warns if the user has `chosen` the template."""
    tokens, warning = model.tokenizer.tokens(), None
    # MLC's conversations have no place for a template's tools and thoughts.
    probes = [probe for probe in expected.chats if "tools" not in probe and probe["messages"] != THINKING]
    for probe in probes:
        messages = probe["messages"]
        wanted, found = probe["prompt"], mlc_prompt(template, messages, tokens)
        if wanted == found:
            continue
        detail = f"MLC renders {found[:300]!r}, and the source {wanted[:300]!r}."
        first = next(message["content"] for message in messages if message["role"] == "user")
        # MLC has one opening for all chats, and can neither leave a system message out nor move it.
        opening_differs = wanted.partition(first)[2] == found.partition(first)[2]
        has_system = messages[0]["role"] == "system" and messages[0]["content"] in wanted.partition(first)[0]
        if not chosen:
            check_bos_count(model, wanted, found)
            if has_system or not opening_differs:
                raise CheckFailed(CHECK, detail)
        reason = "options.mlc.conv_template names another format" if chosen else "MLC opens every chat in one way"
        warning = warning or f"{reason}. {detail}"
    if warning:
        verdict.warn(CHECK, warning)
    elif probes:
        verdict.passed(CHECK, f"The text and BOS count are equal for {len(probes)} chats.")
