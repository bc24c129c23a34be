"""Small tokenizers with the structure of the real ones, trained on the default evaluation text."""

import base64
import io
import json
from functools import cache
from random import Random

import sentencepiece
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from weightsmith.base.evaluation_text import DEFAULT_TEXT
from weightsmith.base.rows import documents

WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
REST = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
PLAIN_TOKENS = 768

LLAMA3_SPECIAL = [
    f"<|{name}|>"
    for name in (
        *("begin_of_text", "end_of_text", "reserved_special_token_0", "reserved_special_token_1"),
        *("finetune_right_pad_id", "reserved_special_token_2", "start_header_id", "end_header_id"),
        *("eom_id", "eot_id", "python_tag"),
        *(f"reserved_special_token_{number}" for number in range(3, 248)),
    )
]
LLAMA3_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|start_header_id|>{{ m['role'] }}<|end_header_id|>\n\n"
    "{% if loop.first %}{{ strftime_now('%d %b %Y') }}\n{% endif %}{{ m['content'] | trim }}<|eot_id|>{% endfor %}"
    "{% if add_generation_prompt %}<|start_header_id|>assistant<|end_header_id|>\n\n{% endif %}"
)
CHATML_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m['role'] }}\n{{ m['content'] }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def corpus():
    texts = list(documents(DEFAULT_TEXT, "the text", lambda messages: " ".join(m["content"] for m in messages)))
    return [*texts, "1234567890 123 456 12 34 " * 20]


def _trained(digits, **options):
    tokenizer = Tokenizer(models.BPE(**options))
    split = pre_tokenizers.Split(Regex(WORDS + digits + REST), "isolated")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, pre_tokenizers.ByteLevel(False, use_regex=False)])
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=PLAIN_TOKENS, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(corpus(), trainer)
    return tokenizer


def with_llama3_specials(tokenizer):
    tokenizer.add_special_tokens(LLAMA3_SPECIAL)
    bos = LLAMA3_SPECIAL[0]
    framing = processors.TemplateProcessing(f"{bos} $A", special_tokens=[(bos, tokenizer.token_to_id(bos))])
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(trim_offsets=False), framing])
    return tokenizer


@cache
def _llama3():
    return with_llama3_specials(_trained(r"\p{N}{1,3}", ignore_merges=True)).to_str()


@cache
def _qwen():
    tokenizer = _trained(r"\p{N}")
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens(["<think>", "</think>"])
    return tokenizer.to_str()


def llama3():
    return json.loads(_llama3())


def qwen():
    return json.loads(_qwen())


def llama3_ranks():
    """The same tokenizer as Meta ships it."""
    printable = [byte for byte in range(256) if chr(byte).isprintable() and byte != 0x20]
    others = [byte for byte in range(256) if byte not in printable]
    byte_of = {chr(byte): byte for byte in printable} | {chr(256 + n): byte for n, byte in enumerate(others)}
    tokens = sorted(llama3()["model"]["vocab"].items(), key=lambda item: item[1])
    return b"".join(base64.b64encode(bytes(map(byte_of.get, token))) + b" %d\n" % rank for token, rank in tokens)


@cache
def sentencepiece_model():
    """With the trainer settings of Llama 2."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter("\n".join(corpus()).split("\n")),
        model_writer=model,
        model_type="bpe",
        vocab_size=1000,
        byte_fallback=True,
        character_coverage=0.98,
        split_digits=True,
        allow_whitespace_only_pieces=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    return model.getvalue()


PHI3_ADDED = [
    f"<|{name}|>"
    for name in (
        *("endoftext", "assistant", "placeholder1", "placeholder2", "placeholder3", "placeholder4"),
        *("system", "end", "placeholder5", "placeholder6", "user"),
    )
]
PHI3_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<|{{ m['role'] }}|>\n{{ m['content'] }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>\n{% endif %}"
)


def phi3():
    processor = sentencepiece.SentencePieceProcessor(model_proto=sentencepiece_model())
    pieces = {processor.id_to_piece(id_): id_ for id_ in range(len(processor))}
    halves = ((piece[:cut], piece[cut:]) for piece in list(pieces)[259:] for cut in range(len(piece) - 1, 0, -1))
    merges = [pair for pair in halves if pair[0] in pieces and pair[1] in pieces]
    tokenizer = Tokenizer(models.BPE(pieces, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    joining = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(joining)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>", *PHI3_ADDED])
    definition = json.loads(tokenizer.to_str())
    for token in definition["added_tokens"]:
        token["rstrip"] = token["content"] not in ("<unk>", "<s>", "<|endoftext|>")
    return definition


GEMMA_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}<start_of_turn>{{ m['role'] }}\n{{ m['content'] }}<end_of_turn>\n"
    "{% endfor %}{% if add_generation_prompt %}<start_of_turn>model\n{% endif %}"
)


def gemma():
    """SentencePiece's pieces with no space put first, and a split that has nothing left to split."""
    tokenizer = Tokenizer.from_str(json.dumps(phi3() | {"added_tokens": []}))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>", "<start_of_turn>", "<end_of_turn>"])
    return json.loads(tokenizer.to_str())


def seeded_strings(count):
    """Words of the corpus, run together with digits, spaces and letters of many scripts."""
    random = Random(0)
    words = " ".join(corpus()).split()
    glue = ["", " ", " ", "  ", "     ", "\n", "\r\n", "\t", "'s", "'LL", "007", "31415", "!?", "é", "e\u0301", "🙂"]
    scripts = [(0x20, 0x7F), (0xA0, 0x250), (0x370, 0x530), (0x600, 0x700), (0x900, 0x980), (0x4E00, 0x9FA0)]

    def part():
        letter = chr(random.randrange(*random.choice(scripts)))
        return random.choice([random.choice(words), random.choice(glue), letter])

    return ["".join(part() for _ in range(random.randint(1, 16))) for _ in range(count)]
