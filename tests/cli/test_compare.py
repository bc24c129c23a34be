"""`weightsmith compare` on our results and on other people's files."""

import json
import re
import shutil
import subprocess

import numpy as np
import onnx
import pytest

from conda_forge import programs_of
from support import ggufs, miniatures, oracles, tokenizers
from support.hub import REPOSITORY, Hub
from support.workspace import SMOLLM2, Workspace
from weightsmith.cli.main import main
from weightsmith.host.locations import COMPARISON, WORKFLOW

SHORT = ("--set", "eval.tokens=256")
# A random model knows no answers, so its own are the ones to give.
TASKS = [{"prompt": f"Tell me of the {thing}.", "max_tokens": 4} for thing in ("sea", "sun", "tea", "rain", "snow")]


def compare(workspace, *words):
    run = workspace.weightsmith("compare", *words, "--json", "out/compared.json")
    assert "Traceback" not in run.output, run.output
    return run, {
        each["name"]: each for each in json.loads((workspace.folder / "out/compared.json").read_text())["results"]
    }


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    root = tmp_path_factory.mktemp("compare")
    workspace = Workspace.create(root).with_common_store()
    miniatures.llama32().save(workspace.folder / "source")
    (workspace.folder / "tasks.jsonl").write_text("\n".join(map(json.dumps, TASKS)))
    targets = ("gguf-f32", "gguf-q8_0", "onnx-portable-fp32", "vllm-int4")
    workspace.build("source", *targets, options={"eval": {"tokens": 256}}).ok()
    oracles.llama_cpp("llama-quantize", workspace.gguf("f32"), workspace.folder / "theirs.gguf", "q4_0", "1")
    return workspace


def edited(workspace, name, **keys):
    file = ggufs.Editable(workspace.gguf("f32"))
    file.keys |= {f"tokenizer.{key.replace('ggml_', 'ggml.')}": value for key, value in keys.items()}
    return file.save(workspace.folder / name).name


@pytest.mark.containers
def test_bad_files_get_their_reasons_and_the_others_are_compared(built):
    folder, whole = built.folder, built.gguf("q8_0").read_bytes()
    (folder / "cut.gguf").write_bytes(whole[:-4096])
    (folder / "page.gguf").write_text("<!DOCTYPE html>")
    (folder / "cut.onnx").write_bytes(b"\x3a\xff\xff\x01 not a graph")
    with (folder / "huge.gguf").open("wb") as huge:
        huge.write(whole)
        huge.truncate(1 << 42)
    file = ggufs.Editable(built.gguf("f32"))
    lacking, overflowing = file.copy(), file.copy()
    del lacking.tensors["blk.1.attn_q.weight"]
    overflowing.tensors["output_norm.weight"] = np.full(256, np.nan, np.float32)
    lacking.save(folder / "lacking.gguf"), overflowing.save(folder / "nan.gguf")
    miniatures.llama2().save(folder / "other-vocabulary")
    miniatures.llama32(hidden_size=128).save(folder / "narrower")
    changed = shutil.copytree(built.result("gguf-q8_0"), folder / "changed", copy_function=shutil.copyfile)
    (changed / "m-q8_0.gguf").write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    reasons = {
        "cut.gguf": "cut off or damaged",
        "page.gguf": "a web page",
        "cut.onnx": "cut off or damaged",
        "huge.gguf": "too large for this machine",
        "lacking.gguf": "blk.1.attn_q.weight",
        "nan.gguf": "NaN",
        "other-vocabulary": "another model than the source",
        "narrower": "128 wide, and the source's 256",
        "changed": "not the file that was built",
        "absent.gguf": "no such file",
        "tasks.jsonl": "no model's file",
    }
    run, results = compare(built, "results/m/gguf-q8_0", *reasons, "theirs.gguf", "--source", "source", *SHORT)
    (folder / "huge.gguf").unlink()
    assert run.status == 1 and list(results) == ["results/m/gguf-q8_0", *reasons, "theirs.gguf"]
    for name, reason in reasons.items():
        assert reason in results[name]["error"] and results[name]["passed"] is False, results[name]
        assert f"error: {name}: " in run.output and "released" not in results[name]["error"]
    ours, theirs = results["results/m/gguf-q8_0"], results["theirs.gguf"]
    assert (ours["passed"], ours["error"], ours["mean_kl"]) == (
        True,
        None,
        built.record("gguf-q8_0")["quality"]["mean_kl"],
    )
    assert "compare.1.gguf-q8_0 gguf measure: cached" in run.output
    assert theirs["size_bytes"] == (folder / "theirs.gguf").stat().st_size and theirs["tokens_per_second"] > 0
    difference = theirs["against_first"]["mean_kl"]
    assert difference["low"] < theirs["mean_kl"] - ours["mean_kl"] < difference["high"] and not difference["is_noise"]
    assert ours["greedy"]["tokens"] > theirs["greedy"]["tokens"]


@pytest.mark.containers
def test_another_tokenizer_template_or_stop_id_is_a_finding_and_is_what_the_file_is_scored_with(built):
    findings = {
        edited(built, "template.gguf", chat_template=tokenizers.CHATML_TEMPLATE): "chat prompts differ",
        edited(built, "refusing.gguf", chat_template="{{ raise_exception('no') }}"): "count as wrong: 1, 2, 3, 4, 5",
        edited(built, "bos.gguf", ggml_add_bos_token=False): "tokenizer differs",
        edited(built, "stop.gguf", ggml_eos_token_id=300): "stop ids differ",
    }
    grown = tokenizers.llama3()
    grown["added_tokens"].append(grown["added_tokens"][-1] | {"id": 1024, "content": "<tool>"})
    model = miniatures.llama32(grown)
    table = model.weights["model.embed_tokens.weight"]
    model.weights["model.embed_tokens.weight"], model.config["vocab_size"] = (
        np.concatenate([table, 0 * table[:8]]),
        1032,
    )
    model.files["tokenizer_config.json"]["chat_template"] = tokenizers.CHATML_TEMPLATE
    findings[model.save(built.folder / "grown").name] = "adds the tokens '<tool>'"
    words = ("--source", "source", "--tasks", "tasks.jsonl", *SHORT)
    run, results = compare(built, "results/m/gguf-f32", *findings, *words)
    assert run.ok() and (
        results["results/m/gguf-f32"]["task_agreement"],
        results["results/m/gguf-f32"]["warnings"],
    ) == (1, [])
    for name, finding in findings.items():
        assert finding in " ".join(results[name]["warnings"]) and f"finding: {name}: " in run.output
        assert results[name]["mean_kl"] < 0.01
    assert [results[name]["task_agreement"] < 0.5 for name in ("template.gguf", "refusing.gguf", "grown")] == [True] * 3
    assert "rows on which they disagree: 1, 2, 3, 4, 5" in run.output and TASKS[0]["prompt"] in run.output
    for name in ("out/compared.json", COMPARISON, "results/report.json"):
        assert "Tell me" not in (built.folder / name).read_text()
    assert (built.folder / "results/report.html").stat().st_mode & 0o077 == 0


def as_optimum_exports_it(built):
    """Our portable graph under another name and producer, with an attention mask, and with no tokenizer beside it."""
    graph = onnx.load(built.result("onnx-portable-fp32") / "model.onnx")
    graph.producer_name = "pytorch"
    graph.graph.input.append(onnx.helper.make_tensor_value_info("attention_mask", onnx.TensorProto.INT64, ["b", "t"]))
    (built.folder / "onnx").mkdir()
    onnx.save(graph, built.folder / "onnx/decoder.onnx", save_as_external_data=True, location="decoder.onnx_data")
    return "onnx/decoder.onnx"


@pytest.mark.containers
def test_every_format_is_measured_locally_and_on_the_hub_and_a_missed_budget_has_its_status(built, tmp_path):
    theirs = shutil.copytree(built.result("vllm-int4"), built.folder / "compressed")
    (theirs / "provenance.json").unlink()
    (tmp_path / "repository").mkdir()
    shutil.copy(built.folder / "theirs.gguf", tmp_path / "repository")
    exported, remote = as_optimum_exports_it(built), f"hf://{REPOSITORY}/theirs.gguf"
    with Hub(tmp_path / "repository") as hub:
        online = built.with_environment(HF_ENDPOINT=hub.address, HF_HOME=tmp_path, NO_PROXY="127.0.0.1")
        words = ("--source", "source", "--tasks", "tasks.jsonl", "--max-kl", "0.005", *SHORT)
        run, results = compare(online, "results/m/", "compressed", exported, remote, *words)
    assert run.status == 3, run.output
    failed = {name: each["missed_budgets"] for name, each in results.items() if not each["passed"]}
    assert failed == {name: ["max_kl"] for name in ("results/m/vllm-int4", "compressed", remote)}
    assert results["compressed"]["mean_kl"] == pytest.approx(results["results/m/vllm-int4"]["mean_kl"], rel=0.02)
    for name in (exported, "results/m/onnx-portable-fp32"):
        assert results[name]["mean_kl"] < 1e-8 and results[name]["task_agreement"] == 1
        assert results[name]["greedy"]["same"] == results[name]["greedy"]["prompts"] == 8
    assert re.search(r"^compressed +over budget", run.output, re.MULTILINE) and "were decoded" in run.output


@pytest.mark.containers
def test_a_repository_in_a_folder_is_verified_and_stands_for_its_files(built):
    built.weightsmith("publish", "results/m", "./shipped").ok()
    built.weightsmith("verify", "shipped").ok()
    run, results = compare(built, "shipped", "--tasks", "tasks.jsonl")
    assert run.ok() and list(results) == ["shipped/m-f32.gguf", "shipped/m-q8_0.gguf"]
    assert [each["mean_kl"] for each in results.values()] == [None, None]


@pytest.mark.containers
def test_the_kl_by_position_shows_a_fault_that_only_a_long_context_has(built):
    file = ggufs.Editable(built.gguf("f32"))
    # Only the slowest rotations are scaled wrongly, which the first positions hardly feel.
    file.tensors["rope_freqs.weight"] = np.minimum(file.tensors["rope_freqs.weight"], 2)
    file.save(built.folder / "rope.gguf")
    words = ("--source", "source", "--set", "eval.long_context=4096", *SHORT)
    run, results = compare(built, "results/m/gguf-f32", "results/m/onnx-portable-fp32", "rope.gguf", *words)
    *right, wrong = ([each["mean_kl"] for each in result["kl_by_position"]] for result in results.values())
    assert [each["end"] for each in results["rope.gguf"]["kl_by_position"]] == [128, 256, 512, 1024, 2048, 4096]
    assert max(map(max, right)) < 1e-4 < wrong[-1] and wrong[-1] > 20 * wrong[0]
    assert "long context: rope.gguf: " in run.ok().output


@pytest.mark.containers
@pytest.mark.extended
@pytest.mark.parametrize("model", ["miniature", pytest.param(SMOLLM2, marks=pytest.mark.release, id="smollm2")])
def test_the_kl_of_llama_quantizes_q4_0_is_llama_perplexitys(warm, model):
    """That scores the second half of each window of 1,024 tokens, less its last one. Neither model has a BOS."""
    source = miniatures.qwen(2).save(warm.folder / "source") if model == "miniature" else model
    prose, stock = (WORKFLOW / "benchmarks/prose.txt").read_text(), programs_of("llama.cpp")
    (warm.folder / "text.txt").write_text("\n\n".join([prose, *tokenizers.corpus()]))
    warm.build(source, "gguf-f32", "gguf-q4_0").ok()

    def run(program, *words):
        return subprocess.check_output([stock / program, *words], cwd=warm.folder, text=True, stderr=subprocess.STDOUT)

    run("llama-quantize", warm.gguf("f32"), "stock.gguf", "q4_0", "1")
    settings = (
        "--no-escape",
        "-f",
        "text.txt",
        "-c",
        "1024",
        "-b",
        "1024",
        "--chunks",
        "2",
        "-t",
        "1",
        "--kl-divergence-base",
        "base",
    )
    run("llama-perplexity", "-m", warm.gguf("f32"), *settings)
    # It exits without waiting for the thread that prints its log, so on a busy machine the last lines can be lost.
    logs = (run("llama-perplexity", "-m", "stock.gguf", *settings, "--kl-divergence") for _ in range(10))
    theirs = next(float(found[1]) for log in logs if (found := re.search(r"Mean +KLD: +(\S+)", log)))
    words = ("--source", source, "--eval-text", "text.txt", "--set", "eval.tokens=2048")
    # That build multiplies with BLAS, and so does not round the activations.
    compare(warm, "results/m/gguf-q4_0", "stock.gguf", *words, "--set", "eval.activations=float32")[0].ok()
    runs = np.array(json.loads((warm.folder / COMPARISON).read_text())["files"][1]["evaluation"]["kl_runs"])
    print(ours := runs.reshape(2, 2, 16)[:, 1].mean(), theirs)
    assert ours == pytest.approx(theirs, rel=0.005)


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        ([], "Give --source"),
        (["--source=a/b", "--max-task-drop=0.1"], "--max-task-drop needs tasks"),
        (["--tasks=tasks.jsonl", "--max-kl=0.1"], "--max-kl needs a model to measure against"),
        (["--tasks=tasks.jsonl", "--min-task-score=90"], "greater than the maximum of 1"),
        (["--source=a/b", "--set=quantize.tokens=2000"], "is for `build`"),
        (["--source=./absent"], "no such file"),
    ],
)
def test_a_wrong_flag_gets_its_remedy_in_the_json_too(own_cache, tmp_path, monkeypatch, capsys, words, phrase):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WEIGHTSMITH_FROM_COMMAND_LINE", "")
    (tmp_path / "tasks.jsonl").write_text(json.dumps(TASKS[0]))
    assert main(["compare", "a.gguf", "b.gguf", *words, "--json", "out.json"]) == 1
    results = json.loads((tmp_path / "out.json").read_text())["results"]
    assert [(each["name"], each["passed"], each["mean_kl"]) for each in results] == [
        (n, False, None) for n in ("a.gguf", "b.gguf")
    ]
    assert phrase in capsys.readouterr().err and phrase in results[0]["error"]


@pytest.mark.parametrize("flag", ["--tasks=tasks.json", "--set=eval.tasks=./tasks.json"])
def test_the_json_does_not_replace_an_input(tmp_path, monkeypatch, capsys, flag):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WEIGHTSMITH_FROM_COMMAND_LINE", "")
    (tmp_path / "tasks.json").write_text("[]")
    assert main(["compare", "a.gguf", flag, "--json", "tasks.json"]) == 1
    assert "would replace" in capsys.readouterr().err and (tmp_path / "tasks.json").read_text() == "[]"
