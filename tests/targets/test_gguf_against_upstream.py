import re
import subprocess

import gguf
import onnxruntime_genai as genai
import pytest

from support import ggufs, miniatures, oracles
from weightsmith.model.gguf.file import read_gguf
from weightsmith.targets.gguf.kinds import NATIVE, NEED_IMATRIX, QUANTIZED

pytestmark = pytest.mark.containers


KINDS = ("f16", "bf16", "q8_0")


@pytest.fixture(scope="module")
def upstream(real_llama3_tokenizer, tmp_path_factory):
    """A folder with a miniature Llama 3.2, and each of its GGUF files alone in a folder."""
    root = tmp_path_factory.mktemp("upstream")
    source = miniatures.llama32(real_llama3_tokenizer, hidden_size=128, head_dim=64).save(root / "llama")
    for kind in KINDS:
        (root / kind).mkdir()
    oracles.upstream_ggufs(*((source, kind, root / kind / "tiny.gguf") for kind in KINDS))
    return root


@pytest.mark.release
def test_a_gguf_alone_becomes_onnx_that_generates(workspace, upstream):
    """onnxruntime-genai#1137."""
    tensors = read_gguf(upstream / "f16/tiny.gguf").tensors
    assert ("rope_freqs.weight" in tensors, "output.weight" in tensors) == (True, False)
    workspace.build(upstream / "f16/tiny.gguf", "onnx-fp32", options={"eval": {"tokens": 64}}).ok()
    assert workspace.record("onnx-fp32")["quality"]["mean_kl"] < 1e-8
    workspace.build_all({kind: upstream / kind / "tiny.gguf" for kind in KINDS}, "onnx-int4").ok()
    for kind in KINDS:
        model = genai.Model(str(workspace.result("onnx-int4", kind)))
        params = genai.GeneratorParams(model)
        params.set_search_options(min_length=20, max_length=20, do_sample=False)
        generator = genai.Generator(model, params)
        generator.append_tokens(genai.Tokenizer(model).encode("Hello world"))
        while not generator.is_done():
            generator.generate_next_token()
        assert (generator.get_sequence(0)[:2].tolist(), len(generator.get_sequence(0))) == ([9906, 1917], 20)


def test_llama_3_2_has_the_tensors_of_the_upstream_converter(workspace, upstream):
    source = upstream / "llama"
    workspace.build(source, *(f"gguf-{kind}" for kind in KINDS)).ok()
    for kind in KINDS:
        assert ggufs.tensor_digests(workspace.gguf(kind)) == ggufs.tensor_digests(upstream / kind / "tiny.gguf")
    ours, theirs = read_gguf(workspace.gguf("f16")).metadata, read_gguf(upstream / "f16/tiny.gguf").metadata
    for key in theirs:
        if key.startswith(("llama.", "tokenizer.")) and key != "tokenizer.ggml.add_sep_token":
            assert ours[key] == theirs[key], key


def test_the_targets_are_the_types_of_llama_quantize(normalize, tmp_path):
    program = oracles.program("llamacpp", "llama-quantize")
    listed = re.findall(r"\d+\s+or\s+(\w+)", subprocess.run([program], capture_output=True, text=True).stdout)
    # The gate decodes with the gguf package, so a type is offered once that can read it.
    undecodable = {"q1_0", "q2_0"}
    assert not any(hasattr(gguf.quants, kind.upper()) for kind in undecodable)
    assert {name.lower() for name in listed} == {*NATIVE, *QUANTIZED, *undecodable}
    # With 8 layers or more, no mixture gives all of one kind of tensor a wider type.
    source = normalize(miniatures.llama32(num_hidden_layers=8)).gguf("bf16")
    warns = {
        kind: "imatrix" in subprocess.run([program, "--dry-run", source, kind], capture_output=True, text=True).stderr
        for kind in QUANTIZED
    }
    assert {kind for kind in QUANTIZED if warns[kind]} == set(NEED_IMATRIX)
