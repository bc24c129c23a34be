"""How llama.cpp splits a text before BPE: by the names in a GGUF file, and in the terms of tokenizer.json."""

from dataclasses import dataclass

from weightsmith.base.jsonfiles import Json

_CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_WORD_START = r"[^\r\n\p{L}\p{N}]?"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SYMBOLS = r" ?[^\s\p{L}\p{N}]+"
_DIGIT, _THREE_DIGITS, _DIGITS = r"\p{N}", r"\p{N}{1,3}", r"\p{N}+"
_THOUSANDS = (_DIGITS, r"\p{N}{1,3}(?=(?:\p{N}{3})*$)")
_GPT_2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_BLOOM = r" ?[^(\s|.,!?…。，、।۔،)]+"
_DEEPSEEK_V3 = r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|" + _SPACES
_HAN_AND_KANA = "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+"
_DEEPSEEK_SCRIPTS = "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"
_SCRIPTS_BUT_SPACES = rf"(?:(?!\s){_DEEPSEEK_SCRIPTS[:-1]})+"
_DEEPSEEK_LETTERS = (
    "A-Za-z\xb5\xc0-\xd6\xd8-\xf6\xf8-\u01ba\u01bc-\u01bf\u01c4-\u0293\u0295-\u02af\u0370-\u0373\u0376\u0377"
    "\u037b-\u037d\u037f\u0386\u0388-\u038a\u038c\u038e-\u03a1\u03a3-\u03f5\u03f7-\u0481\u048a-\u052f\u0531-"
    "\u0556\u10a0-\u10c5\u13a0-\u13f5\u13f8-\u13fd\u1c90-\u1cba\u1cbd-\u1cbf\u1d00-\u1d2b\u1d6b-\u1d77\u1d79-"
    "\u1d9a\u1e00-\u1f15\u1f18-\u1f1d\u1f20-\u1f45\u1f48-\u1f4d\u1f50-\u1f57\u1f59\u1f5b\u1f5d\u1f5f-\u1f7d\u1f80"
    "-\u1fb4\u1fb6-\u1fbc\u1fbe\u1fc2-\u1fc4\u1fc6-\u1fcc\u1fd0-\u1fd3\u1fd6-\u1fdb\u1fe0-\u1fec\u1ff2-\u1ff4"
    "\u1ff6-\u1ffc\u2102\u2107\u210a-\u2113\u2115\u2119-\u211d\u2124\u2126\u2128\u212a-\u212d\u212f-\u2134\u2139"
    "\u213c-\u213f\u2145-\u2149\u214e\u2183\u2184\u2c00-\u2c7b\u2c7e-\u2ce4\u2ceb-\u2cee\u2cf2\u2cf3\ua640-\ua66d"
    "\ua680-\ua69b\ua722-\ua76f\ua771-\ua787\ua78b-\ua78e\uab70-\uabbf\ufb00-\ufb06\ufb13-\ufb17\uff21-\uff3a"
    "\uff41-\uff5a\U00010400-\U0001044f\U000104b0-\U000104d3\U000104d8-\U000104fb\U00010c80-\U00010cb2\U00010cc0-"
    "\U00010cf2\U000118a0-\U000118df\U0001e900-\U0001e943"
)
_YOUTU_SCRIPTS = (
    "[\uac00-\ud7a3\u3131-\u318e]+|[！…“”‘’—：；，\u3001-\u303f\ufe30-\ufe4f]+|[\u3105-\u312f]+|" + _HAN_AND_KANA
)
_AFMOE_SCRIPTS = (
    "[\u4e00-\u9fff\u3400-\u4dbf\uf900-\ufaff\u3040-\u30ff\uff65-\uff9f\u2f00-\u2fdf\u0e40-\u0eff\u1780-\u17ff"
    "\u1000-\u109f\uaa60-\uaa7f\ua9e0-\ua9ff\uac00-\ud7af\u1100-\u11ff]+"
)
_JAIS_SPACES = "|".join((r"\s*[\r\n]+", *(rf"\s{{{1 << n}}}(?!\S)" for n in range(9, 1, -1)), r"\s{1,2}(?!\S)|\s"))


def _plain(digits: str, word: str = r"\p{L}+", symbols: str = _SYMBOLS + r"[\r\n]*", spaces: str = _SPACES) -> str:
    return "|".join((_CONTRACTIONS, _WORD_START + word, digits, symbols, spaces))


def _cased(ending: str, digits: str, upper: str = _UPPER, lower: str = _LOWER, breaks: str = r"[\r\n/]*") -> str:
    words = (f"{_WORD_START}{upper}*{lower}+{ending}", f"{_WORD_START}{upper}+{lower}*{ending}")
    return "|".join((*words, digits, _SYMBOLS + breaks, _SPACES))


LLAMA3_PATTERN = _plain(_THREE_DIGITS)
_ENDING, _ONE_BREAK = f"{_CONTRACTIONS}?", r"\s*[\r\n]|\s+(?!\S)|\s+"
_BUT_HAN = r"&&[^\p{Han}]]"
_KIMI = r"\p{Han}+|" + _cased(_ENDING, _THREE_DIGITS, f"[{_UPPER}{_BUT_HAN}", f"[{_LOWER}{_BUT_HAN}", r"[\r\n]*")
# Where llama.cpp looks at case, it knows that of ASCII letters alone.
_ASCII_CASES = (r"(?:(?=[\p{L}\p{M}])[^a-z])", r"(?:(?=[\p{L}\p{M}])[^A-Z])")
_NO_CASES = (r"[\p{L}\p{M}]",) * 2
_LETTER_BUT_HAN = rf"[\p{{L}}{_BUT_HAN}"
_CASELESS_KIMI = r"\p{Han}+|" + _cased(_ENDING, _THREE_DIGITS, _LETTER_BUT_HAN, _LETTER_BUT_HAN, r"[\r\n]*")
_THOUSANDS_WITH_TEXT_BEFORE = r"\P{N}*\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))"
_ASCII_THOUSANDS = (_DIGITS, r"[0-9]{3}(?=(?:[0-9]{3})*(?![0-9]))[^0-9]*")


def _deepseek_coder(scripts: str) -> list[Json]:
    return split_on("[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", scripts, _DIGIT)


def _deepseek_llm(scripts: str, first_mark: str) -> list[Json]:
    marks = rf"\s?[!-/:-~！-／：-～‘-‟{first_mark}-。]+"
    return split_on("[\r\n]", rf"\s?[{_DEEPSEEK_LETTERS}]+", marks, r"\s+$", scripts, _DIGITS)


def _byte_level(use_regex: bool) -> Json:
    return {"type": "ByteLevel", "add_prefix_space": False, "use_regex": use_regex}


def split_on(*patterns: str) -> list[Json]:
    """Returns the parts of a tokenizer.json that split by these patterns and then map bytes."""
    splits = [
        {"type": "Split", "pattern": {"Regex": each}, "behavior": "Isolated", "invert": False} for each in patterns
    ]
    return [*splits, _byte_level(use_regex=False)]


@dataclass(frozen=True)
class PreTokenizer:
    parts: list[Json]
    ignore_merges: bool = False
    """A piece that is in the vocabulary is one token. GGUF has no key for this: the name carries it."""
    adds_bos: bool = False
    """What llama.cpp assumes where the file does not say."""
    aliases: str = ""
    """The other names under which llama.cpp splits in the same way."""
    simplified: list[Json] | None = None
    """What llama.cpp does in place of `parts`, if they differ."""

    def definition(self, *, as_in_llama_cpp: bool = False) -> Json:
        """Returns it in tokenizer.json's form: as published, or with llama.cpp's simpler patterns."""
        chosen = self.simplified if as_in_llama_cpp and self.simplified else self.parts
        parts = [part | {"trim_offsets": True} if part["type"] == "ByteLevel" else part for part in chosen]
        return parts[0] if len(parts) == 1 else {"type": "Sequence", "pretokenizers": parts}


PRE_TOKENIZERS = {
    "llama-bpe": PreTokenizer(
        split_on(LLAMA3_PATTERN),
        ignore_merges=True,
        adds_bos=True,
        aliases="llama3 llama-v3 falcon3 falcon-h1 midm-2.0 lfm2 jina-v5-nano",
    ),
    "smaug-bpe": PreTokenizer(split_on(LLAMA3_PATTERN), aliases="dbrx chatglm-bpe"),
    "glm4": PreTokenizer(split_on(LLAMA3_PATTERN), ignore_merges=True, aliases="glm5"),
    "qwen2": PreTokenizer(
        split_on(_plain(_DIGIT)),
        aliases="deepseek-r1-qwen kormo f2llmv2 megrez stablelm2 hunyuan solar-open grok-2 bailingmoe bailingmoe2 "
        "llada-moe domyn-edge",
    ),
    "tekken": PreTokenizer(
        split_on(_cased("", _DIGIT)),
        ignore_merges=True,
        adds_bos=True,
        aliases="pixtral",
        simplified=split_on(_cased("", _DIGIT, *_ASCII_CASES)),
    ),
    "gpt-4o": PreTokenizer(
        split_on(_cased(_ENDING, _THREE_DIGITS)),
        aliases="llama4 kanana2 minimax-m2 talkie",
        simplified=split_on(_cased(_ENDING, _THREE_DIGITS, *_ASCII_CASES)),
    ),
    "smollm": PreTokenizer(
        [{"type": "Digits", "individual_digits": True}, _byte_level(use_regex=True)],
        aliases="starcoder refact command-r codeshell exaone minerva-7b mellum2",
    ),
    "gpt-2": PreTokenizer(
        [_byte_level(use_regex=True)],
        aliases="phi-2 jina-es jina-de gigachat jina-v2-es jina-v2-de a.x-4.0 mellum modern-bert jina-v1-en "
        "jina-v2-code roberta-bpe exaone4 mpt olmo jais trillion granite-docling",
    ),
    "qwen35": PreTokenizer(split_on(_plain(_DIGIT, r"[\p{L}\p{M}]+", r" ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*"))),
    "deepseek-coder": PreTokenizer(_deepseek_coder(_DEEPSEEK_SCRIPTS), simplified=_deepseek_coder(_SCRIPTS_BUT_SPACES)),
    "deepseek-llm": PreTokenizer(
        _deepseek_llm(_DEEPSEEK_SCRIPTS, "\u3000"), simplified=_deepseek_llm(_SCRIPTS_BUT_SPACES, "\u3001")
    ),
    "deepseek-v3": PreTokenizer(
        split_on(_THREE_DIGITS, _HAN_AND_KANA, _DEEPSEEK_V3), aliases="hunyuan-dense joyai-llm hy_v4"
    ),
    "falcon": PreTokenizer(split_on(r"[\p{P}$+<=>^~|`]+", _GPT_2, "[0-9]{3}")),
    "bloom": PreTokenizer(split_on(_BLOOM), aliases="poro-chat gpt3-finnish"),
    "viking": PreTokenizer(split_on(_BLOOM, _DIGIT)),
    "chameleon": PreTokenizer(
        split_on("<sentinel:[0-9]+>", "IMGIMG[A-I]{1,4}Z", "[\t\n]| {4}| {2}", _DIGIT, r"[\p{P}!-/:-@\[-`{-~]", _GPT_2),
        adds_bos=True,
    ),
    "superbpe": PreTokenizer(split_on(*_THOUSANDS), simplified=split_on(*_ASCII_THOUSANDS)),
    "seed-coder": PreTokenizer(split_on(_plain(_DIGIT, symbols=_SYMBOLS))),
    "exaone-moe": PreTokenizer(
        split_on(_plain(_DIGIT, r"(?:\p{L}\p{M}*(?: \p{L}\p{M}*)*)+", _SYMBOLS + r"[\r\n/]?", _ONE_BREAK))
    ),
    "jais-2": PreTokenizer(split_on(_plain(_THREE_DIGITS, spaces=_JAIS_SPACES))),
    "kimi-k2": PreTokenizer(split_on(_KIMI), simplified=split_on(_CASELESS_KIMI)),
    "youtu": PreTokenizer(
        split_on(_YOUTU_SCRIPTS, _cased(_ENDING, _DIGIT)),
        ignore_merges=True,
        simplified=split_on(_YOUTU_SCRIPTS, _cased(_ENDING, _DIGIT, *_NO_CASES)),
    ),
    "tiny_aya": PreTokenizer(
        split_on(r"\d{1,3}(?=(?:\d{3})*\b)", _cased(_ENDING, _THREE_DIGITS)),
        aliases="cohere2moe",
        simplified=split_on(_THOUSANDS_WITH_TEXT_BEFORE, _cased(_ENDING, _THREE_DIGITS, *_NO_CASES)),
    ),
    "afmoe": PreTokenizer(
        split_on(*_THOUSANDS, _AFMOE_SCRIPTS, _DEEPSEEK_V3),
        simplified=split_on(_THOUSANDS_WITH_TEXT_BEFORE, _AFMOE_SCRIPTS, _DEEPSEEK_V3),
    ),
    "inkling2": PreTokenizer(
        split_on(_cased(_ENDING, _THREE_DIGITS)),
        ignore_merges=True,
        simplified=split_on(_cased(_ENDING, _THREE_DIGITS, *_ASCII_CASES)),
    ),
    "minicpm5": PreTokenizer(split_on(_THREE_DIGITS, _plain(_DIGITS)), ignore_merges=True),
    "laguna": PreTokenizer(split_on(r"[^\n]+|\n+", _plain(_DIGIT))),
    "ufakzeka": PreTokenizer(split_on(_plain(_DIGIT).removeprefix(f"{_CONTRACTIONS}|"))),
    "k2-horizon": PreTokenizer(split_on(_plain(_THREE_DIGITS, "[\\p{L}\\p{M}\u200c\u200d]+"))),
}
# Many installed runtimes can't load these, so they are chosen only where no other fits.
RECENT = ("inkling2", "minicpm5", "laguna", "ufakzeka", "k2-horizon")
PRE_TOKENIZER_ALIASES = {alias: name for name, each in PRE_TOKENIZERS.items() for alias in each.aliases.split()}
