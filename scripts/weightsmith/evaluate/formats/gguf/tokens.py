"""Holds llama.cpp's tokenizer, chat prompts and stop ids against the source's, allowing for what llama.cpp lacks."""

import json
import os
import unicodedata
from collections.abc import Callable

import tokenizers

from weightsmith.base.jsonfiles import Json
from weightsmith.evaluate.checks.token_ids import describe, differing
from weightsmith.evaluate.reference.expected import Expected
from weightsmith.evaluate.runtimes.observed import Observed
from weightsmith.model.checkpoint import AnyModel
from weightsmith.model.gguf.pre_tokenizers import PRE_TOKENIZERS
from weightsmith.model.gguf.splitting import matching_splitting
from weightsmith.model.gguf.vocabulary import STOP_KEYS, stop_keys, strips_spaces
from weightsmith.model.native import Model
from weightsmith.model.tokenizer import DEFAULT_TEMPLATE, MARK_SPACES, PREPEND_MARK, SPACE_MARK, Tokenizer
from weightsmith.records.verdict import CheckFailed, Verdict


def check_token_ids(metadata: Json, model: AnyModel, expected: Expected, observed: Observed, verdict: Verdict) -> None:
    """Requires the source's tokens and ids. A difference that llama.cpp's known limits explain is a warning."""
    stored = metadata["tokenizer.ggml.tokens"]
    for id_, token in sorted(model.tokenizer.tokens().items()):
        if (found := stored[id_] if id_ < len(stored) else None) not in (token, token.replace(SPACE_MARK, " ")):
            raise CheckFailed("token ids", f"Token {id_} is {found!r}, and the source has {token!r}.")
    wanted, given = expected.token_ids, observed.token_ids
    if wanted[""] != given[""]:
        detail = f"llama.cpp puts the ids {given['']} around a text, and the source puts {wanted['']}."
        raise CheckFailed("BOS count", detail)
    if not (texts := differing(wanted, given)):
        verdict.passed("token ids", f"Equal on {len(wanted)} strings.")
        return
    limited, limits = within_limits(model.tokenizer, metadata.get("general.name", ""))
    if unexplained := [text for text in texts if limited.encode(text).ids != given[text]]:
        detail = describe(unexplained[0], wanted, given, "llama.cpp")
        raise CheckFailed("token ids", f"{detail} The file's pre-tokenizer is {metadata.get('tokenizer.ggml.pre')}.")
    verdict.warn(
        "token ids",
        f"llama.cpp {' and '.join(limits)}, so {len(texts)} of {len(wanted)} hard strings get other ids. "
        + describe(texts[0], wanted, given, "llama.cpp"),
    )


def check_chat(metadata: Json, model: AnyModel, expected: Expected, observed: Observed, verdict: Verdict) -> None:
    """Requires the source's template. Where llama.cpp renders that very template differently, it warns."""
    template = model.tokenizer.chat_templates.get(DEFAULT_TEMPLATE)
    faults = [] if metadata.get("tokenizer.chat_template") == template else ["chat template"]
    for role in ("bos", "eos"):
        if model.tokenizer.role_id(role) not in (None, metadata.get(f"tokenizer.ggml.{role}_token_id")):
            faults.append(f"{role} token")
    encoder = tokenizers.Tokenizer.from_str(json.dumps(model.tokenizer.definition))
    differences: dict[str, str] = {}
    for probe, prompt in zip(expected.chats, observed.chats, strict=True):
        text = probe["prompt"]
        if difference := _difference(text, encoder.encode(text, add_special_tokens=False).ids, prompt, model):
            differences.setdefault(*difference)
    if faults and (differences or faults[0] == "chat template"):
        check, detail = next(iter(differences.items()), ("chat prompt", ""))
        raise CheckFailed(check, f"The file's {faults[0]} is not the source's. {detail}".strip())
    for check, detail in differences.items():
        verdict.warn(check, f"The file has the source's template, but llama.cpp renders it differently. {detail}")
    if template and not expected.chats:
        verdict.warn("chat prompt", "transformers can't render the source's template, so no prompt was compared.")
    elif expected.chats and not differences:
        verdict.passed("chat prompt", f"The ids and BOS count are equal for {len(expected.chats)} chats.")


def _difference(text: str, ids: list[int], prompt: Json, model: AnyModel) -> tuple[str, str] | None:
    if "error" in prompt:
        return "chat prompt", f"It can't render a chat: {prompt['error'][:200]}."
    if prompt["ids"] == ids:
        return None
    bos = model.tokenizer.role_id("bos")
    if bos is not None and (counts := (prompt["ids"].count(bos), ids.count(bos)))[0] != counts[1]:
        return "BOS count", "A chat has {} BOS tokens in llama.cpp and {} in transformers.".format(*counts)
    if not text.endswith(prompt["text"]):
        # From shortly before the first difference, since tool definitions make a long prompt.
        start = max(len(os.path.commonprefix([text, prompt["text"]])) - 150, 0)
        return "chat prompt", f"It renders {prompt['text'][start:][:300]!r}, and transformers {text[start:][:300]!r}."
    return "chat prompt", describe(text, {text: ids}, {text: prompt["ids"]}, "llama.cpp")


def check_stop_ids(metadata: Json, model: AnyModel, observed: Observed, verdict: Verdict) -> None:
    """Requires llama.cpp to stop at the source's stop ids, and the file to name no ordinary token as one."""
    tokens = model.tokenizer.tokens()
    lost = ", ".join(f"{id_} ({tokens[id_]})" for id_ in model.stop_ids if id_ not in observed.stop_ids)
    keys = stop_keys(metadata["tokenizer.ggml.tokens"])
    keys_in_use = {metadata.get(key) for key in keys} & set(model.stop_ids)
    # Upstream's converters name some special tokens of their own accord.
    plain = tokens.keys() - model.tokenizer.added().keys() - set(model.stop_ids)
    if wrong := [(key, metadata[key]) for key in keys if metadata.get(key) in plain]:
        key, id_ = wrong[0]
        raise CheckFailed("stop ids", f"{key} is {id_} ({tokens[id_]}), so llama.cpp stops where the source does not.")
    if early := [
        id_
        for id_ in observed.stop_ids
        if id_ not in model.stop_ids and any(id_ in chat.get("ids", ()) for chat in observed.chats)
    ]:
        verdict.warn(
            "stop ids",
            f"llama.cpp also stops at {tokens[early[0]]}, since it looks like an end token, and the source does not.",
        )
    if not lost:
        verdict.passed("stop ids", f"llama.cpp stops at {list(model.stop_ids)}.")
    # A vocabulary of upstream's own uses only the usual keys.
    elif len(keys_in_use) >= len(keys if isinstance(model, Model) else STOP_KEYS):
        verdict.warn("stop ids", f"All of GGUF's keys for stop ids are taken, so llama.cpp will not stop at {lost}.")
    else:
        raise CheckFailed("stop ids", f"llama.cpp does not stop at the stop id {lost}.")


def within_limits(tokenizer: Tokenizer, model_name: str) -> tuple[tokenizers.Tokenizer, list[str]]:
    """Returns a BPE tokenizer as llama.cpp would run it, and each limit as the end of a sentence about llama.cpp."""
    limits = []
    normalizers = [part for part in tokenizer.stage("normalizer") if part["type"] != "NFC"]
    if normalizers != tokenizer.stage("normalizer"):
        limits.append("does not normalise to NFC")
    parts: list[Json] = []
    own = tokenizer.stage("pre_tokenizer")
    if not tokenizer.definition["model"]["byte_fallback"] and (splitting := matching_splitting(tokenizer)):
        known = PRE_TOKENIZERS[splitting.name]
        own = Tokenizer({"pre_tokenizer": known.definition(as_in_llama_cpp=True)}).stage("pre_tokenizer")
        if known.simplified:
            limits.append("splits some text by a simpler pattern")
        if not splitting.is_exact:
            limits.append("splits text outside ASCII otherwise")
    for part in own:
        if part["type"] == "Metaspace" and part["prepend_scheme"] != "never":
            limits.append("puts a space before every stretch of text")
            normalizers = [PREPEND_MARK, MARK_SPACES]
        else:
            parts.append(part)
    literal = dict.fromkeys(("lstrip", "single_word", "normalized"), False)
    given = tokenizer.definition["added_tokens"]
    added = [token | literal | {"rstrip": strips_spaces(model_name, token["content"])} for token in given]
    matters = ("lstrip", "rstrip", "single_word", *(["normalized"] if normalizers else []))
    if any(ours[key] != theirs[key] for ours, theirs in zip(added, given, strict=True) for key in matters):
        limits.append("has its own rules for the spaces around added tokens")
    definition = tokenizer.definition | {
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": parts},
        "added_tokens": added,
    }
    return tokenizers.Tokenizer.from_str(json.dumps(definition)), limits


def encoder_within_limits(tokenizer: Tokenizer) -> tuple[Callable[[str], list[int]], str]:
    """Returns a WordPiece or Unigram encoder as llama.cpp would run it, and its one limit."""
    if tokenizer.kind == "WordPiece":
        plain = tokenizers.Tokenizer.from_str(json.dumps(tokenizer.definition))
        limit = "strips more than accents, such as the vowels of Korean and Hindi"
        return (lambda text: plain.encode(_without_marks(text)).ids), limit
    strip = {"type": "Strip", "strip_left": True, "strip_right": True}
    stages = {"normalizer": {"type": "Sequence", "normalizers": [*tokenizer.stage("normalizer"), strip]}}
    stripping = tokenizers.Tokenizer.from_str(json.dumps(tokenizer.definition | stages))
    return (lambda text: stripping.encode(text).ids), "drops the spaces at the end of a text and before special tokens"


def _without_marks(text: str) -> str:
    firsts = (unicodedata.normalize("NFD", letter)[0] for letter in text)
    return "".join(letter for letter in firsts if not unicodedata.category(letter).startswith("M"))
