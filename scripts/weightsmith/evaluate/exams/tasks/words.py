"""Whether an answer says a text: in whole words and numbers, and a choice's letter only as the answer given."""

import re
import unicodedata

# Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese have no spaces, and Korean joins its particles to a word.
UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff"
# `\w` lacks the vowel signs of India's scripts. A broken model's stray bytes do not end a word either.
LETTER = rf"(?:[^\W_{UNSPACED}]|[\u0300-\u036f\u0900-\u0963\u0966-\u0dff\ufffd\x00-\x08\x0e-\x1b\x7f])"
WORD_START, WORD_END = rf"(?<!{LETTER})(?<!{LETTER}[-_])", rf"(?![-_]?{LETTER}|['’]t\b)"
NUMBER_START, NUMBER_END = r"(?<![-.])(?<!\d[,/:])", r"(?![.,/:]\d)"
NUMBER = re.compile(r"(-?)(\d+|\d{1,3}(?:,\d{3})+)(?:\.(\d+))?")
OPPOSITES = {"yes": "no", "no": "yes", "true": "false", "false": "true"}

EXPECTED_LETTER = re.compile(r"\(?([A-Za-z])[.)]?")
MARKUP = re.compile(r"\\(?:boxed|text|textbf|mathrm)|[*_`$\"“”{}\[\](\\]")
# Not the article, the pronoun or an abbreviation, and not one of several letters that are offered together.
CHOICE = (
    rf"{WORD_START}(?<!['’.])(?P<letter>[A-Za-z]){WORD_END}(?!\.\w|['’]| *(?:,|/|or|and) *[A-Z]\b)"
    r"(?:(?= *(?:[.):,;!。\n–—-]|\Z|is\b|because\b))|(?<=[B-HJ-Z])(?= ))"
)
# These are compiled only when an answer is graded. It takes 50 ms, and every run imports this module.
STATED = rf"(?i:\b(?:answer|correct (?:option|choice))(?: is)?\b|答案是?)[\s:]*(?i:option |choice )?{CHOICE}"
GIVEN = rf"(?:\A|(?i:\b(?:is|be|it['’]s|option|choice|choose|pick|with)):?\s+){CHOICE}"
LAST = rf"(?<!not ){CHOICE}[.)!。]*\Z"
LABEL = rf"{WORD_START}(?<![.'’])([A-Z])(?:[):]|\.(?!\w))"


def folded(text: str) -> str:
    """Returns a text without the differences of letter case and spacing."""
    return " ".join(_plain(text).casefold().split())


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).replace("−", "-")


def says(answer: str, expected: str) -> bool:
    """Disregards letter case and spacing."""
    if letter := EXPECTED_LETTER.fullmatch(expected.strip()):
        return _letter_given(answer) == letter[1].upper()
    answer, expected = folded(answer), folded(expected)
    found = re.search(_whole(expected), answer)
    if found and expected in OPPOSITES:
        # "Yes, no doubt" is not also a no.
        return not re.search(_whole(OPPOSITES[expected]), answer[: found.start()])
    return bool(found)


def _whole(text: str) -> str:
    """The pattern that finds a text where no longer word or number takes it in."""
    before = WORD_START if re.match(rf"-?{LETTER}", text) else ""
    after = WORD_END if re.match(LETTER, text[-1]) else ""
    before += NUMBER_START if text[0].isdigit() else ""
    after += NUMBER_END if text[-1].isdigit() else ""
    return before + _spellings(text) + after


def _spellings(text: str) -> str:
    """A number may have commas between its thousands, and zeros after its point."""
    if not (number := NUMBER.fullmatch(text)):
        return re.escape(text)
    sign, whole, fraction = number[1], number[2].replace(",", ""), (number[3] or "").rstrip("0")
    return sign + re.sub(r"\B(?=(\d{3})+$)", ",?", whole) + (rf"\.{fraction}0*" if fraction else r"(?:\.0+)?")


def _letter_given(answer: str) -> str | None:
    """The last that it calls its answer; else the only one that it opens with, ends with or says it picks."""
    text = MARKUP.sub("", _plain(answer)).strip()
    if stated := re.findall(STATED, text):
        return str(stated[-1]).upper()
    given = {letter.upper() for letter in (*re.findall(GIVEN, text), *filter(str.isupper, re.findall(LAST, text)))}
    # An answer that goes through the choices has picked none.
    return given.pop() if len(given) == 1 and given.issuperset(re.findall(LABEL, text)) else None
