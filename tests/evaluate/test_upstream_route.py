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


def plant_faults(route):
    # As if the converter had dropped the setting, in every precision.
    for target in ("gguf-q8_0", "gguf-lossless"):
        file = ggufs.Editable(path := route.copy("gemma3_text", target, "window") / "model.gguf")
        file.keys["gemma3.attention.sliding_window"] = 4096
        file.save(path)
    for target in ("gguf-q8_0", "gguf-lossless"):
        file = ggufs.Editable(path := route.copy("starcoder2", target, "context") / "model.gguf")
        file.keys["starcoder2.context_length"] = 4096
        file.save(path)
    file = ggufs.Editable(path := route.copy("mixtral", "gguf-q8_0", "experts") / "model.gguf")
    file.tensors["blk.1.ffn_up_exps.weight"] = file.tensors["blk.1.ffn_up_exps.weight"][::-1]
    file.save(path)
    with (route.copy("granite", "onnx-int8", "bytes") / "model.onnx.data").open("r+b") as data:
        data.seek(-4096, 2)
        data.write(bytes(64))


@pytest.fixture(scope="module")
def route(tmp_path_factory):
    root = tmp_path_factory.mktemp("route")
    sources = save_foreign(root, *CONFIGS) | {"llama": miniatures.llama32().save(root / "llama/source")}
    return Route(root, sources, CASES, plant_faults, text_only=["gemma3"])


@pytest.mark.parametrize("case", CASES, ids="-".join)
def test_an_architecture_passes_the_gate(route, case):
    for verdict in (route.verdicts[case], route.verdicts[case[0], "hf"]):
        assert isinstance(verdict, dict), verdict
        assert verdict["level"] == "ran"
        assert {"name": "logits", "status": "passed"} in [
            {key: check[key] for key in ("name", "status")} for check in verdict["checks"]
        ]
    assert not [c for c in route.verdicts[case]["checks"] if (c["name"], c["status"]) == ("tensors", "warning")]


@pytest.mark.parametrize(
    ("name", "target", "phrase"),
    [
        ("gemma3_text", "gguf-q8_0+window", "`logits` failed"),
        ("starcoder2", "gguf-q8_0+context", "`context` failed"),
        ("mixtral", "gguf-q8_0+experts", "blk.1.ffn_up_exps.weight differs"),
        ("granite", "onnx-int8+bytes", "`tensors` failed"),
    ],
)
def test_a_planted_fault_fails_it(route, name, target, phrase):
    assert phrase in route.verdicts[name, target]


def test_the_builders_folder_has_the_sources_tokenizer(route):
    built, canonical = route.artifacts["gemma3_text", "onnx-int4"], route.checkpoints["gemma3_text"].folder
    assert (built / "tokenizer.json").read_bytes() == (canonical / "tokenizer.json").read_bytes()
    assert json.loads((built / "genai_config.json").read_text())["model"]["eos_token_id"] == [2, 1001]


def test_the_listed_architectures_are_those_that_the_converters_claim(tmp_path):
    (job,) = gate.run_in("upstream", [gate.lay_out(tmp_path, "targets.upstream_claims")])
    assert (gate.output(job) / CLAIMS.name).read_text() == CLAIMS.read_text()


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
