"""Strings and chats on which tokenizers and template engines are known to disagree."""

import random

import tokenizers

from weightsmith.base.jsonfiles import Json

HARD_STRINGS = (
    *("Hello world", " Hello world", "Hello  world ", "", " ", "   ", "\n", "\n\n\n", "\t\tx", "a\r\nb"),
    *("x  1", "a \n b", "end  \n\n  start", "trailing space ", "no\u00a0break", "wide\u3000space"),
    *("1", "12", "123", "1234", "1234567890", "3.14159", "1,000,000", "v2.10.3", "x86_64", "½ ² ٣٤٥٦"),
    *("it's", "IT'S", "we'll've", "I'M they'Re", "'quoted'", "l'été", "don\u2019t"),
    *("Hi!!!", "?!...", "a+=b<<2;", "}\n}\n", "path/to//file\n", "$5^2~|", "<b>&amp;</b>", "\\n\\\\"),
    *("camelCaseHTTPServer", "snake_case_name", "    return x\n", "#include <a.h>"),
    *("naïve café", "cafe\u0301", " Việt", "Straße", "ﬁne", "Привет, мир", "Γειά σου", "שלום", "مرحبا"),
    *("नमस्ते दुनिया", "สวัสดี", "你好，世界。", "こんにちは世界", "안녕하세요", "🙂", "👩\u200d🔬 🇳🇴", "𝔘\ufffd"),
)
VOCABULARY_SAMPLES = 1500
ADDED_SAMPLES = 40

_QUESTION = {"role": "user", "content": "What is 2 + 2?"}
CHATS: tuple[list[Json], ...] = (
    [_QUESTION],
    [{"role": "system", "content": "Answer briefly."}, _QUESTION],
    [
        _QUESTION,
        {"role": "assistant", "content": "It is 4."},
        {"role": "user", "content": "Und 3 × 3?\nDanke."},
    ],
)
_PLACE = {"type": "object", "properties": {"city": {"type": "string", "description": "Its name"}}, "required": ["city"]}
TOOLS: list[Json] = [
    {"type": "function", "function": {"name": "weather", "description": "Gives the weather", "parameters": _PLACE}}
]
THINKING = [
    _QUESTION,
    {"role": "assistant", "content": "It is 4.", "reasoning_content": "Two and two."},
    {"role": "user", "content": "Are you sure?"},
]


def probe_chats(template: str) -> list[Json]:
    """Returns the chats to try. Tools and thoughts need a template that knows them, or runtimes improvise."""
    probes: list[Json] = [{"messages": messages} for messages in CHATS]
    if "tools" in template:
        probes.append({"messages": [_QUESTION], "tools": TOOLS})
    if "think" in template or "reasoning" in template:
        probes.append({"messages": THINKING})
    return probes


def ignores_tools(chats: list[Json]) -> bool:
    """Tells from the probes and their prompts whether a model has a template, and that prints nothing of tools."""
    return bool(chats) and not any(TOOLS[0]["function"]["name"] in each["prompt"] for each in chats if "tools" in each)


def probe_strings(tokenizer: tokenizers.Tokenizer) -> list[str]:
    """Returns the hard strings, added tokens in company, and samples of the vocabulary, which test its merges."""
    added = tokenizer.get_added_tokens_decoder()
    names = [added[index].content for index in sorted(added)]
    names = names[: ADDED_SAMPLES // 2] + names[-ADDED_SAMPLES // 2 :]
    in_company = [text for name in names for text in (name, f"a{name}b", f"a {name} b\n{name}\nc")]
    plain = sorted(set(tokenizer.get_vocab().values()) - added.keys())
    chosen = random.Random(0).sample(plain, min(len(plain), VOCABULARY_SAMPLES))
    alone = [tokenizer.decode([index]) for index in chosen]
    joined = [tokenizer.decode(chosen[start : start + 10]) for start in range(0, len(chosen), 10)]
    return list(dict.fromkeys([*HARD_STRINGS, *in_company, *alone, *joined]))
