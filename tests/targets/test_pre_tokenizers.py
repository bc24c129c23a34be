"""Our table of pre-tokenizers against llama.cpp itself."""

import json
import re
from functools import cache

import gguf
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from support import miniatures, oracles
from weightsmith.base.errors import UserError
from weightsmith.engines.llamacpp.layout import LLAMA_CPP
from weightsmith.evaluate.formats.gguf.tokens import within_limits
from weightsmith.evaluate.reference.probes import HARD_STRINGS
from weightsmith.host.images.llamacpp.source import source_folder
from weightsmith.model import tokenizer as own
from weightsmith.model.gguf.file import read_gguf
from weightsmith.model.gguf.pre_tokenizers import PRE_TOKENIZER_ALIASES, PRE_TOKENIZERS, split_on
from weightsmith.model.gguf.splitting import probe_texts
from weightsmith.targets.gguf.pipeline import recognise

NAMES = {name: name for name in PRE_TOKENIZERS} | PRE_TOKENIZER_ALIASES
TEXTS = [*HARD_STRINGS, *probe_texts(ascii_only=False)[::3]]
WORD_PIECE = {"bert-bge", "bert-bge-large", "jina-v2-en"}
# Only the converter writes these. Most are no byte-level BPE.
NOT_OURS = {"domyn-small", "flint", "gemma4", "mmbert", "sarvam-moe", "spark2_5"}
NOT_OURS |= {"granite-embed-multi-97m", "granite-embed-multi-311m"}
DIGITS = {"type": "Digits", "individual_digits": True}


@cache
def unsplit():
    """Trained on whole texts, so that its merges cross every boundary, and a wrong split shows in the ids."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(False, use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.train_from_iterator(
        TEXTS, trainers.BpeTrainer(vocab_size=3000, initial_alphabet=alphabet, show_progress=False)
    )
    return tokenizer.to_str()


def splitting_by(parts, ignore_merges=False):
    definition = json.loads(unsplit())
    definition["model"]["ignore_merges"] = ignore_merges
    parts = [part | {"trim_offsets": True} if part["type"] == "ByteLevel" else part for part in parts]
    return own.Tokenizer(definition | {"pre_tokenizer": {"type": "Sequence", "pretokenizers": parts}})


@pytest.mark.parametrize("name", PRE_TOKENIZERS)
def test_each_is_recognised(name):
    found = recognise(splitting_by(PRE_TOKENIZERS[name].parts, PRE_TOKENIZERS[name].ignore_merges)).pre
    # With this vocabulary, an older name gives the same ids as these.
    assert found == {"glm4": "llama-bpe", "inkling2": "gpt-4o"}.get(name, name)


def test_one_is_recognised_by_what_it_does_and_not_by_its_spelling(normalize):
    """llama.cpp#6690."""
    *splits, last = split_on("[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+")
    model = miniatures.llama32()
    model.files["tokenizer.json"]["model"]["ignore_merges"] = False
    model.files["tokenizer.json"]["pre_tokenizer"] = splitting_by([*splits, DIGITS, last]).definition["pre_tokenizer"]
    checkpoint = normalize(model)
    file = checkpoint.gguf("f16")
    assert read_gguf(file).metadata["tokenizer.ggml.pre"] == "deepseek-coder"
    assert list(map(normalize(file).encode, TEXTS)) == list(map(checkpoint.encode, TEXTS))

    punctuation, gpt2 = {"type": "Punctuation", "behavior": "Contiguous"}, PRE_TOKENIZERS["gpt-2"].parts[0]
    falcon = [punctuation, gpt2, DIGITS | {"individual_digits": False}, split_on("[0-9][0-9][0-9]")[0]]
    tokenizer = splitting_by(falcon)
    with pytest.raises(UserError, match="no tokenizer of llama"):
        recognise(tokenizer)
    bpe = tokenizer.definition["model"]
    bpe["vocab"] = {token: id_ for token, id_ in bpe["vocab"].items() if not re.search("Ġ[0-9]", token)}
    assert recognise(tokenizer).pre == "falcon"
    with pytest.raises(UserError, match="no tokenizer of llama"):
        recognise(splitting_by(split_on(r"\p{L}{1,2}")))


@pytest.mark.containers
def test_every_name_that_llama_cpp_knows_splits_as_our_table_says(tmp_path):
    script = (source_folder() / LLAMA_CPP / "conversion/base.py").read_text()
    assert set(re.findall(r'res = "(.+)"', script)) - NAMES.keys() == WORD_PIECE | NOT_OURS
    bpe = json.loads(unsplit())["model"]
    for name in NAMES:
        writer = gguf.GGUFWriter(tmp_path / f"{name}.gguf", "llama")
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(name)
        writer.add_token_list(sorted(bpe["vocab"], key=bpe["vocab"].get))
        writer.add_token_merges(list(map(" ".join, bpe["merges"])))
        writer.add_add_bos_token(False)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.close()
    found = oracles.ask(
        "llama_cpp_ids", image="llamacpp", files=[tmp_path / f"{name}.gguf" for name in NAMES], texts=TEXTS
    )
    wanted = {}
    for name, known in PRE_TOKENIZERS.items():
        encoder = within_limits(splitting_by(known.parts, known.ignore_merges), "")[0]
        wanted[name] = [encoding.ids for encoding in encoder.encode_batch(TEXTS)]
    wrong = {
        name: texts[:4]
        for (name, entry), ids in zip(NAMES.items(), found, strict=True)
        if (texts := [text for text, ours, theirs in zip(TEXTS, wanted[entry], ids, strict=True) if ours != theirs])
    }
    assert not wrong, json.dumps(wrong)
