"""MLC's conversation template, chosen by what the model's own chat template renders.

MLC runs no Jinja. It joins fixed pieces: the system turn, then for each message its role, a gap,
the content and an ending.
"""

from dataclasses import dataclass

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.model.chat import render_chat
from weightsmith.model.native import Model
from weightsmith.model.tokenizer import Tokenizer

PLACEHOLDER = "{system_message}"
# MLC can't leave the system turn out, so it needs something to say.
USUAL_SYSTEM = "You are a helpful assistant."
PLAIN = "LM"
FIRST, ANSWER, SECOND = "Aardvark", "Badger", "Cheetah"
CHAT = [{"role": role, "content": text} for role, text in (("user", FIRST), ("assistant", ANSWER), ("user", SECOND))]


@dataclass(frozen=True)
class Turns:
    system: str
    user: str
    assistant: str
    gap: str
    endings: tuple[str, str]
    last_gap: str

    def after_first_message(self) -> str:
        """Returns what MLC makes of the probe chat, from the end of its first message on."""
        answer = f"{self.assistant}{self.gap}{ANSWER}{self.endings[1]}"
        return f"{self.endings[0]}{answer}{self.user}{self.gap}{SECOND}{self.endings[0]}{self.assistant}{self.last_gap}"


def _tagged(role: str, gap: str, ending: str) -> Turns:
    system, user, assistant = map(role.format, ("system", "user", "assistant"))
    return Turns(f"{system}{gap}{PLACEHOLDER}{ending}", user, assistant, gap, (ending, ending), gap)


def _instructed(user: str, gap: str, endings: tuple[str, str]) -> Turns:
    return Turns(PLACEHOLDER, user, "[/INST]", gap, endings, "")


TEMPLATES = (
    ("llama-3_1", _tagged("<|start_header_id|>{}", "<|end_header_id|>\n\n", "<|eot_id|>")),
    ("chatml", _tagged("<|im_start|>{}", "\n", "<|im_end|>\n")),
    ("phi-3", _tagged("<|{}|>", "\n", "<|end|>\n")),
    ("phi-4", _tagged("<|{}|>", "", "<|end|>")),
    ("phi-4", _tagged("<|im_start|>{}", "<|im_sep|>", "<|im_end|>")),
    ("tinyllama_v1_0", _tagged("<|{}|>", "\n", "</s>\n")),
    ("llama-2", _instructed("<s>[INST]", " ", (" ", " </s>"))),
    # Mistral has moved its spaces from release to release.
    ("mistral_default", _instructed("[INST]", " ", ("", "</s>"))),
    ("mistral_default", _instructed(" [INST]", " ", (" ", "</s>"))),
    ("mistral_default", _instructed("[INST]", "", ("", "</s>"))),
    (PLAIN, Turns(PLACEHOLDER, "", "", "", ("", ""), "")),
)


def conversation(model: Model, chosen: str | None) -> tuple[Json, list[str]]:
    """Returns MLC's conversation template, and what the user should know about the choice."""
    tokenizer = model.tokenizer
    rendered = render_chat(tokenizer, CHAT) or ""
    opening, _, rest = rendered.partition(FIRST)
    fitting = [
        (name, turns) for name, turns in TEMPLATES if turns.after_first_message() == rest and chosen in (None, name)
    ]
    if not fitting and not chosen and tokenizer.chat_templates:
        raise UserError(
            f"None of MLC's conversation templates fits the model's own, which renders {rendered[:300]!r}. Name the "
            f"nearest in options.mlc.conv_template: {', '.join(dict(TEMPLATES))}."
        )
    name, turns = (fitting or [entry for entry in TEMPLATES if entry[0] == (chosen or PLAIN)])[0]
    bos, bos_id = tokenizer.special.get("bos", ""), tokenizer.role_id("bos")
    prefix = tokenizer.frame()[0] if not rendered else [bos_id] if bos and rendered.startswith(bos) else []
    notes = []
    message = "" if turns.system == PLACEHOLDER else USUAL_SYSTEM
    system: Json = {"system_template": turns.system, "system_message": message}
    if fitting:
        system = _system_turn(tokenizer, turns, opening)
    else:
        reason = "as options.mlc.conv_template says" if chosen else "since the model has no chat template"
        notes.append(f"The conversation template is {name}, {reason}. It is not taken from the model.")
    # Llama 2's role brings a BOS of its own.
    if bos and turns.user.startswith(bos) and not system["system_message"] and system["system_template"] == PLACEHOLDER:
        prefix = []
    return {
        "name": name,
        "add_role_after_system_message": True,
        **system,
        "system_prefix_token_ids": prefix or None,
        "roles": {"user": turns.user, "assistant": turns.assistant},
        "role_templates": {role: f"{{{role}_message}}" for role in ("user", "assistant", "tool")},
        "messages": [],
        "seps": list(dict.fromkeys(turns.endings)),
        "role_content_sep": turns.gap,
        "role_empty_sep": turns.last_gap,
        "stop_str": [],
        "stop_token_ids": list(model.stop_ids),
        "function_string": "",
        "use_function_calling": False,
    }, notes


def _system_turn(tokenizer: Tokenizer, turns: Turns, plain_opening: str) -> Json:
    """Read from the model's renderings, so that its preamble and its default message carry over."""
    bos, role = tokenizer.special.get("bos", ""), turns.user + turns.gap
    opening = (render_chat(tokenizer, [{"role": "system", "content": PLACEHOLDER}, CHAT[0]]) or "").partition(FIRST)[0]
    if PLACEHOLDER not in opening:
        return {"system_template": PLACEHOLDER, "system_message": plain_opening.removesuffix(role).removeprefix(bos)}
    before, _, after = opening.partition(PLACEHOLDER)
    has_default = plain_opening.startswith(before) and plain_opening[len(before) :].endswith(after)
    return {
        "system_template": opening.removeprefix(bos).removesuffix(role),
        "system_message": plain_opening[len(before) :].removesuffix(after) if has_default else USUAL_SYSTEM,
        "add_role_after_system_message": opening.endswith(role),
    }
