"""TensorRT-LLM#1668, #1477, llama.cpp#11554, Olive#2277: alpha and rsLoRA ignored, whole modules lost."""

import filecmp
import json
import shutil

import gguf
import numpy as np
import pytest
from safetensors.numpy import save_file

from support import gate, miniatures, oracles
from support.steps import mean_kl
from support.workspace import SHORT_EVAL
from weightsmith.sources.lora import reader

Q = "base_model.model.model.layers.0.self_attn.q_proj"
IDS = list(range(0, 1000, 7))


@pytest.fixture
def adapter(tmp_path, llama):
    def save(tensors=(), **changes):
        folder = tmp_path / "adapter"
        folder.mkdir(exist_ok=True)
        config = {"peft_type": "LORA", "base_model_name_or_path": str(llama), "r": 4, "lora_alpha": 8} | changes
        (folder / "adapter_config.json").write_text(json.dumps(config))
        factors = {f"{Q}.lora_A.weight": np.ones((4, 256), "f4"), f"{Q}.lora_B.weight": np.ones((256, 4), "f4")}
        kept = {name: values for name, values in (factors | dict(tensors)).items() if values is not None}
        save_file(kept, folder / "adapter_model.safetensors")
        return folder

    return save


@pytest.mark.parametrize(
    ("changes", "phrase"),
    [
        ({"use_dora": True}, "lacks its lora_magnitude_vector"),
        ({"use_dora": True, "tensors": {f"{Q}.lora_magnitude_vector": np.ones(3, "f4")}}, "has the shape [3]"),
        ({"peft_type": "IA3"}, "IA3"),
        ({"init_lora_weights": "pissa"}, "pissa"),
        ({"alora_invocation_tokens": [1]}, "Activated LoRA"),
        ({"use_something_new": True}, "`use_something_new`"),
        ({"trainable_token_indices": [3]}, "holds no rows for them"),
        ({"r": 8}, "the rank 8"),
        ({"rank_pattern": {"(": 2}}, "not valid"),
        ({"base_model_name_or_path": "/scratch/gone"}, "options.normalize.base"),
        ({"tensors": {f"{Q}.lora_B.weight": None}}, "lacks its other factor"),
        ({"tensors": {f"{Q}.lora_magnitude_vector": np.ones(256, "f4")}}, "lora_magnitude_vector"),
        ({"tensors": {f"{Q}.lora_A.weight": np.full((4, 256), np.nan, "f4")}}, "lora_A.weight holds NaN"),
    ],
)
def test_what_cannot_be_merged_is_refused_by_name(refused, adapter, changes, phrase):
    refused(adapter(**changes), phrase)


def test_another_base_can_be_named_and_must_fit(normalize, refused, adapter, tmp_path):
    other = miniatures.llama32(seed=1)
    merged = normalize(adapter(base_model_name_or_path=None), base=str(other.save(tmp_path / "other"))).weights
    name = "model.layers.0.self_attn.q_proj.weight"
    assert np.array_equal(merged[name], (other.weights[name].astype("f4") + 8).astype(miniatures.BF16))
    fused = miniatures.phi3().save(tmp_path / "fused")
    refused(adapter(), "q_proj, which the base does not have", base=str(fused))


FOREIGN = {"model_type": "granite", "architectures": ["GraniteForCausalLM"]}
V = "model.layers.0.self_attn.v_proj"


def slight_adapter(adapter, folder, share, **config):
    """Returns the base, an adapter whose change to V is `share` of that matrix, and the change."""
    base, random = miniatures.llama32(**config), np.random.default_rng(0)
    weight = base.weights[f"{V}.weight"].astype("f8")
    down, up = (random.normal(size=shape).astype("f4") for shape in ((4, weight.shape[1]), (len(weight), 4)))
    up *= share * np.linalg.norm(weight) / np.linalg.norm(2 * up @ down)
    tensors = dict.fromkeys((f"{Q}.lora_A.weight", f"{Q}.lora_B.weight"))
    tensors |= {f"base_model.model.{V}.lora_A.weight": down, f"base_model.model.{V}.lora_B.weight": up}
    source = adapter(tensors, base_model_name_or_path=str(base.save(folder / "base")), target_modules=[V])
    return base, source, 2 * up.astype("f8") @ down


def share_lost(merged, base, change):
    return np.linalg.norm(merged.astype("f8") - base.weights[f"{V}.weight"].astype("f8") - change) / np.linalg.norm(
        change
    )


@pytest.mark.parametrize("config", [{}, FOREIGN], ids=["native", "foreign"])
@pytest.mark.parametrize(("share", "dtype"), [(1 / 2000, "float32"), (1 / 100, "float32"), (1 / 20, "bfloat16")])
def test_a_change_that_the_bases_type_would_lose_stays_in_float32(normalize, adapter, tmp_path, config, share, dtype):
    """unsloth#3091."""
    base, source, change = slight_adapter(adapter, tmp_path, share, **config)
    checkpoint = normalize(source)
    assert share_lost(checkpoint.weights[f"{V}.weight"], base, change) < (1e-3 if dtype == "float32" else 0.1)
    # transformers loads a model in its config's type.
    assert checkpoint.weights[f"{V}.weight"].dtype.name == checkpoint.json()["dtype"] == dtype
    assert {values.dtype.name for name, values in checkpoint.weights.items() if V not in name} == {"bfloat16"}
    assert ("stay in float32" in checkpoint.notes) == (dtype == "float32")


def test_a_slight_change_reaches_a_float32_gguf_and_the_other_formats_take_the_mix(normalize, adapter, tmp_path):
    base, source, change = slight_adapter(adapter, tmp_path, 1 / 2000)
    checkpoint = normalize(source)
    (stored,) = (each for each in gguf.GGUFReader(checkpoint.gguf("f32")).tensors if each.name == "blk.0.attn_v.weight")
    assert share_lost(stored.data, base, change) < 1e-3
    base.weights = {name: values.astype("f4") for name, values in checkpoint.weights.items()}
    widened = normalize(base)
    for target in ("onnx-fp16", "trtllm-bf16", "mlc-q0f16", "vllm-fp8"):
        files = [max(each.convert(target).iterdir(), key=lambda p: p.stat().st_size) for each in (checkpoint, widened)]
        assert filecmp.cmp(*files, shallow=False), target


@pytest.mark.parametrize("config", [{}, FOREIGN], ids=["native", "foreign"])
def test_a_slight_change_to_a_whole_saved_module_is_kept(normalize, adapter, tmp_path, config):
    base = miniatures.llama32(**config)
    norm = base.weights["model.norm.weight"].astype("f4") * np.float32(1.0005)
    source = adapter(
        {"base_model.model.model.norm.weight": norm}, base_model_name_or_path=str(base.save(tmp_path / "b"))
    )
    assert np.array_equal(normalize(source).weights["model.norm.weight"], norm)


@pytest.mark.containers
def test_the_gate_finds_an_adapter_that_was_rounded_away(normalize, adapter, tmp_path, monkeypatch):
    cases = {}
    for kind, config in (("native", {}), ("foreign", FOREIGN)):
        source = shutil.move(
            slight_adapter(adapter, tmp_path / kind, 1 / 2000, **config)[1], tmp_path / kind / "adapter"
        )
        cases[kind, "kept"] = normalize(source)
        with monkeypatch.context() as patch:
            patch.setattr(reader, "MOST_SHARE_LOST", 2)
            cases[kind, "rounded"] = normalize(source)
    jobs = [
        gate.lay_out(
            checkpoint.folder.with_name("judge"),
            "evaluate.source.judge",
            source=tmp_path / kind / "adapter",
            base=tmp_path / kind / "base",
            checkpoint=checkpoint.folder,
        )
        for (kind, _), checkpoint in cases.items()
    ]
    for (_, state), verdict in zip(cases, map(gate.verdict, gate.run_in("reference", jobs)), strict=True):
        assert isinstance(verdict, dict) == (state == "kept"), verdict
        assert state == "kept" or "Rounding the merged weights has lost" in verdict


def without_digits(definition):
    definition["pre_tokenizer"] = definition["pre_tokenizer"]["pretokenizers"][-1]


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        (lambda definition: None, "the same as the base's"),
        (without_digits, "it lacks the pre-tokenizer's step `Digits`. So a text may get other tokens"),
        (lambda d: d.update(normalizer={"type": "NFC"}), "it adds the step `NFC` to the normalizer."),
        (lambda d: d["pre_tokenizer"]["pretokenizers"][0].update(individual_digits=False), "`individual_digits`"),
        (lambda d: d["pre_tokenizer"]["pretokenizers"].reverse(), "steps in another order"),
        (lambda d: d.update(post_processor=None), "puts nothing before a text, and not `<|begin_of_text|>`"),
        (lambda d: d["model"]["merges"].pop(), "it has other merges"),
        (lambda d: d["added_tokens"][-1].update(content="<new>"), "has other tokens in the place of"),
    ],
)
def test_how_an_adapters_tokenizer_differs_from_its_bases_is_named(normalize, adapter, tmp_path, change, phrase):
    """transformers 5 drops SmolLM2's `Digits` when it saves the tokenizer."""
    base = miniatures.llama32()
    bytes_ = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    steps = {"type": "Sequence", "pretokenizers": [{"type": "Digits", "individual_digits": True}, bytes_]}
    base.files["tokenizer.json"] = base.files["tokenizer.json"] | {"pre_tokenizer": steps}
    source = adapter(base_model_name_or_path=str(base.save(tmp_path / "base")))
    definition = json.loads((tmp_path / "base/tokenizer.json").read_text())
    change(definition)
    (source / "tokenizer.json").write_text(json.dumps(definition))
    assert phrase in normalize(source).notes


@pytest.mark.containers
def test_merged_adapters_match_peft(workspace, normalize, tmp_path):
    bases = {"tied": miniatures.llama32(), "phi3": miniatures.phi3(), "bf16": miniatures.llama32()}
    bases["foreign"] = miniatures.llama32(**FOREIGN)
    for name in ("tied", "phi3", "foreign"):
        bases[name].weights = {key: values.astype(np.float32) for key, values in bases[name].weights.items()}
    tied, phi3, bf16, foreign = (model.save(tmp_path / name) for name, model in bases.items())
    patterns = {"rank_pattern": {"v_proj": 2, r"layers\.1\..*q_proj": 12}, "alpha_pattern": {"down_proj": 3}}
    attention = {"target_modules": ["q_proj", "v_proj"]}
    adapters = {
        "patterns": (tied, {"target_modules": "all-linear", "use_rslora": True, "lora_alpha": 16, **patterns}, {}),
        "fused": (phi3, {"target_modules": ["qkv_proj", "gate_up_proj", "lm_head"], "r": 4}, {"pickled": True}),
        "embedding": (tied, {"target_modules": ["embed_tokens", "q_proj"]}, {}),
        "copy": (tied, attention | {"modules_to_save": ["embed_tokens", "norm"]}, {}),
        "kept-tied": (tied, attention | {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}, {}),
        "grown": (tied, attention | {"modules_to_save": ["embed_tokens", "lm_head"]}, {"new_tokens": ["<new>"]}),
        "tokens": (tied, attention | {"trainable_token_indices": [700, 7, 14]}, {}),
        "two-tables": (
            phi3,
            {"target_modules": ["qkv_proj"], "trainable_token_indices": {"embed_tokens": [7], "lm_head": [9, 3]}},
            {},
        ),
        "new-tokens": (tied, attention | {"trainable_token_indices": [1024, 21]}, {"new_tokens": ["<new>"]}),
        "rounded": (bf16, attention, {}),
        "slight": (bf16, attention, {"step": 1e-4}),
        "dora": (tied, {"target_modules": "all-linear", "use_dora": True, "use_rslora": True, **patterns}, {}),
        "dora-tables": (phi3, {"target_modules": ["embed_tokens", "qkv_proj", "lm_head"], "use_dora": True}, {}),
        "dora-foreign": (foreign, attention | {"use_dora": True}, {}),
    }
    folders = {name: tmp_path / f"adapter-{name}" for name in adapters}
    requests = [{"base": b, "config": c, "folder": folders[name], **more} for name, (b, c, more) in adapters.items()]
    oracles.ask("peft_adapters", adapters=requests, ids=IDS)
    # A pickle needs the image's PyTorch.
    (fused,) = gate.run_in(
        "reference", [gate.lay_out(tmp_path / "fused", "sources.normalize", source=folders["fused"], base=phi3)]
    )
    fused = gate.run_here(gate.lay_out(tmp_path / "fused-hf", "targets.hf.convert", checkpoint=gate.output(fused)))
    merged = {name: normalize(folder) for name, folder in folders.items() if name != "fused"}
    results = [merged[name].folder if name in merged else gate.output(fused) for name in adapters]
    oracles.ask("load_folders", folders=[*results, tied], ids=IDS, output=tmp_path)
    for number, name in enumerate(adapters):
        divergence = mean_kl(np.load(f"{folders[name]}.npy"), np.load(tmp_path / f"logits-{number}.npy"))
        # A sum rounded to bfloat16 is off by up to 2^-9.
        assert divergence < (1e-3 if name == "rounded" else 1e-9), name
    assert mean_kl(np.load(f"{folders['rounded']}.npy"), np.load(tmp_path / f"logits-{len(adapters)}.npy")) > 1e-2
    ties = {name for name in merged if merged[name].json()["tie_word_embeddings"]}
    assert ties == {"patterns", "kept-tied", "tokens", "new-tokens", "rounded", "slight", "dora", "dora-foreign"}
    assert merged["grown"].json("tokenizer.json")["added_tokens"][-1]["content"] == "<new>"

    gated = {name: merged[name] for name in merged if name not in ("patterns", "copy", "kept-tied", "slight")}
    jobs = [
        gate.lay_out(
            tmp_path / f"judge-{name}",
            "evaluate.source.judge",
            source=folders[name],
            base=adapters[name][0],
            checkpoint=gated[name].folder,
        )
        for name in gated
    ]
    assert [gate.verdict(job)["checks"][0]["name"] for job in gate.run_in("reference", jobs)] == ["merged weights"] * 9
    # The rule hands the base to the judge, which a dry run shows.
    planned = workspace.build(folders["grown"], "hf", options=SHORT_EVAL, flags=["-n"]).ok().output
    assert "m/base.json" in planned.partition("rule judge_checkpoint:")[2].partition("output:")[0]
