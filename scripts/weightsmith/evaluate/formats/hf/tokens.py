"""Holds the canonical tokenizer against the source's own file, in the library that it was made for."""

import base64
import json
from collections.abc import Callable
from pathlib import Path

import sentencepiece
import tiktoken
import tokenizers
import transformers

from weightsmith.base.jsonfiles import read_json
from weightsmith.evaluate.checks.token_ids import describe, differing
from weightsmith.evaluate.formats.hf.comparison import Case
from weightsmith.model.gguf.pre_tokenizers import LLAMA3_PATTERN
from weightsmith.model.names import TOKENIZER
from weightsmith.model.tokenizer import SPACE_MARK
from weightsmith.records.verdict import CheckFailed
from weightsmith.sources.layout import TEKKEN
from weightsmith.sources.tokenizer.files import tekken_file, tokenizer_model
from weightsmith.sources.tokenizer.ranks import holds_ranks

Encoder = Callable[[str], list[int]]


def check_token_ids(case: Case, folder: Path) -> None:
    """Checks the checkpoint's ids against those of the folder's own tokenizer, in that one's library."""
    ours = {token["content"] for token in case.model.tokenizer.added().values()}
    texts = list(case.expected.token_ids)
    if (folder / TOKENIZER).exists():
        runtime, (encode, theirs) = TOKENIZER, _from_json(folder)
    elif path := tokenizer_model(folder) or tekken_file(folder):
        runtime, plain = _from_tekken(path) if path.name == TEKKEN else _from_model(path)
        before, after = case.model.tokenizer.frame()
        encode, theirs = (lambda text: [*before, *plain(text), *after]), set()
        # Without `legacy`, transformers too departs from SentencePiece on a leading space.
        if runtime == "SentencePiece" and case.model.tokenizer.stage("pre_tokenizer"):
            texts = [text for text in texts if not text.startswith((" ", SPACE_MARK))]
    else:
        runtime, (encode, theirs) = "transformers", _from_class(folder)
    # The notes list the tokens that only one side knows.
    one_sided = ours ^ theirs
    source = {text: encode(text) for text in texts if not any(token in text for token in one_sided)}
    if wrong := differing(source, case.expected.token_ids):
        raise CheckFailed("token ids", describe(wrong[0], source, case.expected.token_ids, "the checkpoint"))
    case.verdict.passed("token ids", f"Equal to those of {runtime} on {len(source)} strings.")


def _from_json(folder: Path) -> tuple[Encoder, set[str]]:
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(read_json(folder / TOKENIZER)))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    added = {token.content for token in tokenizer.get_added_tokens_decoder().values()}
    return (lambda text: tokenizer.encode(text).ids), added


def _from_model(path: Path) -> tuple[str, Encoder]:
    if not holds_ranks(path):
        return "SentencePiece", sentencepiece.SentencePieceProcessor(model_file=str(path)).encode
    lines = (line.split() for line in path.read_bytes().strip().splitlines())
    ranks = {base64.b64decode(token): int(rank) for token, rank in lines}
    return "tiktoken", tiktoken.Encoding(
        "source", pat_str=LLAMA3_PATTERN, mergeable_ranks=ranks, special_tokens={}
    ).encode


def _from_tekken(path: Path) -> tuple[str, Encoder]:
    """As mistral-common runs it."""
    stated = read_json(path)
    config, first = stated["config"], stated["config"]["default_num_special_tokens"]
    entries = stated["vocab"][: config["default_vocab_size"] - first]
    ranks = {base64.b64decode(entry["token_bytes"]): entry["rank"] for entry in entries}
    encoding = tiktoken.Encoding("source", pat_str=config["pattern"], mergeable_ranks=ranks, special_tokens={})
    return "tiktoken", lambda text: [first + rank for rank in encoding.encode(text)]


def _from_class(folder: Path) -> tuple[Encoder, set[str]]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    return tokenizer.encode, set(tokenizer.get_added_vocab())


def check_auto_tokenizer(case: Case) -> None:
    """Checks that `AutoTokenizer` gives the checkpoint's ids. Only warns where it imposes its own class."""
    loaded = transformers.AutoTokenizer.from_pretrained(case.inputs / "checkpoint")
    wanted = case.expected.token_ids
    found = {text: loaded.encode(text) for text in wanted}
    if not (texts := differing(wanted, found)):
        case.verdict.passed("AutoTokenizer", f"It loads the tokenizer unaltered, by {len(wanted)} strings.")
        return
    detail = describe(texts[0], wanted, found, "AutoTokenizer")
    if type(loaded) is transformers.PreTrainedTokenizerFast:
        raise CheckFailed("AutoTokenizer", detail)
    imposed = f"transformers imposes {type(loaded).__name__} on this family, so use PreTrainedTokenizerFast."
    case.verdict.warn("AutoTokenizer", f"{imposed} {detail}")
