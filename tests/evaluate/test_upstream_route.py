"""Decoders outside the families, through the pinned upstream converters and the gate."""

import json
import shutil

import pytest

from support import gate, ggufs, miniatures, oracles
from support.foreign import CONFIGS, save_foreign
from support.steps import Normalized
from support.workspace import SHORT_EVAL
from weightsmith.model.foreign import claims
from weightsmith.targets.formats import ARTIFACTS
from weightsmith.targets.routes import conversion_params

pytestmark = [pytest.mark.containers, pytest.mark.extended]

GPT2 = "hf://openai-community/gpt2@607a30d783dfa663caf39e06633721c8d4cfcd7e"
CASES = [
    *((name, "gguf-q8_0") for name in (*CONFIGS, "llama")),
    *(("gemma3_text", f"onnx-{kind}") for kind in ("fp16", "int4")),
    *((name, "onnx-int8") for name in ("gemma2", "granite", "llama")),
]
EXACT = {"gguf": "lossless", "onnx": "fp32"}
RUNS = {"gguf": "evaluate.llamacpp.observe", "onnx": "evaluate.onnx.observe_upstream"}
JUDGES = {"gguf": "evaluate.gguf.judge", "onnx": "evaluate.onnx.judge_upstream"}


class Route:
    """All cases, stage by stage, so that each image's Python starts only once."""

    def __init__(self, root):
        self.root = root
        sources = save_foreign(root, *CONFIGS) | {"llama": miniatures.llama32().save(root / "llama/source")}
        self.checkpoints = {name: Normalized(source, root / name) for name, source in sources.items()}
        self.references = dict(zip(sources, gate.references(self.checkpoints.values()), strict=True))
        builds = list(dict.fromkeys([*CASES, *((name, self.exact(target)) for name, target in CASES)]))
        jobs = gate.run_in("upstream", [self._conversion(*build) for build in builds])
        self.artifacts = dict(zip(builds, map(gate.output, jobs), strict=True))
        self._plant_faults()
        self.observed = self._observe()
        judged = [*CASES, *((name, target) for name, target in self.artifacts if "+" in target)]
        jobs = [self._judgement(*case) for case in judged] + [self._source_judgement(name) for name in sources]
        verdicts = map(gate.verdict, gate.run_in("reference", jobs))
        self.verdicts = dict(zip([*judged, *((name, "hf") for name in sources)], verdicts, strict=True))

    @staticmethod
    def exact(target):
        return f"{target[:4]}-{EXACT[target[:4]]}"

    def _job(self, name, label, module, params=None, **inputs):
        return gate.lay_out(self.root / name / label, module, params, **inputs)

    def _conversion(self, name, target):
        wanted = ARTIFACTS[target]
        params = conversion_params(wanted, "upstream", wanted.format.options(), text_only=name == "gemma3")
        return self._job(
            name, target, f"targets.{target[:4]}.upstream", params, checkpoint=self.checkpoints[name].folder
        )

    def _plant_faults(self):
        def copy(name, target, fault):
            self.artifacts[name, f"{target}+{fault}"] = folder = self.root / name / f"{target}+{fault}"
            return shutil.copytree(self.artifacts[name, target], folder)

        # As if the converter had dropped the setting, in every precision.
        for target in ("gguf-q8_0", "gguf-lossless"):
            file = ggufs.Editable(path := copy("gemma3_text", target, "window") / "model.gguf")
            file.keys["gemma3.attention.sliding_window"] = 4096
            file.save(path)
        file = ggufs.Editable(path := copy("mixtral", "gguf-q8_0", "experts") / "model.gguf")
        file.tensors["blk.1.ffn_up_exps.weight"] = file.tensors["blk.1.ffn_up_exps.weight"][::-1]
        file.save(path)
        with (copy("granite", "onnx-int8", "bytes") / "model.onnx.data").open("r+b") as data:
            data.seek(-4096, 2)
            data.write(bytes(64))

    def _observe(self):
        jobs = {
            (name, target): self._job(
                name, f"{target}.run", RUNS[target[:4]], artifact=artifact, reference=self.references[name]
            )
            for (name, target), artifact in self.artifacts.items()
        }
        for format_name, image in (("gguf", "llamacpp"), ("onnx", "onnx")):
            gate.run_in(image, [job for (_, target), job in jobs.items() if target.startswith(format_name)])
        return {case: gate.output(job) for case, job in jobs.items()}

    def _judgement(self, name, target):
        planted = (name, f"{self.exact(target)}+{target.partition('+')[2]}")
        exact = planted if planted in self.artifacts else (name, self.exact(target))
        inputs = {"artifact": self.artifacts[name, target], "observed": self.observed[name, target]}
        inputs |= {"exact": self.artifacts[exact], "exact_observed": self.observed[exact]}
        return self._job(name, f"{target}.judge", JUDGES[target[:4]], **inputs, **self._canonical(name))

    def _source_judgement(self, name):
        source = self.root / name / "source"
        return self._job(name, "judge", "evaluate.source.judge", source=source, **self._canonical(name))

    def _canonical(self, name):
        return {"checkpoint": self.checkpoints[name].folder, "reference": self.references[name]}


@pytest.fixture(scope="module")
def route(tmp_path_factory):
    return Route(tmp_path_factory.mktemp("route"))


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


def test_the_listed_architectures_are_those_that_the_converters_claim():
    assert claims() == oracles.ask("upstream_claims", image="upstream")


def test_the_real_gpt2_passes_the_gate(workspace):
    run = workspace.build(GPT2, "gguf-f16", "gguf-q8_0", options={"eval": {"tokens": 64}}).ok()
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
