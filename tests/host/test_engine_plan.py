"""Plans alone. Every tag is in the lock file, so no registry is asked."""

import json
import re
from contextlib import chdir
from types import SimpleNamespace

import pytest
import yaml

from support import miniatures
from support.edgellm import MINIATURES, resized
from support.jetsons import H100, JETSONS, TEGRA, stand_in_nvidia_smi
from weightsmith.base.devices import parse_device
from weightsmith.base.errors import UserError
from weightsmith.host.config.checking import checked_config
from weightsmith.host.locations import WORKFLOW
from weightsmith.host.plan import model_plan
from weightsmith.host.plan.cross import run_on
from weightsmith.host.plan.engine_plan import Place
from weightsmith.host.plan.plan import Plan
from weightsmith.host.plan.resources import needs
from weightsmith.host.plan.site import CLUSTER, JETSON, Site

LOCKED = "sha256:" + "0" * 64
COMPILING = ["cmake", "ninja", "typing-extensions"]
VENDORS = yaml.safe_load((WORKFLOW / "containers/vendor.yaml").read_text())


@pytest.fixture
def plan(tmp_path, monkeypatch, own_cache, llama):
    names = {image["image"] for images in VENDORS.values() for image in images.values()}
    lock = {"format_version": 1, "sources": {}, "images": dict.fromkeys(names, LOCKED)}
    (tmp_path / "weightsmith.lock.json").write_text(json.dumps(lock))
    monkeypatch.setenv("WEIGHTSMITH_SYSTEM_ROOT", str(tmp_path / "root"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def call(target, *, on=None, profile="", source=llama, options=None, **engine):
        if on == "h100":
            stand_in_nvidia_smi(tmp_path / "bin", H100)
        elif on:
            JETSONS[on].save(tmp_path / "root")
        model = {"source": str(source), "targets": target.split(","), "options": {"engine": engine, **(options or {})}}
        with chdir(tmp_path):
            return Plan({"models": {"m": model}}, Site(profile, online=False))

    return call


def only_engine(made):
    assert not made.models["m"].refusals
    (engine,) = made.models["m"].engines.values()
    return engine


@pytest.mark.parametrize(
    ("on", "target", "builder", "image", "wheels"),
    [
        ("6.1", "engine-fp16", "trtllm", f"dustynv/tensorrt_llm@{LOCKED}", []),
        ("6.2", "engine-int4", "trtllm", f"dustynv/tensorrt_llm@{LOCKED}", []),
        ("6.2", "engine-tensorrt-fp32", "tensorrt", "nvidia/l4t-jetpack@sha256:34ccf0f3", ["numpy"]),
        ("6.2", "engine-fp32", "llamacpp", "nvidia/l4t-jetpack@sha256:34ccf0f3", ["numpy", *COMPILING]),
        ("7.0", "engine-bf16", "llamacpp", f"nvidia/tensorrt@{LOCKED}", COMPILING),
        ("h100", "engine-llamacpp-q4_k_m", "llamacpp", f"nvidia/tensorrt@{LOCKED}", COMPILING),
        ("6.2", "engine-mlc-int4", "mlc", f"dustynv/mlc@{LOCKED}", []),
        ("7.0", "engine-fp16", "edgellm", f"nvidia/tensorrt@{LOCKED}", ["tensorrt-edgellm"]),
        ("7.2", "engine-fp16", "edgellm", f"nvidia/tensorrt@{LOCKED}", ["tensorrt-edgellm"]),
        ("7.2", "engine-int4", "edgellm", f"nvidia/tensorrt@{LOCKED}", ["tensorrt-edgellm"]),
        ("7.2", "engine-int8", "llamacpp", f"nvidia/tensorrt@{LOCKED}", COMPILING),
        ("h100", "engine-bf16", "trtllm", "nvidia/tensorrt-llm/release@sha256:33cd085b", []),
    ],
)
def test_the_device_picks_builder_and_image(plan, on, target, builder, image, wheels):
    engine = only_engine(plan(target, on=on))
    assert (engine.builder.name, engine.place) == (builder, Place.HERE)
    assert image in engine.image.pinned_name
    assert [wheel["name"] for wheel in engine.image.wheels] == wheels


@pytest.mark.parametrize(
    ("on", "model", "reason"),
    [("6.2", lambda: miniatures.qwen(3), "has no qwen3"), ("7.0", miniatures.phi3, "Edge-LLM has no phi3")],
)
def test_a_family_that_the_first_builder_lacks_goes_to_llamacpp_with_the_reason(plan, tmp_path, on, model, reason):
    source = model().save(tmp_path / "other")
    engine = only_engine(plan("engine-fp16", on=on, source=source))
    assert (engine.builder.name, engine.portable.name) == ("llamacpp", "gguf-f16")
    assert reason in engine.notes[0]
    # A config that names an image was written for NVIDIA's builders.
    own = plan("engine-fp16", on=on, source=source, image=VENDORS["cuda"]["trtllm"]["image"])
    assert only_engine(own).builder.name == "tensorrt"


@pytest.mark.parametrize("changes", [{"tie_word_embeddings": True}, {"partial_rotary_factor": 0.75}])
def test_the_jetsons_mlc_is_not_given_a_phi3_that_it_would_get_wrong(plan, tmp_path, changes):
    source = miniatures.phi3(**changes).save(tmp_path / "phi")
    assert (
        "ignores a Phi-3's" in plan("engine-mlc-fp16", on="6.2", source=source).models["m"].refusals["engine-mlc-fp16"]
    )
    assert only_engine(plan("engine-mlc-fp16", on="6.2", source=miniatures.phi3().save(tmp_path / "plain")))


def test_an_old_driver_is_refused_before_the_pull(plan, tmp_path):
    stand_in_nvidia_smi(tmp_path / "bin", H100.replace("580.65.06", "570.86.15"))
    assert (
        "needs driver 580 or later, and this machine has 570" in plan("engine-fp16").models["m"].refusals["engine-fp16"]
    )
    assert only_engine(plan("engine-fp16", image=VENDORS["cuda"]["trtllm"]["image"]))


def test_a_jetson_without_the_dla_compiler_is_refused_before_the_pull(plan, tmp_path):
    (JETSONS["6.2"].save(tmp_path / "root") / TEGRA / "libnvdla_compiler.so").unlink()
    assert "sudo apt install nvidia-l4t-dla-compiler" in plan("engine-fp16").models["m"].refusals["engine-fp16"]
    assert only_engine(plan("engine-mlc-fp16"))


def test_edgellm_gets_4_bits_only_in_the_groups_that_its_kernels_read(plan, tmp_path):
    model = plan("engine-int4", on="7.2", options={"quantize": {"method": "gptq"}}).models["m"]
    assert model.scheme(model.engines["engine-int4"].portable).grid.group == 128
    for number, sizes in enumerate([{"intermediate_size": 320}, {"num_attention_heads": 3, "num_key_value_heads": 1}]):
        source = miniatures.qwen(3, head_dim=64, **sizes).save(tmp_path / f"odd-{number}")
        engine = only_engine(plan("engine-int4", on="7.2", source=source))
        assert engine.builder.name == "llamacpp" and "a multiple of 128" in engine.notes[0]


@pytest.mark.parametrize(
    ("targets", "block", "wanted"),
    [
        (["engine-llamacpp-auto", "engine-llamacpp-q4_0"], "quantize", {"fit": "900kB", "tokens": 2000}),
        (["engine-trtllm-int4", "engine-trtllm-fp16"], "trtllm", {"group_size": 128}),
    ],
)
def test_a_handoff_keeps_the_options_of_all_its_engines_in_any_order(plan, targets, block, wanted):
    for order in (targets, targets[::-1]):
        model = plan(",".join(order), profile=JETSON, options={block: wanted}).models["m"]
        assert wanted.items() <= model.recorded_options(*model.handed_over)[block].items()


@pytest.mark.parametrize("jetpack", JETSONS)
def test_the_jetson_guides_config_builds_its_engine_on_every_jetpack(plan, jetpack):
    (config,) = re.findall(r"```yaml\n(.*?)```", (WORKFLOW / "docs/jetson.md").read_text(), re.DOTALL)
    (model,) = yaml.safe_load(config)["models"].values()
    made = plan(*model["targets"], on=jetpack, profile=JETSON, options=model.get("options"))
    assert only_engine(made).place is Place.HERE


def test_a_file_is_fitted_to_the_limits_that_its_engine_will_have(plan):
    model = plan("engine-llamacpp-auto", on="6.2", prompt=6000, batch=2, memory_gb=3).models["m"]
    fitted = model.fit_params(*model.artifacts)
    assert fitted == {
        "bytes": (3 << 30) - 800_000_000,
        "context": 6001,
        "batch": 2,
        "shares_memory": True,
        "kv_cache": "f16",
        "draft": "none",
    }


def test_each_size_has_an_engine_that_is_handed_its_own_file(plan):
    options = {"quantize": {"fit": "900kB,1MB"}}
    model = plan("engine-llamacpp-auto", profile=JETSON, options=options).models["m"]
    assert {"gguf-auto-900kb/artifact", "gguf-auto-1mb/expectation"} <= set(model.handoff_parts)
    assert [model.fit_params(target)["bytes"] for target in model.artifacts] == [900_000, 1_000_000]
    assert model.recorded_options("engine-llamacpp-auto-900kb")["quantize"]["fit"] == "900kb"
    on_device = {
        "source": "m/m",
        "targets": list(model.handed_over),
        "options": model.recorded_options(*model.handed_over),
    }
    assert checked_config({"models": {"m": on_device}}).models["m"].targets == list(model.targets.values())


def test_edgellms_exporter_and_builder_are_of_one_version():
    lock = json.loads((WORKFLOW / "envs/edgellm.linux-64.lock.json").read_text())
    builders = [images["edgellm"]["wheels"][0] for images in VENDORS.values() if "edgellm" in images]
    assert len({w["version"] for w in (*lock["wheels"], *builders) if w["name"] == "tensorrt-edgellm"}) == 1


@pytest.mark.parametrize(
    ("target", "arguments", "message"),
    [
        ("engine-edgellm-fp16", {"on": "6.2"}, "No image with TensorRT Edge-LLM is known"),
        ("engine-rtx-fp16", {"device": "h100"}, "TensorRT for RTX builds for the SM versions"),
        ("engine-mlc-fp16", {"device": "cpu"}, "MLC LLM does not run on a CPU"),
        ("engine-llamacpp-iq2_xs", {"device": "cpu"}, "needs an importance matrix"),
        ("engine-trtllm-fp16", {"on": "h100", "options": {"trtllm": {"tensor_parallel": 2}}}, "for one GPU"),
        ("engine-fp16", {"on": "6.2", "memory_gb": 0.5}, "This engine needs about"),
        ("engine-fp16", {"on": "6.2", "image": "absent.sif"}, "absent.sif: no such file"),
        ("engine-fp16", {"on": "6.2", "image": "https://Not An Image"}, "write [REGISTRY/]NAME"),
    ],
)
def test_an_engine_that_cannot_be_is_refused_before_any_work(plan, target, arguments, message):
    assert message in plan(target, **arguments).models["m"].refusals[target]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "m: engine-fp16 needs an NVIDIA GPU, and this machine has none"),
        ({"on": "h100", "device": "l4"}, "needs l4 (SM 89, 22 GB), and this machine has NVIDIA H100"),
        ({"profile": CLUSTER}, "needs to know the cluster's GPU"),
        ({"profile": JETSON, "device": "h100"}, "which is not a Jetson"),
        ({"device": "orin"}, "models.m.options.engine.device: `orin` is not a known device"),
    ],
)
def test_a_missing_gpu_stops_the_run_before_its_source_is_looked_at(plan, monkeypatch, arguments, message):
    monkeypatch.delattr(model_plan, "survey_source")
    with pytest.raises(UserError, match=re.escape(message)):
        plan("engine-fp16", **arguments)


@pytest.mark.parametrize(
    ("arguments", "place"),
    [
        ({}, Place.DEFERRED),
        ({"on": "h100"}, Place.DEFERRED),
        ({"on": "6.1", "device": "orin-nano-8gb-jp6.2"}, Place.DEFERRED),
        ({"on": "6.1", "device": "orin-nano-8gb-jp6.1"}, Place.HERE),
        ({"on": "6.2", "device": "agx-orin-64gb-jp6.2"}, Place.DEFERRED),
    ],
)
def test_the_jetson_profile_defers_what_this_machine_cannot_stand_for(plan, arguments, place):
    assert only_engine(plan("hf", profile=JETSON, **arguments)).place is place


def test_resources_grow_with_the_model_and_on_each_retry(plan, tmp_path):
    large = miniatures.llama32()
    large.config |= {"num_hidden_layers": 64, "intermediate_size": 65536}
    wildcards = SimpleNamespace(model="m")
    small, large = (needs(plan("hf", **more), 1000, 1) for more in ({}, {"source": large.save(tmp_path / "large")}))
    for name in ("mem_mb", "disk_mb", "runtime"):
        assert small[name](wildcards, 1) < large[name](wildcards, 1)
        assert large[name](wildcards, 3) == 4 * large[name](wildcards, 1)


def test_an_image_without_a_lock_is_left_to_its_own_job(plan, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    made = plan("gguf-q4_k_m")
    assert not made.models["m"].refusals
    assert ("llamacpp" in made.recipes, "cuda" in made.recipes) == (True, False)


def test_the_examples_are_valid():
    examples = list(WORKFLOW.glob("config/examples/*.yaml"))
    assert len(examples) == 6
    assert all(checked_config(yaml.safe_load(path.read_text())).models for path in examples)


def config_only(folder, published):
    """A source whose weights are never read."""
    miniatures.qwen(3).save(folder)
    (folder / "config.json").write_text(json.dumps(published.config))
    return folder


TEXT_ONLY = {"normalize": {"text_only": True}}


@pytest.mark.parametrize("name", ["qwen3_5", "qwen3_moe", "gemma4", "nemotron_h"])
def test_jetpack_7_takes_edgellm_for_experts_and_hybrid_layers(plan, tmp_path, name):
    source = config_only(tmp_path / name, MINIATURES[name]())
    for precision in ("fp16", "int4"):
        engine = only_engine(plan(f"engine-{precision}", on="7.2", source=source, options=TEXT_ONLY))
        assert engine.portable.name == f"edgellm-{precision}"


@pytest.mark.parametrize(
    ("name", "changes", "precision", "reason"),
    [
        ("qwen3_5", {"linear_value_head_dim": 64}, "fp16", "linear attention with heads of another size than 128"),
        ("qwen3_5", {"head_dim": 96}, "fp16", "a head_dim of 96"),
        ("qwen3_5", {"rope_parameters": {"rope_type": "yarn", "factor": 4}}, "fp16", "yarn rope scaling"),
        ("qwen3_5_moe", {}, "fp16", "this model has 4. Ask for another builder, such as engine-llamacpp-q4_k_m, or"),
        ("qwen3_moe", {"num_experts_per_tok": 10}, "fp16", "up to 8 for a token"),
        ("qwen3_moe", {"moe_intermediate_size": 96}, "fp16", "a multiple of 64 wide"),
        ("qwen3_moe", {"moe_intermediate_size": 192}, "int4", "rows of 192"),
        ("qwen3_moe", {"norm_topk_prob": False}, "int4", "do not sum to 1"),
        ("qwen3_moe", {"attention_bias": True}, "fp16", "biases"),
        ("qwen3_moe", {"hidden_act": "gelu"}, "fp16", "the activation gelu"),
        ("qwen3_moe", {"sliding_window": 64, "max_position_embeddings": 128}, "fp16", "a sliding window"),
        ("qwen3_moe", {"model_type": "olmo2", "architectures": ["Olmo2ForCausalLM"]}, "fp16", "has no olmo2"),
        ("gemma4_moe", {}, "int4", "Gemma's scale for each expert"),
        ("nemotron_h", {"hybrid_override_pattern": "ME*E"}, "fp16", "NVFP4"),
        ("nemotron_h", {"ssm_state_size": 32}, "fp16", "Mamba heads or states"),
    ],
)
def test_what_edgellm_lacks_is_refused_by_the_plan(plan, tmp_path, name, changes, precision, reason):
    source, target = config_only(tmp_path / name, resized(MINIATURES[name](), **changes)), f"engine-edgellm-{precision}"
    assert reason in plan(target, on="7.2", source=source, options=TEXT_ONLY).models["m"].refusals[target]
    assert (
        only_engine(plan(f"engine-{precision}", on="7.2", source=source, options=TEXT_ONLY)).builder.name == "llamacpp"
    )


@pytest.mark.parametrize("target", ["engine-edgellm-int4", "engine-llamacpp-q4_k_m"])
def test_experts_that_do_not_fit_are_refused_before_the_weights_are_read(plan, tmp_path, target):
    source = config_only(
        tmp_path / "large", resized(MINIATURES["qwen3_moe"](), hidden_size=2048, num_hidden_layers=200)
    )
    assert "GB to run" in plan(target, on="7.2", source=source).models["m"].refusals[target]


LLAMACPP_ENGINE = "engine-llamacpp-q4_k_m"


@pytest.mark.parametrize(
    ("arguments", "image", "folders"),
    [
        ({"profile": JETSON}, "jetpack6", {"results", "handoff"}),
        ({"profile": CLUSTER, "device": "thor-128gb-jp7.1"}, "jetpack7", {"results", "handoff"}),
        ({"device": "orin-nx-16gb-jp7.2"}, "jetpack7", {"results"}),
        ({"profile": JETSON, "cross_compile": False}, None, {"handoff"}),
    ],
)
def test_a_pc_compiles_llamacpp_for_a_jetson_unless_told_not_to(plan, arguments, image, folders):
    made = plan(LLAMACPP_ENGINE, **arguments)
    engine = only_engine(made)
    assert (engine.image, engine.builds_on_gpu, engine.is_run) == (image, False, False)
    assert {made.folder_of(*pair).parts[0] for pair in made.outputs()} == folders
    assert ("cross/programs" in made.models["m"].handoff_parts) == (len(folders) == 2)


@pytest.mark.parametrize(
    ("board", "suits"), [("agx-orin-64gb-jp6.1", True), ("orin-nx-8gb-jp7.2", False), ("thor-64gb-jp7.0", False)]
)
def test_a_board_takes_the_programs_of_a_handoff_only_if_they_suit_it(board, suits):
    compiling = SimpleNamespace(params={"sm": 87}, image=SimpleNamespace(name="jetpack6"))
    assert run_on(SimpleNamespace(steps=[compiling]), parse_device(board)) == suits


@pytest.mark.parametrize(
    ("target", "arguments", "keeps_layers"),
    [
        (LLAMACPP_ENGINE, {}, True),
        (LLAMACPP_ENGINE, {"draft": "ngram"}, None),
        (LLAMACPP_ENGINE, {"options": {"eval": {"enabled": False}}}, None),
        (LLAMACPP_ENGINE, {"options": {"gguf": {"mtp": False}}}, False),
        ("gguf-q4_k_m", {}, None),
    ],
)
def test_mtp_layers_are_kept_where_an_engine_will_draft_with_them(plan, tmp_path, target, arguments, keeps_layers):
    declaring = miniatures.llama32(model_type="glm4_moe", architectures=["Glm4MoeForCausalLM"])
    declaring.config["num_nextn_predict_layers"] = 1
    model = plan(target, source=declaring.save(tmp_path / "mtp"), device="cpu", **arguments).models["m"]
    assert not model.refusals and model.options.formats["gguf"].mtp is keeps_layers
    assert model.draft.startswith("mtp") == bool(keeps_layers)


def test_a_draft_that_cannot_be_used_is_refused_before_any_work(plan, tmp_path):
    def refusal(target=LLAMACPP_ENGINE, **engine):
        made = plan(f"{target},gguf-q8_0", on="6.2", **engine)
        assert list(made.models) == ["m"] and list(made.models["m"].refusals) == [target]
        return made.models["m"].refusals[target]

    larger = miniatures.llama32()
    larger.config["vocab_size"] += 200
    assert "another vocabulary" in refusal(draft=str(larger.save(tmp_path / "larger")))
    assert "takes mtp, ngram, none or" in refusal(draft="ngrams")
    assert "has no use for this options.engine.kv_cache" in refusal("engine-trtllm-fp16", kv_cache="q8_0")
    assert only_engine(plan("engine-fp16", on="6.2", draft="ngram")).builder.name == "llamacpp"


@pytest.mark.parametrize("amount", ["2", "1,5GB", "-1GB", "half"])
def test_an_amount_to_leave_needs_its_unit(plan, amount):
    with pytest.raises(UserError, match="not an amount of memory"):
        plan(LLAMACPP_ENGINE, device="cpu", leave=amount)


def test_an_option_for_a_device_that_no_target_has_is_not_dropped_in_silence(plan):
    assert "options.engine.leave plays no part" in plan("gguf-q4_k_m", leave="1GB").models["m"].notes[0]


@pytest.mark.parametrize(
    ("on", "image"), [("6.2", "nvidia-ai-iot/vllm"), ("7.0", "vllm-openai"), ("h100", "vllm-openai")]
)
def test_vllm_runs_in_its_own_image_for_each_platform(plan, on, image):
    assert image in only_engine(plan("engine-vllm-int4", on=on)).image.pinned_name


def test_vllm_needs_an_image_of_the_users_on_a_cpu_and_room_for_itself_on_a_board(plan):
    assert "does not run on a CPU" in plan("engine-vllm-int4", device="cpu").models["m"].refusals["engine-vllm-int4"]
    refusal = plan("engine-vllm-int4", on="6.2", leave="4.5GB").models["m"].refusals["engine-vllm-int4"]
    assert "needs about 2.1 GB" in refusal and "ask for engine-llamacpp-" in refusal
