import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as TensorType
from hypothesis import given, strategies
from hypothesis.extra.numpy import arrays

from support import miniatures
from support.ggufs import Editable
from weightsmith.base.errors import UserError
from weightsmith.targets.gguf.encoding import encode


@given(arrays(np.float32, (2, 64), elements=strategies.integers(-(2**20), 2**20).map(lambda n: n / 2**12)))
def test_q8_0_equals_the_gguf_packages(block):
    assert encode(block, TensorType.Q8_0, "t").tobytes() == gguf.quantize(block, TensorType.Q8_0).tobytes()


def test_q8_0_rounds_each_half_and_its_neighbours_as_the_gguf_package_does():
    halves = np.arange(-126.5, 127, dtype=np.float32)
    block = np.full((3 * len(halves), 32), 127, np.float32)
    block[:, 1] = np.concatenate([np.nextafter(halves, np.float32(end)) for end in (-200, 200)] + [halves])
    assert encode(block, TensorType.Q8_0, "t").tobytes() == gguf.quantize(block, TensorType.Q8_0).tobytes()


def test_a_value_that_f16_cannot_hold_is_never_written_as_infinity(normalize):
    model = miniatures.llama32()
    model.weights["model.layers.1.mlp.up_proj.weight"][3, 3] = 70000
    checkpoint = normalize(model)
    with pytest.raises(UserError, match=r"model.layers.1.mlp.up_proj.weight holds 70144.*gguf-bf16"):
        checkpoint.gguf("f16")
    assert checkpoint.gguf("bf16").exists()


def test_rows_that_q8_0_cannot_divide_fall_back_to_f16(normalize):
    types = Editable(normalize(miniatures.llama32(intermediate_size=80)).gguf("q8_0")).tensor_types
    assert (types["blk.0.ffn_down.weight"], types["blk.0.ffn_up.weight"]) == (TensorType.F16, TensorType.Q8_0)


def test_a_padded_vocabulary_is_filled_with_unique_unused_tokens(normalize):
    keys = Editable(normalize(miniatures.llama32(vocab_size=1056)).gguf("f16")).keys
    assert len(set(keys["tokenizer.ggml.tokens"])) == 1056
    assert keys["tokenizer.ggml.token_type"][1023:] == [gguf.TokenType.CONTROL] + [gguf.TokenType.UNUSED] * 32


BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
DIGITS_FIRST = {"type": "Sequence", "pretokenizers": [{"type": "Digits", "individual_digits": True}, BYTE_LEVEL]}


def keys_with(normalize, ignore_merges, **stages):
    model = miniatures.llama32()
    model.files["tokenizer.json"] |= stages
    model.files["tokenizer.json"]["model"]["ignore_merges"] = ignore_merges
    return Editable(normalize(model).gguf("f16")).keys


@pytest.mark.parametrize(
    ("name", "ignore_merges", "stages"),
    [
        ("llama-bpe", True, {}),
        ("llama-bpe", True, {"post_processor": None}),
        ("smaug-bpe", False, {}),
        ("gpt-2", False, {"pre_tokenizer": BYTE_LEVEL}),
        ("smollm", False, {"pre_tokenizer": DIGITS_FIRST}),
    ],
)
def test_the_pre_tokenizer_is_known_by_its_structure(normalize, name, ignore_merges, stages):
    keys = keys_with(normalize, ignore_merges, **stages)
    assert keys["tokenizer.ggml.pre"] == name
    assert keys["tokenizer.ggml.add_bos_token"] == ("post_processor" not in stages)


@pytest.mark.parametrize(
    ("stages", "phrase"),
    [
        ({"pre_tokenizer": {"type": "Whitespace"}}, "Whitespace"),
        ({"pre_tokenizer": BYTE_LEVEL | {"add_prefix_space": True}}, '"add_prefix_space": true'),
        ({"normalizer": {"type": "Lowercase"}}, "Lowercase"),
    ],
)
def test_a_tokenizer_that_llama_cpp_cannot_express_is_an_error(normalize, stages, phrase):
    with pytest.raises(UserError, match=phrase):
        keys_with(normalize, False, **stages)


def test_rope_scaling_that_llama_cpp_cannot_express_is_an_error(normalize):
    checkpoint = normalize(miniatures.llama32(rope_scaling={"type": "dynamic", "factor": 2.0}))
    with pytest.raises(UserError, match="can't express dynamic rope scaling"):
        checkpoint.gguf("f16")
