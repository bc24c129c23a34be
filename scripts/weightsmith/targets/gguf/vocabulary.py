"""A model's tokenizer, stop ids and chat templates as GGUF keys."""

import re

import gguf
from gguf import TokenType

from weightsmith.model.checkpoint import AnyModel
from weightsmith.model.gguf.vocabulary import NEVER_STRIPPING, STOP_SPELLINGS, stop_keys
from weightsmith.model.tokenizer import DEFAULT_TEMPLATE, SPACE_MARK, Tokenizer
from weightsmith.targets.gguf.pipeline import inexpressible, recognise

BYTE_TOKEN = re.compile(r"<0x[0-9A-F]{2}>")
CONTROL_SHAPE = re.compile(r"<[|｜].*[|｜]>")


def add_vocabulary(writer: gguf.GGUFWriter, model: AnyModel, rows: int) -> None:
    """Adds a BPE tokenizer, padded to the embedding's `rows`, with its special tokens and chat templates."""
    tokenizer = model.tokenizer
    pipeline = recognise(tokenizer)
    sentencepiece = pipeline.model == "llama"
    tokens, types = _token_table(tokenizer, rows, sentencepiece)
    writer.add_tokenizer_model(pipeline.model)
    writer.add_tokenizer_pre(pipeline.pre)
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    merges = tokenizer.definition["model"]["merges"]
    if sentencepiece:
        writer.add_token_scores(_scores(tokens, merges))
        writer.add_add_space_prefix(pipeline.adds_space)
    else:
        writer.add_token_merges(
            [left.replace(" ", "\u0120") + " " + right.replace(" ", "\u0120") for left, right in merges]
        )
    _add_special_ids(writer, model, tokens)
    if templates := tokenizer.chat_templates:
        named = [{"name": name, "template": text} for name, text in sorted(templates.items())]
        writer.add_chat_template(templates[DEFAULT_TEMPLATE] if templates.keys() == {DEFAULT_TEMPLATE} else named)


def model_name(label: str, tokenizer: Tokenizer) -> str:
    """Returns the label, changed so that llama.cpp reads from it only what is true of the tokenizer.

    A name with `phi3` in it is GGUF's only way to say that special tokens take the spaces after them.
    """
    strips = any(token["rstrip"] for token in tokenizer.added().values())
    # With such a name, llama.cpp can't load a vocabulary that lacks one of these.
    possible = all(tokenizer.id_of(token) is not None for token in (*NEVER_STRIPPING, "</s>"))
    # llama.cpp also changes how it reads `[MASK]` for one name.
    harmless = re.sub(
        r"(?i)(phi)-?(3)|(modern)-(bert)", lambda m: " ".join(filter(None, m.groups())), label.replace("phi3", "phi")
    )
    return harmless + (" with phi3 tokens" if strips and possible else "")


def _token_table(tokenizer: Tokenizer, rows: int, sentencepiece: bool) -> tuple[list[str], list[int]]:
    known, added = tokenizer.tokens(), tokenizer.added()
    taken = set(known.values())
    unknown = tokenizer.definition["model"].get("unk_token")
    tokens, types = [], []
    for index in range(rows):
        token, kind = known.get(index), TokenType.NORMAL
        if token is None:
            token, kind = f"[PAD{index}]", TokenType.UNUSED
            while token in taken:
                token += "_"
        elif sentencepiece and token == unknown:
            kind = TokenType.UNKNOWN
        elif index in added and (added[index]["special"] or CONTROL_SHAPE.fullmatch(token)):
            kind = TokenType.CONTROL
        elif index in added:
            kind = TokenType.USER_DEFINED
            # llama.cpp matches and prints these as they stand.
            token = token.replace(SPACE_MARK, " ") if sentencepiece else token
        elif sentencepiece and BYTE_TOKEN.fullmatch(token):
            kind = TokenType.BYTE
        tokens.append(token)
        types.append(int(kind))
    return tokens, types


def _scores(tokens: list[str], merges: list[list[str]]) -> list[float]:
    """llama.cpp joins the pair whose result scores highest, so a token's score is its first merge."""
    ranks: dict[str, int] = {}
    for left, right in merges:
        ranks.setdefault(left + right, len(ranks))
    return [-float(ranks.get(token, len(ranks))) for token in tokens]


def _add_special_ids(writer: gguf.GGUFWriter, model: AnyModel, tokens: list[str]) -> None:
    tokenizer = model.tokenizer
    before, after = tokenizer.frame()
    # llama.cpp can put only its end-of-text token after a text, and an embedding model has no other use for one.
    eos = after[0] if model.embeds and after else tokenizer.role_id("eos")
    if eos is None:
        raise inexpressible("a tokenizer with no end-of-text token")
    if len(before) > 1 or after not in ([], [eos]):
        raise inexpressible(f"a post-processor that puts the ids {before} before a text and {after} after it")
    # Without a BOS id llama.cpp takes token 11 for one.
    writer.add_bos_token_id(next(id_ for id_ in (*before, tokenizer.role_id("bos"), eos) if id_ is not None))
    writer.add_add_bos_token(bool(before))
    writer.add_add_eos_token(bool(after))
    unspelled = [id_ for id_ in model.stop_ids if id_ != eos and tokens[id_] not in STOP_SPELLINGS]
    # The gate names any ids that are left without a key.
    for key, id_ in zip(stop_keys(tokens), (eos, *unspelled), strict=False):
        writer.add_uint32(key, id_)
    for role, add in (("unk", writer.add_unk_token_id), ("pad", writer.add_pad_token_id)):
        if (role_id := tokenizer.role_id(role)) is not None:
            add(role_id)
