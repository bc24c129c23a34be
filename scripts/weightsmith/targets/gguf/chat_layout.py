"""Reduces a Jinja chat template to fixed texts between the messages, where that loses nothing.

The texts are read off prompts whose messages are marks. The layout is then tried against the template on chats that
are chosen to show whatever else a template may do, and dropped at the first difference.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import pairwise

from jinja2 import Environment

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.model.chat import render_chat
from weightsmith.model.tokenizer import DEFAULT_TEMPLATE, FIXED_DAY, Tokenizer

SYSTEM, USER, ASSISTANT, TOOL = "system", "user", "assistant", "tool"
# A chat's state is the role of its last message, or one of these. Many templates treat a first system message apart.
START, FIRST_SYSTEM = "start", "first system"
# The shortest chat that ends in each state.
LEADING_TO = {
    START: (),
    FIRST_SYSTEM: (SYSTEM,),
    SYSTEM: (USER, SYSTEM),
    USER: (USER,),
    ASSISTANT: (USER, ASSISTANT),
    TOOL: (USER, TOOL),
}
# In a layout's texts, a private character stands for each part of today's date.
DATE_PARTS = {code: chr(0xF8F0 + number) for number, code in enumerate(("%Y", "%m", "%d", "%b", "%B"))}
TRIAL_DAYS = (datetime(2031, 3, 5, 8, 9, 10), datetime(2042, 11, 28, 19, 20, 21))
# What Ollama tells a template of a request's `think`.
THINKING_SWITCHES = ({"enable_thinking": True}, {"enable_thinking": False}, {"reasoning_effort": "high"})
PADDING = " \n\t\u3000"
MOST_TRIAL_TURNS, MOST_TRIAL_LETTERS = 200, 100_000


@dataclass(frozen=True)
class Turn:
    """How a message is printed in a certain state of the chat."""

    lead: str
    """All that stands between it and the message before."""
    strips_left: bool = False
    strips_right: bool = False


@dataclass(frozen=True)
class Layout:
    turns: Mapping[tuple[str, str], Turn | None]
    """By the state before a message and its role. None skips the message, and a pair that is absent is refused."""
    endings: Mapping[str, str]
    """What asks for an answer, by the chat's state."""
    refuses_tools: bool
    """The template has a form for tools, which a layout lacks."""
    skips_empty_system: bool = False

    def prompt(self, messages: list[Json], day: datetime) -> str | None:
        """Returns what the Go template of this layout prints, or None for a chat that it refuses."""
        text, before = "", START
        for message in messages:
            role, content = message["role"], message["content"]
            if self.skips_empty_system and role == SYSTEM and not content:
                continue
            if (before, role) not in self.turns:
                return None
            if turn := self.turns[before, role]:
                content = content.lstrip() if turn.strips_left else content
                text += _dated(turn.lead, day) + (content.rstrip() if turn.strips_right else content)
                before = state_after(before, role)
        return text + _dated(self.endings[before], day) if before in self.endings else None


def state_after(before: str, role: str) -> str:
    """Returns the state after a message: its role, but for a system message that opens the chat."""
    return FIRST_SYSTEM if (before, role) == (START, SYSTEM) else role


def knows_tools(template: str) -> bool:
    """Returns whether a template handles tools, by the rule that makes Ollama 0.30 and later prefer the Jinja."""
    return "tools" in template or "tool_call" in template


def find_layout(tokenizer: Tokenizer) -> Layout | None:
    """Returns the layout that gives the chat template's prompts, or None if there is none."""
    if _prompt(tokenizer, _marked((USER,))) is None:
        return None
    layout = _read_layout(tokenizer)
    candidates = (layout, replace(layout, skips_empty_system=True))
    try:
        return next((each for each in candidates if _gives_the_same_prompts(each, tokenizer)), None)
    # The template has run out of time on a long trial, which is no reason to refuse the model.
    except UserError:
        return None


def _prompt(
    tokenizer: Tokenizer, messages: list[Json], day: datetime | None = None, switches: Json | None = None
) -> str | None:
    """The template's, without the tokens that Ollama puts first by itself. With no `day`, dates are placeholders."""
    variables = {"strftime_now": day.strftime if day else _placeholders, **(switches or {})}
    prompt = render_chat(tokenizer, messages, variables=variables)
    return prompt and prompt.removeprefix(_first_tokens(tokenizer))


def _first_tokens(tokenizer: Tokenizer) -> str:
    added = tokenizer.added()
    return "".join(added[id_]["content"] if id_ in added else tokenizer.tokens()[id_] for id_ in tokenizer.frame()[0])


def _placeholders(date_format: str) -> str:
    for code, placeholder in DATE_PARTS.items():
        date_format = date_format.replace(code, placeholder)
    return FIXED_DAY.strftime(date_format)


def _dated(text: str, day: datetime) -> str:
    return text.translate({ord(placeholder): day.strftime(code) for code, placeholder in DATE_PARTS.items()})


def _mark(number: int) -> str:
    """In mixed case and with a space, so that a filter on the text shows."""
    return f"Marked text{number}x"


def _marked(roles: tuple[str, ...], around: str = "") -> list[Json]:
    return [{"role": role, "content": around + _mark(number) + around} for number, role in enumerate(roles)]


def _role_pairs(tokenizer: Tokenizer) -> list[tuple[str, str]]:
    roles = [SYSTEM, USER, ASSISTANT, *([] if knows_tools(tokenizer.chat_templates[DEFAULT_TEMPLATE]) else [TOOL])]
    return [(before, role) for before in (START, FIRST_SYSTEM, *roles) for role in roles]


def _asking(roles: tuple[str, ...]) -> tuple[str, ...]:
    return roles if roles[-1] == USER else (*roles, USER)


def _read_layout(tokenizer: Tokenizer) -> Layout:
    turns: dict[tuple[str, str], Turn | None] = {}
    endings = {}
    for before, role in _role_pairs(tokenizer):
        roles = (*LEADING_TO[before], role)
        own, previous = _mark(len(roles) - 1), _mark(len(roles) - 2)
        if (prompt := _prompt(tokenizer, _marked(_asking(roles)))) is None:
            continue
        padded = _prompt(tokenizer, _marked(_asking(roles), PADDING)) or ""
        lead = prompt.partition(own)[0].rpartition(previous)[2]
        turn = Turn(lead, strips_left=PADDING + own not in padded, strips_right=own + PADDING not in padded)
        turns[before, role] = turn if own in prompt else None
    for state in (FIRST_SYSTEM, SYSTEM, USER, TOOL):
        last = _mark(len(LEADING_TO[state]) - 1)
        prompt = _prompt(tokenizer, _marked(LEADING_TO[state])) or ""
        if last in prompt and any(state == before for before, _ in turns):
            endings[state] = prompt.rpartition(last)[2]
    return Layout(
        _with_lenient_start(turns),
        # Ollama lets the model continue a last message of the assistant's.
        endings | {ASSISTANT: ""},
        knows_tools(tokenizer.chat_templates[DEFAULT_TEMPLATE]),
    )


def _with_lenient_start(turns: dict[tuple[str, str], Turn | None]) -> dict[tuple[str, str], Turn | None]:
    """Adds two openings that some templates refuse, and that Ollama's users can't avoid."""
    added: dict[tuple[str, str], Turn | None] = {}
    if (START, SYSTEM) not in turns and (question := turns.get((START, USER))):
        # As llama.cpp does, the system message goes at the top of the first question.
        added |= {(START, SYSTEM): question, (FIRST_SYSTEM, USER): replace(question, lead="\n\n")}
    # Ollama cuts a long chat at any message, which may leave an answer first.
    added |= {pair: None for pair in ((START, ASSISTANT), (FIRST_SYSTEM, ASSISTANT)) if pair not in turns}
    return turns | added


def _gives_the_same_prompts(layout: Layout, tokenizer: Tokenizer) -> bool:
    for number, (messages, switches) in enumerate(_trials(tokenizer)):
        day = TRIAL_DAYS[number % len(TRIAL_DAYS)]
        wanted = _prompt(tokenizer, messages, day, switches)
        # A chat that the template refuses, or whose last message it leaves out, has no right prompt.
        is_answerable = wanted is not None and (
            messages[-1]["role"] == USER or messages[-1]["content"].strip() in wanted
        )
        if is_answerable and layout.prompt(messages, day) != wanted:
            return False
    return True


def _trials(tokenizer: Tokenizer) -> Iterator[tuple[list[Json], Json]]:
    """Chats, each with the switches to render it under."""
    usual = [(*system, *(USER, ASSISTANT) * answers, USER) for system in ((), (SYSTEM,)) for answers in (0, 2)]
    for roles in usual:
        yield from ((_marked(roles), dict(switches)) for switches in THINKING_SWITCHES)
        thought = dict.fromkeys(("reasoning_content", "reasoning", "thinking"), "A thought.")
        yield [each | thought if each["role"] == ASSISTANT else each for each in _marked(roles)], {}
        for emptied in dict.fromkeys(roles):
            yield [each | {"content": ""} if each["role"] == emptied else each for each in _marked(roles)], {}
    for before, role in _role_pairs(tokenizer):
        early = (*LEADING_TO[before], role)
        late = (*usual[-1], ASSISTANT, *early)
        for roles in (_asking(early), _asking(late), LEADING_TO[state_after(before, role)]):
            if _asks_for_an_answer(roles):
                yield from ((_marked(roles, around), {}) for around in ("", PADDING))
    yield from ((messages, {}) for messages in _chats_of_own_constants(tokenizer.chat_templates[DEFAULT_TEMPLATE]))


def _asks_for_an_answer(roles: tuple[str, ...]) -> bool:
    """Ollama joins neighbouring messages of one role before any template sees them, except those of tools."""
    is_joined = any(before == role != TOOL for before, role in pairwise(roles))
    return roles[-1] != ASSISTANT and not is_joined


def _chats_of_own_constants(template: str) -> Iterator[list[Json]]:
    """A template that looks for `</think>` or `/no_think` in a message, or keeps ten turns, has that in its text."""
    tokens = list(Environment().lexer.tokenize(template))
    texts = sorted({token.value for token in tokens if token.type == "string"})
    largest = max([4, *(int(token.value) for token in tokens if token.type == "integer")])
    for system in ((), (SYSTEM,)):
        roles = (*system, USER, ASSISTANT, USER)
        yield _marked(roles, "a" * min(largest, MOST_TRIAL_LETTERS))
        yield _marked((*system, *(USER, ASSISTANT) * min(largest, MOST_TRIAL_TURNS), USER))
        # Some filters need no constant, such as those that escape or indent.
        for text in ("\n\n<a> & \"b\" 'c' \\ \u00e9\r\n  d", " ".join(texts), *texts):
            yield _marked(roles, text)
            yield [{"role": role, "content": text} for role in roles]
