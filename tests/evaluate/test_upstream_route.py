"""Decoders outside the families, through the pinned upstream converters and the gate."""

import json

import pytest

from support import gate, ggufs, miniatures
from support.foreign import CONFIGS, save_foreign
from support.route import Route
from support.workspace import SHORT_EVAL
from weightsmith.model.foreign import CLAIMS

pytestmark = [pytest.mark.containers, pytest.mark.extended]

GPT2 = "hf://openai-community/gpt2@607a30d783dfa663caf39e06633721c8d4cfcd7e"
CASES = [
    *((name, "gguf-q8_0") for name in (*CONFIGS, "llama")),
    *(("gemma3_text", f"onnx-{kind}") for kind in ("fp16", "int4")),
    *((name, "onnx-int8") for name in ("gemma2", "granite", "llama")),
]


IN_CI = [("mixtral", "gguf-q8_0"), ("gemma3_text", "gguf-q8_0"), ("granite", "onnx-int8")]


def marked(case, *more):
    is_in_ci = (case[0], case[1].partition("+")[0]) in IN_CI
    return pytest.param(*case, *more, marks=() if is_in_ci else pytest.mark.release, id="-".join(case))


def plant_common_faults(route):
    route.plant(
        "gemma3_text", "gguf-q8_0", "window", lambda f: f.keys.update({"gemma3.attention.sliding_window": 4096})
    )
    file = ggufs.Editable(path := route.copy("gemma3_text", "gguf-q8_0", "key") / "model.gguf")
    file.keys["gemma3.attention.sliding_window"] = 4096
    file.save(path)
    file = ggufs.Editable(path := route.copy("mixtral", "gguf-q8_0", "experts") / "model.gguf")
    file.tensors["blk.1.ffn_up_exps.weight"] = file.tensors["blk.1.ffn_up_exps.weight"][::-1]
    file.save(path)
    with (route.copy("granite", "onnx-int8", "bytes") / "model.onnx.data").open("r+b") as data:
        data.seek(-4096, 2)
        data.write(bytes(64))


def plant_long_context(route):
    route.plant(
        "starcoder2", "gguf-q8_0", "context", lambda file: file.keys.update({"starcoder2.context_length": 4096})
    )


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    root = tmp_path_factory.mktemp("route")
    return Route(root, save_foreign(root, *(name for name, _ in IN_CI)), IN_CI, plant_common_faults)


@pytest.fixture(scope="module")
def route(tmp_path_factory):
    """All the other cases."""
    root, cases = tmp_path_factory.mktemp("route"), [case for case in CASES if case not in IN_CI]
    sources = save_foreign(root, *(name for name in CONFIGS if name in dict(cases)))
    sources["llama"] = miniatures.llama32().save(root / "llama/source")
    return Route(root, sources, cases, plant_long_context, text_only=["gemma3"])


@pytest.fixture
def verdicts(request, name, target):
    return request.getfixturevalue("few" if (name, target.partition("+")[0]) in IN_CI else "route").verdicts


@pytest.mark.parametrize(("name", "target"), list(map(marked, CASES)))
def test_an_architecture_passes_the_gate(verdicts, name, target):
    for verdict in (verdicts[name, target], verdicts[name, "hf"]):
        assert isinstance(verdict, dict), verdict
        assert verdict["level"] == "ran"
        assert ("logits", "passed") in [(check["name"], check["status"]) for check in verdict["checks"]]
    assert not [c for c in verdicts[name, target]["checks"] if (c["name"], c["status"]) == ("tensors", "warning")]


@pytest.mark.parametrize(
    ("name", "target", "phrase"),
    [
        marked(("gemma3_text", "gguf-q8_0+window"), "`logits` failed"),
        marked(("gemma3_text", "gguf-q8_0+key"), "gemma3.attention.sliding_window is 4096"),
        marked(("starcoder2", "gguf-q8_0+context"), "`context` failed"),
        marked(("mixtral", "gguf-q8_0+experts"), "blk.1.ffn_up_exps.weight differs"),
        marked(("granite", "onnx-int8+bytes"), "`tensors` failed"),
    ],
)
def test_a_planted_fault_fails_it(verdicts, name, target, phrase):
    assert phrase in verdicts[name, target]


@pytest.mark.release
def test_the_builders_folder_has_the_sources_tokenizer(route):
    built, canonical = route.artifacts["gemma3_text", "onnx-int4"], route.checkpoints["gemma3_text"].folder
    assert (built / "tokenizer.json").read_bytes() == (canonical / "tokenizer.json").read_bytes()
    assert json.loads((built / "genai_config.json").read_text())["model"]["eos_token_id"] == [2, 1001]


def test_the_listed_architectures_are_those_that_the_converters_claim(tmp_path):
    (job,) = gate.run_in("upstream", [gate.lay_out(tmp_path, "targets.upstream_claims")])
    assert (gate.output(job) / CLAIMS.name).read_text() == CLAIMS.read_text()


@pytest.mark.release
def test_the_real_gpt2_passes_the_gate(workspace):
    options = {"eval": {"tokens": 64, "activations": "float32"}}
    run = workspace.build(GPT2, "gguf-f16", "gguf-q8_0", options=options).ok()
    assert "Saved buffers are left out" in run.output
    for kind, most in (("f16", 1e-4), ("q8_0", 0.05)):
        record = workspace.record(f"gguf-{kind}")
        assert (record["passed"], record["level"], record["warnings"]) == (True, "ran", [])
        assert record["quality"]["mean_kl"] < most
        assert record["converter"].startswith("convert_hf_to_gguf.py")
    assert "with convert" in (workspace.result("gguf-f16") / "README.md").read_text()
    steps = workspace.record("gguf-f16", "provenance.json")["predicate"]["buildDefinition"]["internalParameters"][
        "steps"
    ]
    assert (steps[2]["step"], steps[2]["image"]["name"]) == ("targets.gguf.upstream", "upstream")


def test_a_model_that_transformers_lacks_is_built_and_does_not_pass(workspace, tmp_path):
    own_code = {"auto_map": {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}}
    model = miniatures.llama32(model_type="maincoder_x", architectures=["VLlama3ForCausalLM"], **own_code)
    model.files["own.py"] = "raise SystemExit('ran the model code')"
    run = workspace.build(model.save(tmp_path / "own"), "gguf-f32", options=SHORT_EVAL).ok()
    record = workspace.record("gguf-f32")
    assert (record["passed"], record["level"]) == (None, "skipped")
    assert "does not count as passed" in record["warnings"][0]
    assert {"token ids", "finite logits"} <= {check["name"] for check in record["checks"]}
    assert "no reference" in run.output.partition("results/m/gguf-f32 ")[2].partition("\n")[0]
    workspace.weightsmith("publish", workspace.result("gguf-f32"), "hf://a/b", "--dry-run").refused("has not passed")
    shown = workspace.weightsmith("inspect", tmp_path / "own").ok().output
    assert all(line in shown for line in ("gguf-*: upstream.", "onnx-*: impossible.", "mlc-*: impossible."))
