"""How the tokenizer and chat templates in somebody's GGUF file differ from the source's."""

from collections.abc import Iterator
from itertools import zip_longest

from weightsmith.base.errors import UserError, listing
from weightsmith.base.jsonfiles import Json
from weightsmith.evaluate.checks.token_ids import describe, differing
from weightsmith.evaluate.formats.gguf.keys import TOKENIZER, differing_keys
from weightsmith.evaluate.formats.gguf.tokens import within_limits
from weightsmith.evaluate.reference.probes import probe_strings
from weightsmith.model.checkpoint import AnyModel
from weightsmith.model.gguf.pre_tokenizers import PRE_TOKENIZERS
from weightsmith.model.gguf.splitting import matching_splitting
from weightsmith.model.gguf.vocabulary import STOP_KEYS, stop_keys, stops_by_spelling
from weightsmith.model.tokenizer import DEFAULT_TEMPLATE, SPACE_MARK, Tokenizer
from weightsmith.sources.gguf.tokenizer import SENTENCEPIECE_ROLES, TEMPLATE_KEY, is_underdescribed, read_gguf_tokenizer
from weightsmith.sources.source import Source

KIND, TOKENS = f"{TOKENIZER}model", f"{TOKENIZER}tokens"
# The kinds of tokenizer that can be rebuilt from a file, and so compared by what they do.
REBUILT_KINDS = ("llama", "gpt2")
# llama.cpp stops at these too, whatever the file says.
RARER_STOP_SPELLINGS = (
    *("</s>", "<eos>", "<turn|>", "<|tool_response>", "<|eot|>", "<EOT>", "[EOT]", "[EOS]", "<end_of_utterance>"),
    *("<｜end▁of▁sentence｜>", "[e~[", "<|ifm|im_end|>"),
)


def tokenizer_differences(stated: Json, wanted: Json, model: AnyModel, source: Source) -> Iterator[str]:
    """Yields how the keys `stated` split texts or stop otherwise. `wanted` has those of the source's conversion."""
    stored, tokens, converted = stated[TOKENS], model.tokenizer.tokens(), dict(enumerate(wanted[TOKENS]))
    found = dict(enumerate(stored))
    wrong = [
        f"{id_} ({token!r})"
        for id_, token in sorted(tokens.items())
        if found.get(id_) not in (token, token.replace(SPACE_MARK, " "), converted.get(id_))
    ]
    if wrong:
        yield f"The tokens {listing(wrong)} are missing or spelled otherwise."
        return
    if stated.get(KIND) in REBUILT_KINDS and model.tokenizer.kind == "BPE":
        yield from _rebuilt_tokenizer(stated, wanted, model.tokenizer, source)
    else:
        yield from _tokenizer_keys(stated, wanted)
    stops = {stated.get(key) for key in stop_keys(stored)} | {*stops_by_spelling(stored)}
    stops |= {id_ for id_, token in found.items() if token in RARER_STOP_SPELLINGS}
    if stated.get(KIND) == "llama" and STOP_KEYS[0] not in stated:
        stops.add(SENTENCEPIECE_ROLES["eos"])
    if not model.embeds and (lost := [id_ for id_ in model.stop_ids[: len(STOP_KEYS)] if id_ not in stops]):
        yield f"llama.cpp will not stop at the source's stop ids {lost}."


def _tokenizer_keys(stated: Json, wanted: Json) -> Iterator[str]:
    """Compares the keys that decide the token ids, for a kind that can't be rebuilt, such as Gemma 4's or BERT's."""
    # Without a key llama.cpp frames a text as the kind usually does, and converters differ in which they state.
    usual = {
        "add_bos_token": stated.get(KIND) in ("bert", "gemma4"),
        "add_eos_token": stated.get(KIND) in ("bert", "t5"),
    }
    stated, wanted = ({TOKENIZER + key: value for key, value in usual.items()} | keys for keys in (stated, wanted))
    compared = ["model", "merges", *usual]
    # Only BPE has a pre-tokenizer. The account of keys compares Unigram's own, where the file has them.
    compared += ["pre"] if f"{TOKENIZER}pre" in wanted else []
    lacking = [TOKENIZER + key for key in ("scores", "precompiled_charsmap") if TOKENIZER + key not in stated]
    yield from differing_keys(stated, wanted, [*(TOKENIZER + key for key in compared), *lacking])


def _rebuilt_tokenizer(stated: Json, wanted: Json, ours: Tokenizer, source: Source) -> Iterator[str]:
    try:
        theirs, _ = read_gguf_tokenizer(stated, source)
    except UserError as error:
        yield str(error)
        return
    if is_underdescribed(stated) and not is_underdescribed(wanted):
        yield "The file lacks its pre-tokenizer or its scores, so llama.cpp splits texts otherwise."
    deciding = [TOKENIZER + key for key in ("model", "pre", "merges", "scores", "add_space_prefix", "token_type")]
    if stated[KIND] == "gpt2":
        pairs = zip_longest(*(each.definition["model"]["merges"] for each in (ours, theirs)))
        if found := next(((n, *pair) for n, pair in enumerate(pairs) if pair[0] != pair[1]), None):
            yield "Merge {0} is {2}, and the source's is {1}.".format(*found)
        pre = stated.get(f"{TOKENIZER}pre")
        if pre != wanted.get(f"{TOKENIZER}pre") and not _splits_alike(ours, theirs):
            yield f"Its pre-tokenizer, {pre}, splits texts otherwise."
    if ours.frame() != theirs.frame():
        yield f"The ids before and after a text are {theirs.frame()}, and the source's are {ours.frame()}."
    elif any(differing_keys(stated, wanted, deciding)):
        yield from _token_ids(ours, theirs, stated.get("general.name", ""))


def _splits_alike(ours: Tokenizer, theirs: Tokenizer) -> bool:
    wanted, found = map(matching_splitting, (ours, theirs))
    return bool(wanted and found and PRE_TOKENIZERS[wanted.name].parts == PRE_TOKENIZERS[found.name].parts)


def _token_ids(ours: Tokenizer, theirs: Tokenizer, name: str) -> Iterator[str]:
    """Compares both as llama.cpp would run them, since GGUF can't say all that a tokenizer.json does."""
    encoders = [within_limits(tokenizer, name)[0] for tokenizer in (ours, theirs)]
    texts = probe_strings(encoders[0])
    wanted, found = ({text: encoder.encode(text).ids for text in texts} for encoder in encoders)
    if texts := differing(wanted, found):
        yield describe(texts[0], wanted, found, "the file")


def template_differences(stated: Json, converted: Json, tokenizer: Tokenizer) -> Iterator[str]:
    """Yields where each template's text first differs. One can act as the source's on every chat but one."""
    # A converter adds some, such as a reranker's prompt.
    ours, theirs = _named_templates(converted) | dict(tokenizer.chat_templates), _named_templates(stated)
    for name in sorted(tokenizer.chat_templates.keys() | theirs.keys()):
        wanted, found = (each.get(name, "").strip() for each in (ours, theirs))
        if wanted != found:
            start = next(index for index, (first, second) in enumerate(zip_longest(wanted, found)) if first != second)
            found, wanted = found[start:][:80], wanted[start:][:80]
            yield f"From character {start} on, the {name} one has {found!r}, and the source's {wanted!r}."


def _named_templates(metadata: Json) -> dict[str, str]:
    return {
        key.removeprefix(TEMPLATE_KEY).removeprefix(".") or DEFAULT_TEMPLATE: text
        for key, text in metadata.items()
        if key == TEMPLATE_KEY or key.startswith(f"{TEMPLATE_KEY}.")
    }
