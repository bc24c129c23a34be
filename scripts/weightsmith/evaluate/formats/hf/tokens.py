"""Holds the canonical tokenizer against the source's own file, in the library that it was made for."""

import base64
import json
from collections.abc import Callable
from pathlib import Path

import sentencepiece
import tiktoken
import tokenizers
import transformers

from weightsmith.evaluate.checks.token_ids import describe, differing
from weightsmith.evaluate.formats.hf.comparison import Case
from weightsmith.evaluate.reference import chat
from weightsmith.evaluate.reference.probes import CHATS
from weightsmith.jsonfiles import read_json
from weightsmith.model.checkpoint import TOKENIZER
from weightsmith.model.gguf.vocabulary import LLAMA3_PATTERN
from weightsmith.model.tokenizer import SPACE_MARK
from weightsmith.records.verdict import CheckFailed
from weightsmith.sources.tokenizer.files import tokenizer_model
from weightsmith.sources.tokenizer.ranks import holds_ranks

Encoder = Callable[[str], list[int]]


def check_token_ids(case: Case, folder: Path) -> None:
    ours = {token["content"] for token in case.model.tokenizer.added().values()}
    texts = list(case.expected.token_ids)
    if (folder / TOKENIZER).exists():
        runtime, (encode, theirs) = TOKENIZER, _from_json(folder)
    elif path := tokenizer_model(folder):
        runtime, plain = _from_model(path)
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


def _from_class(folder: Path) -> tuple[Encoder, set[str]]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    return tokenizer.encode, set(tokenizer.get_added_vocab())


def check_chat_prompts(case: Case, folder: Path) -> None:
    try:
        source = transformers.PreTrainedTokenizerFast.from_pretrained(folder, trust_remote_code=False)
    # It can't read some of what we repair, such as a byte order mark, and says so in many ways.
    except Exception as error:
        print(f"transformers can't load the source's tokenizer, so its prompts are not compared: {error}")
        return
    ours = transformers.PreTrainedTokenizerFast.from_pretrained(case.inputs / "checkpoint")
    # A role that only the model's config names is unknown to the source's tokenizer.
    source.bos_token, source.eos_token = source.bos_token or ours.bos_token, source.eos_token or ours.eos_token
    prompts = [(prompt, messages) for messages in CHATS if (prompt := chat.render(source, messages)) is not None]
    for prompt, messages in prompts:
        if (found := chat.render(ours, messages)) != prompt:
            raise CheckFailed("chat prompt", f"The checkpoint renders {found!r:.300}, and the source {prompt!r:.300}.")
    if prompts:
        case.verdict.passed("chat prompt", f"Equal to the source's for {len(prompts)} chats.")


def check_auto_tokenizer(case: Case) -> None:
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
