"""Seeded properties of the parsers: what others write is read back, and anything else ends in our own error."""

import base64
import copy
import json
import struct
import tracemalloc
from contextlib import suppress

import gguf
import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from support import meta, miniatures, tokenizers
from support.steps import Normalized
from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import parse_json
from weightsmith.host.config.addresses import Links, parse_source
from weightsmith.model.config import read_spec
from weightsmith.model.gguf.file import GgufFile, read_gguf
from weightsmith.model.notes import Notes
from weightsmith.model.safetensors_file import read_safetensors, write_safetensors
from weightsmith.model.tensors import raw
from weightsmith.sources.gguf.settings import read_settings
from weightsmith.sources.gguf.tokenizer import read_gguf_tokenizer
from weightsmith.sources.lora.settings import read_lora_settings
from weightsmith.sources.meta.params import read_params, stated_spec, with_release
from weightsmith.sources.meta.reader import parse_checklist
from weightsmith.sources.options import NormalizeOptions
from weightsmith.sources.source import open_source
from weightsmith.sources.tokenizer.files import read_tokenizer
from weightsmith.sources.tokenizer.ranks import parse_ranks

# Where an example costs tens of milliseconds to make or to read.
FEWER = settings(max_examples=80)
NAMES = st.text(min_size=1, max_size=12).filter(lambda name: name != "__metadata__")
TENSORS = st.dictionaries(
    NAMES, arrays(st.sampled_from(["<f4", "<f2"]), array_shapes(min_dims=1, max_dims=3)), min_size=1, max_size=4
)
SCALARS = st.booleans() | st.integers(-(2**31), 2**31 - 1) | st.floats(width=32, allow_nan=False) | NAMES
ODD_VALUES = st.sampled_from(
    [None, True, 0, -1, 1, 3, 2**31, 10**400, 0.5, 1e-320, 1e308, float("nan"), "", "x", "\ud800", [], [0], ["x"], {}]
) | st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=2))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("parsers")


@st.composite
def mutated_bytes(draw, content, within):
    data = bytearray(content)
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, within))
        patch = draw(st.binary(max_size=3) | st.sampled_from([b"\xff" * 8, b"\0" * 4, b"9" * 20, b"-"]))
        data[start : start + draw(st.sampled_from([len(patch), 0, len(data)]))] = patch
    return bytes(data)


@st.composite
def mutated_json(draw, value):
    node = value = copy.deepcopy(value)
    while True:
        key = draw(st.sampled_from(list(node)[:40] if isinstance(node, dict) else range(len(node))))
        if not (isinstance(node[key], dict | list) and node[key] and draw(st.booleans())):
            break
        node = node[key]
    node[key] = draw(ODD_VALUES)
    if draw(st.integers(0, 9)) == 0:
        del node[key]
    return value


def write_with_package(path, keys, tensors):
    writer = gguf.GGUFWriter(path, "llama")
    for key, value in keys.items():
        writer.add_key_value(f"x.{key}", value, gguf.GGUFValueType.get_type(value))
    for name, values in tensors.items():
        writer.add_tensor(name, values)
    for write in (
        writer.write_header_to_file,
        writer.write_kv_data_to_file,
        writer.write_tensors_to_file,
        writer.close,
    ):
        write()
    return path


def contents(tensors):
    return {name: (values.dtype, values.shape, values.tobytes()) for name, values in tensors.items()}


@FEWER
@given(TENSORS)
def test_safetensors_go_both_ways_with_the_library(folder, tensors):
    safetensors.numpy.save_file(tensors, folder / "theirs")
    read = read_safetensors(folder / "theirs")
    write_safetensors(folder / "ours", read, lambda tensor: [raw(tensor.whole())])
    assert contents(safetensors.numpy.load_file(folder / "ours")) == contents(tensors)


SAFETENSORS = safetensors.numpy.save({"a": np.ones((2, 3), "f4"), "b": np.ones(5, "f2")})
HEADER_END = 8 + int.from_bytes(SAFETENSORS[:8], "little")


def with_header(header):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + SAFETENSORS[HEADER_END:]


@given(mutated_bytes(SAFETENSORS, HEADER_END) | mutated_json(json.loads(SAFETENSORS[8:HEADER_END])).map(with_header))
def test_a_mutated_safetensors_header_is_refused_or_lies_within_the_file(folder, content):
    (folder / "mutated").write_bytes(content)
    with suppress(UserError):
        assert sum(tensor.whole().nbytes for tensor in read_safetensors(folder / "mutated").values()) < len(content)


@FEWER
@given(st.dictionaries(NAMES, SCALARS | st.lists(NAMES, min_size=1) | st.lists(st.integers(0, 9), min_size=1)), TENSORS)
def test_what_the_gguf_package_writes_is_read_back(folder, keys, tensors):
    file = read_gguf(write_with_package(folder / "theirs.gguf", keys, tensors))
    assert file.metadata == {"general.architecture": "llama"} | {f"x.{key}": value for key, value in keys.items()}
    assert contents({name: stored.decoded().whole() for name, stored in file.tensors.items()}) == contents(tensors)


@given(st.data())
def test_a_mutated_gguf_header_is_refused_or_lies_within_the_file(folder, data):
    tensors = {"a": np.ones((2, 32), "f4"), "b": np.ones(32, "f2")}
    path = write_with_package(folder / "mutated.gguf", {"n": 3, "list": ["p", "q"], "ids": [1, 2]}, tensors)
    path.write_bytes(data.draw(mutated_bytes(path.read_bytes(), within=256)))
    with suppress(UserError):
        for stored in read_gguf(path).tensors.values():
            assert stored.decoded().whole().shape == stored.shape


def gguf_start(tensors, keys, rest=b""):
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, keys) + rest


ONE_KEY = struct.pack("<Q", 1) + b"k"


@pytest.mark.parametrize(
    ("read", "start", "phrase"),
    [
        (read_safetensors, struct.pack("<Q", 1 << 29), "past the limit"),
        (read_safetensors, struct.pack("<Q", 100_006) + b'{"a": ' + b"[" * 100_000, "nested deeper"),
        (read_safetensors, with_header({"a": {"shape": [1] * 9}}), "no valid shape"),
        (read_gguf, gguf_start(1 << 40, 0), "tensors, past the limit"),
        (read_gguf, gguf_start(0, 1 << 40), "keys, past the limit"),
        (read_gguf, gguf_start(0, 1, struct.pack("<Q", 1 << 29)), "past the limit"),
        (read_gguf, gguf_start(0, 1, ONE_KEY + struct.pack("<IIQ", 9, 8, 1 << 26)), "array items, past the limit"),
        (read_gguf, gguf_start(0, 1, ONE_KEY + struct.pack("<I", 9) + struct.pack("<IQ", 9, 1) * 9999), "of arrays"),
        (read_gguf, gguf_start(1, 0, ONE_KEY + struct.pack("<I", 1 << 30)), "dimensions, past the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_past_a_limit_the_refusal_takes_little_memory(tmp_path, read, start, phrase):
    with (tmp_path / "huge").open("wb") as handle:
        handle.write(start)
        handle.truncate(1 << 30)
    tracemalloc.start()
    try:
        with pytest.raises(UserError, match=phrase):
            read(tmp_path / "huge")
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


@given(st.binary() | st.integers(65, 3000).map(lambda depth: b'{"a":' * depth + b"1" + b"}" * depth))
def test_json_is_an_object_of_limited_depth_or_refused(content):
    with suppress(UserError):
        assert json.dumps(parse_json(content, "file")).count("{") in range(1, 65)


CONFIGS = [make().config for make in (miniatures.llama32, miniatures.phi3, lambda: miniatures.qwen(3))]


@given(st.sampled_from(CONFIGS).flatmap(mutated_json))
def test_a_mutated_config_is_refused_or_survives_a_round_trip(config):
    try:
        spec = read_spec(config, Notes())
    except UserError:
        return
    assert read_spec(json.loads(json.dumps(spec.config, allow_nan=False)), Notes()) == spec


@given(mutated_json(meta.params(miniatures.llama32())))
def test_mutated_params_are_refused_or_give_a_spec(folder, values):
    (folder / "params.json").write_text(json.dumps(values))
    with suppress(UserError):
        params = read_params(folder / "params.json")
        assert with_release(
            stated_spec(params, 1024, Notes()), params, NormalizeOptions(), Notes(), ranks=True, tied=False
        ).shapes()


@given(mutated_json({"r": 4, "lora_alpha": 8, "use_rslora": True, "rank_pattern": {"q": 2}, "alpha_pattern": {"q": 2}}))
def test_a_mutated_adapter_config_is_refused_or_gives_a_scale(values):
    with suppress(UserError):
        assert read_lora_settings(values).scale("layer.q") >= 0


SIDE_FILE = {
    "eos_token": {"content": "</s>"},
    "pad_token": "<pad>",
    "add_bos_token": True,
    "legacy": False,
    "chat_template": [{"name": "default", "template": "x"}],
    "added_tokens_decoder": {"1000": {"content": "<pad>", "special": True}},
}


@FEWER
@given(mutated_json(SIDE_FILE))
def test_a_mutated_tokenizer_config_is_refused_or_keeps_the_vocabulary(folder, config):
    (folder / "tokenizer.model").write_bytes(tokenizers.sentencepiece_model())
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    with suppress(UserError):
        tokenizer = read_tokenizer(folder, Notes())
        assert json.dumps([tokenizer.special, tokenizer.chat_templates], ensure_ascii=False).encode()
        assert tokenizer.id_of("</s>") == 2


@pytest.fixture(scope="module")
def gguf_sources(folder):
    sources = []
    for name, model in (("llama", miniatures.llama32()), ("phi3", miniatures.phi3())):
        path = Normalized(model.save(folder / name / "source"), folder / name).gguf("bf16")
        sources.append((read_gguf(path), open_source(path.parent, NormalizeOptions(), Notes())))
    return sources


@given(st.data())
def test_mutated_gguf_keys_are_refused_or_give_a_model(gguf_sources, data):
    file, source = data.draw(st.sampled_from(gguf_sources))
    value = data.draw(SCALARS | st.sampled_from([0, 1, 1e-45, 3e38, float("nan"), [], [0], ["x"], [0.5]]))
    metadata = file.metadata | {data.draw(st.sampled_from(list(file.metadata))): value}
    with suppress(UserError):
        assert read_settings(GgufFile(metadata, file.tensors), source).vocab_size == 1024
        assert read_gguf_tokenizer(metadata, source)[0].tokens()


@given(st.lists(st.binary(min_size=2, max_size=9), unique=True), st.sampled_from([b"\n", b"\r\n"]))
def test_ranks_are_read_back(tokens, line_end):
    tokens = [bytes([byte]) for byte in range(256)] + tokens
    vocabulary = parse_ranks(line_end.join(base64.b64encode(t) + b" %d" % n for n, t in enumerate(tokens)), "file")
    letters = list(vocabulary)[:256]
    assert [bytes(map(letters.index, token)) for token in vocabulary] == tokens


@given(mutated_bytes(tokenizers.llama3_ranks(), within=6000))
def test_mutated_ranks_are_refused_or_without_gaps(content):
    with suppress(UserError):
        ranks = list(parse_ranks(content, "file").values())
        assert ranks == list(range(max(256, len(ranks))))


@FEWER
@given(
    st.dictionaries(st.from_regex(r"\w[\w.]*", fullmatch=True), st.binary(min_size=16, max_size=16).map(bytes.hex)),
    st.sampled_from(["  ", " *", "  ./"]),
    st.text(),
)
def test_a_checklist_is_read_back_and_anything_else_is_refused(sums, separator, noise):
    text = "".join(f"{digest.upper()}{separator}{name}\n" for name, digest in sums.items())
    assert parse_checklist(text) == sums
    with suppress(UserError):
        assert parse_checklist(text + noise).keys() == sums.keys()


@given(st.text(), st.text())
def test_a_link_is_refused_or_names_a_plain_file_and_hides_its_query(path, name):
    try:
        links = parse_source(f"https://example.org/{path}?s3cret#sha256={'0' * 64}&name={name}")
    except UserError as refusal:
        assert "s3cret" not in str(refusal)
        return
    assert isinstance(links, Links)
    assert "s3cret" not in f"{links} {links!r}"
    assert not any("/" in file or file.startswith(".") for file in links.files)
