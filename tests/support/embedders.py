"""Miniature embedding models, laid out as sentence-transformers saves them."""

import io
import json
import re
from collections import Counter

import sentencepiece
from sentencepiece import sentencepiece_model_pb2
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from support import oracles, tokenizers

SIZES = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
POOLING_FLAGS = {"mean": "mean_tokens", "cls": "cls_token", "last": "lasttoken"}


def wordpiece(lowercase):
    """Every letter, and the commonest words and endings. The library's trainer gives another result each time."""
    special, text = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"], " ".join(tokenizers.corpus())
    text = text.lower() if lowercase else text
    words = [word for word, _ in Counter(re.findall(r"\w+", text)).most_common(300)]
    letters = sorted(set("".join(text.split())))
    pieces = dict.fromkeys([*special, *letters, *words, *(f"##{each[-3:]}" for each in (*letters, *words))])
    tokenizer = Tokenizer(models.WordPiece({piece: id_ for id_, piece in enumerate(pieces)}, unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=lowercase)
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.BertPreTokenizer(), decoders.WordPiece()
    tokenizer.add_special_tokens(special)
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    roles = {f"{token[1:-1].lower()}_token": token for token in special}
    return tokenizer, roles | {"tokenizer_class": "BertTokenizer", "do_lower_case": lowercase}


def unigram():
    """As XLM-RoBERTa's: trained by SentencePiece, with its table of normal forms."""
    trained, lines = io.BytesIO(), "\n".join(tokenizers.corpus()).split("\n")
    ids = {"bos_id": 0, "pad_id": 1, "eos_id": 2, "unk_id": 3}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_writer=trained, vocab_size=800, minloglevel=2, num_threads=1, **ids
    )
    proto = sentencepiece_model_pb2.ModelProto.FromString(trained.getvalue())
    pieces = [(piece.piece, piece.score) for piece in proto.pieces] + [("<mask>", 0.0)]
    tokenizer = Tokenizer(models.Unigram(pieces, 3))
    forms = normalizers.Precompiled(proto.normalizer_spec.precompiled_charsmap)
    tokenizer.normalizer = normalizers.Sequence([forms, normalizers.Replace(Regex(" {2,}"), " ")])
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    roles = {
        "bos_token": "<s>",
        "pad_token": "<pad>",
        "eos_token": "</s>",
        "unk_token": "<unk>",
        "mask_token": "<mask>",
    }
    tokenizer.add_special_tokens(list(roles.values()))
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 2)])
    return tokenizer, roles | {"tokenizer_class": "XLMRobertaTokenizer"}


def qwen():
    tokenizer = Tokenizer.from_str(json.dumps(tokenizers.qwen()))
    tokenizer.post_processor = processors.TemplateProcessing(
        "$A <|endoftext|>", special_tokens=[("<|endoftext|>", 768)]
    )
    return tokenizer, {"tokenizer_class": "Qwen2Tokenizer", "eos_token": "<|im_end|>", "pad_token": "<|endoftext|>"}


BERT = SIZES | {"architectures": ["BertModel"], "model_type": "bert", "max_position_embeddings": 128}
XLM = SIZES | {"architectures": ["XLMRobertaModel"], "model_type": "xlm-roberta", "max_position_embeddings": 130}
QWEN = SIZES | {"architectures": ["Qwen3Model"], "model_type": "qwen3", "num_key_value_heads": 1, "head_dim": 32}
DECODER = SIZES | {
    "num_key_value_heads": 1,
    "head_dim": 32,
    "max_position_embeddings": 512,
    "pad_token_id": 768,
    "eos_token_id": 770,
    "bos_token_id": None,
}
BARE = {"llama": "LlamaModel", "qwen2": "Qwen2Model", "mistral": "MistralModel", "olmo2": "Olmo2Model"}
BARE |= {"gemma3_text": "Gemma3TextModel"}
DECODER |= {"query_pre_attn_scalar": 32}
LFM2 = {"conv_L_cache": 3, "block_ff_dim": 128, "block_auto_adjust_ff_dim": False, "norm_eps": 1e-5}
MODELS = {
    "uncased": (BERT, lambda: wordpiece(True), "mean"),
    "cased": (BERT, lambda: wordpiece(False), "cls"),
    "unigram": (XLM | {"type_vocab_size": 1, "layer_norm_eps": 1e-5}, unigram, "mean"),
    "decoder": (QWEN, qwen, "last"),
    **{kind: (DECODER | {"architectures": [name], "model_type": kind}, qwen, "last") for kind, name in BARE.items()},
    "lfm2": (
        DECODER | {"architectures": ["Lfm2Model"], "model_type": "lfm2", "full_attn_idxs": [1]} | LFM2,
        qwen,
        "last",
    ),
    "bidirectional": (
        DECODER | {"architectures": ["LlamaModel"], "model_type": "llama", "is_causal": False},
        qwen,
        "mean",
    ),
}


def sentence_transformers_files(pooling, *modules):
    names = ("Transformer", "Pooling", *modules)
    listed = [
        {"idx": n, "name": str(n), "path": f"{n}_{name}" if n else "", "type": f"sentence_transformers.models.{name}"}
        for n, name in enumerate(names)
    ]
    flags = {f"pooling_mode_{flag}": name == pooling for name, flag in POOLING_FLAGS.items()}
    stated = {"word_embedding_dimension": SIZES["hidden_size"], "pooling_mode_max_tokens": pooling == "max"}
    return {"modules.json": listed, "1_Pooling/config.json": stated | flags}


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    return folder


def save_embedders(root):
    folders, made = {name: root / name / "source" for name in MODELS}, {name: MODELS[name][1]() for name in MODELS}
    configs = {str(folders[name]): MODELS[name][0] | {"vocab_size": made[name][0].get_vocab_size()} for name in MODELS}
    oracles.ask("foreign_models", configs=configs)
    for name, (tokenizer, config) in made.items():
        files = {"tokenizer.json": json.loads(tokenizer.to_str()), "tokenizer_config.json": config}
        write_files(folders[name], files | sentence_transformers_files(MODELS[name][2], "Normalize"))
    return folders
