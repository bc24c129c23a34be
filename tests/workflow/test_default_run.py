"""The real SmolLM2, from the Hub."""

import hashlib
import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import onnxruntime_genai as genai
import pytest
from safetensors.numpy import load_file

from conda_forge import running_ollama
from support import ggufs, oracles
from support.workspace import PROGRAMS, SHORT_EVAL, SMOLLM2, Workspace, commit_all, digests
from weightsmith.evaluate.reference.probes import CHATS
from weightsmith.host.locations import WORKFLOW
from weightsmith.model.gguf.header import read_header
from weightsmith.release.results.record import read_record

pytestmark = pytest.mark.containers

DEFAULT_STEPS = (
    *("source", "normalize", "reference", "short-reference", "judge", "gguf-lossless convert", "gguf map", "gguf run"),
    *("gguf-q4_k_m quantize", "gguf-q8_0 convert", "onnx-int4 convert", "onnx-int4 run"),
    *(
        f"{target} {step}"
        for target in ("gguf-q4_k_m", "gguf-q8_0", "onnx-int4")
        for step in ("judge", "speed", "samples")
    ),
    *(f"{target} {step}" for target in ("trtllm-fp16", "mlc-q4f16_1") for step in ("convert", "judge")),
    *(f"{target} measure" for target in ("gguf-q4_k_m", "gguf-q8_0", "onnx-int4", "trtllm-fp16", "mlc-q4f16_1")),
)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    workspace = Workspace.create(tmp_path_factory.mktemp("default")).with_sif_files().with_own_code()
    workspace = workspace.with_common_store()
    # The gate's whole text would take minutes. A miniature goes through all of it in test_install.py.
    with (workspace.project / "config/config.yaml").open("a") as config:
        config.write(f"    options: {json.dumps(SHORT_EVAL)}\n")
    commit_all(workspace.project)
    clone = replace(workspace, folder=workspace.project)
    return clone, clone.run(PROGRAMS / "snakemake", "--cores", "1").ok()


def test_the_default_run_passes_the_gate_and_leaves_the_clone_clean(clone):
    workspace, run = clone
    # Another test may have put some into the common store.
    steps = re.findall(r"^smollm2 (.+): (?:ran in|cached)", run.output, re.MULTILINE)
    assert sorted(steps) == sorted(DEFAULT_STEPS)
    assert len(run.output.splitlines()) < 95
    figures = {}
    for kind in ("q8_0", "q4_k_m"):
        record = workspace.record(f"gguf-{kind}", name="smollm2")
        assert (record["passed"], record["level"]) == (True, "ran")
        assert ["fell back" in warning for warning in record["warnings"]] == ([True] if kind == "q4_k_m" else [])
        assert record["quality"]["size_bytes"] == workspace.gguf(kind, "smollm2").stat().st_size
        figures[kind] = record["quality"]["mean_kl"]
    assert 1e-4 < figures["q8_0"] < 5e-3 < figures["q4_k_m"] < 0.1
    for target, level in (("onnx-int4", "ran"), ("trtllm-fp16", "decoded"), ("mlc-q4f16_1", "decoded")):
        record = workspace.record(target, name="smollm2")
        assert (record["passed"], record["level"]) == (True, level)
    assert workspace.run("git", "status", "--porcelain").ok().output == ""
    commit = workspace.run("git", "rev-parse", "HEAD").ok().output.strip()
    assert read_record(workspace.result("onnx-int4", "smollm2")).commit == commit
    assert "Nothing to be done" in workspace.run(PROGRAMS / "snakemake", "--cores", "all").ok().output


def test_its_artifacts_have_the_bytes_that_release_0_1_0_gave(clone):
    """But for the GGUF files, which now name their origin."""
    released = json.loads((Path(__file__).parents[1] / "releases/smollm2-0.1.0.json").read_text())
    del released["gguf-q8_0"]
    assert len(released) == 3
    for target, files in released.items():
        assert digests(clone[0].result(target, "smollm2")).items() >= files.items()


def test_the_jetson_profile_defers_the_engine_on_another_machine_and_leaves_the_clone_clean(clone):
    workspace = clone[0].with_environment(WEIGHTSMITH_SYSTEM_ROOT="/nonexistent")
    run = workspace.run(PROGRAMS / "snakemake", "--profile", "jetson").ok()
    assert "results/smollm2/engine-fp16  deferred" in run.output
    assert "negligible" in run.output.partition("engine-fp16  deferred")[2].splitlines()[0]
    assert (workspace.folder / "handoff/smollm2/trtllm-fp16/artifact/rank0.safetensors").exists()
    assert not workspace.result("engine-fp16", "smollm2").exists()
    assert workspace.run("git", "status", "--porcelain").ok().output == ""
    assert "It is deferred" in workspace.run(PROGRAMS / "snakemake", "--profile", "jetson").ok().output


@pytest.mark.release
def test_each_result_and_the_example_are_reproduced_from_their_records_alone(clone, tmp_path):
    stranger = Workspace.create(tmp_path)
    records = [WORKFLOW / "config/examples/smollm2-q8_0.provenance.json"]
    for folder in (clone[0].folder / "results/smollm2").iterdir():
        records.append(shutil.copy(folder / "provenance.json", tmp_path / f"{folder.name}.json"))
    run = stranger.weightsmith("reproduce", *records).ok()
    assert run.output.count("\nverdict: identical\n") == 6
    assert " ran, 0 cached" in run.output and "its own release" not in run.output


@pytest.fixture(scope="module")
def f16(clone):
    workspace = clone[0].elsewhere("f16")
    workspace.build(SMOLLM2, "gguf-f16", "hf", options={"eval": SHORT_EVAL["eval"] | {"activations": "float32"}}).ok()
    return workspace


@pytest.mark.release
def test_f16_in_llama_cpp_is_the_model_and_names_its_origin(f16):
    assert f16.record("gguf-f16")["quality"]["mean_kl"] < 1e-6
    keys = read_header(f16.gguf("f16"))[0]
    assert (keys["general.name"], keys["general.license"]) == ("SmolLM2-135M-Instruct", "apache-2.0")
    assert keys["general.base_model.0.repo_url"] == "https://huggingface.co/HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.release
def test_ollama_gets_the_prompt_and_the_answer_of_the_source(f16, tmp_path):
    sample = f16.record("gguf-f16")["answers"][0]
    chats = [[{"role": "user", "content": sample["prompt"]}], *CHATS]
    wanted = oracles.ask("chat_prompts", folder=f16.result("hf"), chats=chats)
    assert "named SmolLM" in wanted[0]["text"]
    greedy = {"temperature": 0, "num_predict": 24, "num_thread": 1, "num_ctx": 256}
    with running_ollama(tmp_path) as ollama:
        ollama.create("smollm2", f16.result("gguf-f16"))
        answer = ollama.ask("generate", model="smollm2", prompt=sample["prompt"], options=greedy)
        assert answer["context"][: answer["prompt_eval_count"]] == wanted[0]["ids"]
        assert answer["response"] == sample["source"]
        for messages, prompt in zip(chats, wanted, strict=True):
            shown = ollama.ask("chat", model="smollm2", messages=messages, options=greedy, _debug_render_only=True)
            assert shown["_debug_info"]["rendered_template"] == prompt["text"]


@pytest.mark.release
def test_tensors_equal_those_of_the_upstream_converter(clone, tmp_path):
    workspace = clone[0].elsewhere("upstream")
    kinds = ("f16", "bf16", "q8_0")
    workspace.build(SMOLLM2, *(f"gguf-{kind}" for kind in kinds)).ok()
    published = tmp_path / "published"
    published.mkdir()
    manifest = json.loads((workspace.folder / ".snakemake/weightsmith/models/m/source.json").read_text())
    for name, digest in manifest["files"].items():
        (published / name).symlink_to(workspace.cache / "store/blobs" / digest[:2] / digest)
    oracles.upstream_ggufs(*((published, kind, tmp_path / f"{kind}.gguf") for kind in kinds))
    for kind in kinds:
        assert ggufs.tensor_digests(workspace.gguf(kind)) == ggufs.tensor_digests(tmp_path / f"{kind}.gguf")


def upstream_table(target):
    lines = (Path(__file__).parents[1] / f"data/smollm2-{target}.tsv").read_text().splitlines()[1:]
    return {name: rest for name, *rest in (line.split("\t") for line in lines)}


def test_the_tied_model_has_the_tensors_of_tensorrt_llms_converter(clone):
    """TensorRT-LLM#2772."""
    tensors = load_file(clone[0].result("trtllm-fp16", "smollm2") / "rank0.safetensors")
    assert upstream_table("trtllm-fp16") == {
        f"rank0/{name}": [array.dtype.name, "x".join(map(str, array.shape)), hashlib.sha256(array).hexdigest()[:16]]
        for name, array in tensors.items()
    }


def test_tvm_loads_the_tensors_of_mlcs_converter_from_our_shards(clone):
    workspace, targets = clone[0].elsewhere("mlc"), ("mlc-q0f16", "mlc-q4f16_1")
    workspace.build(SMOLLM2, *targets).ok()
    names = [
        [
            record["name"]
            for shard in workspace.record(target, "ndarray-cache.json")["records"]
            for record in shard["records"]
        ]
        for target in targets
    ]
    loaded = oracles.ask(
        "tvm_reader", oracles.TVM, folders=list(zip(map(workspace.result, targets), names, strict=True))
    )
    assert loaded == list(map(upstream_table, targets))
    template = workspace.record("mlc-q0f16", "mlc-chat-config.json")["conv_template"]
    assert (template["name"], template["stop_token_ids"]) == ("chatml", [2])
    assert template["system_message"].startswith("You are a helpful AI assistant named SmolLM")


def test_genai_chats_with_the_folder_as_it_is(clone):
    model = genai.Model(str(clone[0].result("onnx-int4", "smollm2")))
    tokenizer, params = genai.Tokenizer(model), genai.GeneratorParams(model)
    params.set_search_options(max_length=64)
    prompt = tokenizer.apply_chat_template(json.dumps([{"role": "user", "content": "What is the capital of France?"}]))
    generator = genai.Generator(model, params)
    generator.append_tokens(tokenizer.encode(prompt))
    while not generator.is_done():
        generator.generate_next_token()
    assert "Paris" in tokenizer.decode(generator.get_sequence(0))
