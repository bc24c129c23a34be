import json
import math
import re

import gguf
import pytest

from support import gate, miniatures, oracles, tokenizers
from support.packing import written
from support.workspace import NO_EVAL, SHORT_EVAL
from weightsmith.base.devices import parse_device
from weightsmith.base.errors import UserError
from weightsmith.engines.builders import LLAMACPP
from weightsmith.engines.footprints import GgufShape
from weightsmith.engines.sizing import nominal_room, size_engine
from weightsmith.host.config.fit import fit_params
from weightsmith.host.plan.plan import Plan
from weightsmith.host.plan.site import Site
from weightsmith.model.gguf.header import read_header
from weightsmith.model.quantized import save_plan
from weightsmith.records.engine_options import EngineOptions
from weightsmith.targets.gguf.auto.choose import best_mix
from weightsmith.targets.gguf.auto.room import measure_room


def plan(source, target, **quantize):
    config = {"models": {"m": {"source": str(source), "targets": [target], "options": {"quantize": quantize}}}}
    return Plan(config, Site("", online=False)).models["m"]


@pytest.mark.parametrize(("fit", "size"), [("90MB", 90e6), (" 1.5 gb", 1.5e9), ("2GiB", 2 << 30), (1000, 1000)])
def test_sizes_as_people_type_them(fit, size):
    assert fit_params(fit, EngineOptions(context=512)) == {"bytes": size, "context": 0}


@pytest.mark.parametrize(
    ("target", "options", "phrase"),
    [
        ("gguf-auto", {}, "needs a size"),
        ("gguf-auto", {"fit": "90 megs"}, "is not a size"),
        ("gguf-auto", {"fit": "-1MB"}, "is not a size"),
        ("gguf-auto", {"fit": "orin-nano-8gb"}, "needs a JetPack"),
        ("gguf-q4_0", {"fit": "90MB"}, "only gguf-auto is made to fit"),
    ],
)
def test_a_wrong_size_is_refused_with_the_config(llama, target, options, phrase):
    with pytest.raises(UserError, match=phrase):
        plan(llama, target, **options)


def room_of(folder, params):
    tensors = read_header(folder / "model.gguf")[1]
    return measure_room(folder, params, [tensor.name for tensor in tensors if len(tensor.shape) > 1])


def test_any_architecture_is_planned_with_our_own_codes(own_cache, tmp_path):
    foreign = miniatures.llama32(model_type="granite", architectures=["GraniteForCausalLM"]).save(tmp_path / "foreign")
    assert not plan(foreign, "gguf-auto", fit="1MB").refusals
    planned = plan(foreign, "gguf-q4_0", method="gptq")
    assert not planned.refusals and planned.has_codes(planned.targets["gguf-q4_0"])


def test_a_device_leaves_room_for_the_kv_cache_of_its_context(normalize, tmp_path):
    (folder := tmp_path / "lossless").mkdir()
    normalize(miniatures.llama32()).gguf("bf16").rename(folder / "model.gguf")

    def room(**engine):
        return room_of(folder, fit_params("orin-nano-8gb-jp6.2", EngineOptions(**engine))).size

    layers, kv_heads, head_dim, mask = 2, 2, 64, 512 * 2
    cache = 2 * layers * kv_heads * head_dim * 2
    assert 5e9 < room(context=1024) < 5.1e9 and room(context=1024) - room(context=3072) == 2048 * (cache + mask)
    assert room(kv_cache="q4_0") - room() == 4096 * cache * 11.5 / 16
    assert room() - room(leave="1.5GB") == 1.5e9
    with pytest.raises(UserError, match=r"KV cache takes 27\d\.\d MB.*Lower options\.engine\.context"):
        room(context=1 << 20, leave="5GB")


@pytest.mark.parametrize("engine", [{}, {"batch": 3, "kv_cache": "q8_0", "leave": "100MB"}])
def test_a_mix_that_fills_a_jetsons_room_is_not_refused_on_it(normalize, tmp_path, engine):
    (folder := tmp_path / "lossless").mkdir()
    checkpoint = normalize(miniatures.llama32())
    checkpoint.gguf("bf16").rename(folder / "model.gguf")
    options, board = EngineOptions(context=512, memory_gb=1.0, **engine), parse_device("orin-nano-8gb-jp6.2")
    room = room_of(folder, fit_params(board.written, options))
    left = room.size - sum(room.costs_of(matrix)["Q8_0"] for matrix in room.matrices.values())
    sizing = size_engine(GgufShape.of_files(checkpoint.gguf("q8_0"), []), LLAMACPP, "q8_0", board, options)
    assert 0 <= nominal_room(board, options).run - sizing.run_bytes - left < 1000


@pytest.fixture
def lossless(normalize, tmp_path):
    """The folders of a lossless GGUF, and of its checkpoint."""
    (folder := tmp_path / "lossless").mkdir()
    checkpoint = normalize(miniatures.llama32())
    checkpoint.gguf("lossless").rename(folder / "model.gguf")
    return folder, checkpoint.folder


def even_losses(room):
    """Every weight matters as much as any other, and each bit leaves a quarter of its loss."""
    weights = {name: math.prod(matrix.shape) for name, matrix in room.matrices.items()}
    return {
        name: {kind: weights[name] / 4 ** (8 * size / weights[name]) for kind, size in room.costs_of(matrix).items()}
        for name, matrix in room.matrices.items()
    }


def test_the_bits_go_where_the_loss_is_and_an_unmeasured_matrix_counts_as_the_median(lossless):
    room = room_of(lossless[0], fit_params("800kB"))
    losses, (up, gate_) = even_losses(room), ("blk.0.ffn_up.weight", "blk.0.ffn_gate.weight")
    losses[up] = {kind: loss * 1e6 for kind, loss in losses[up].items()}
    losses[gate_] = {kind: loss / 1e6 for kind, loss in losses[gate_].items()}
    mix = best_mix(room, losses)
    assert (mix[up], mix[gate_]) == ("Q8_0", "IQ2_XXS")

    def loss_of(mix):
        return sum(losses[name][kind] for name, kind in mix.items())

    without_one = {name: own for name, own in losses.items() if name != "blk.1.ffn_up.weight"}
    assert loss_of(best_mix(room, without_one)) == pytest.approx(loss_of(mix))
    assert best_mix(room, {}).keys() == mix.keys()


@pytest.mark.containers
def test_a_file_has_exactly_the_size_that_was_planned(lossless, tmp_path):
    """At the size of a mix's file that mix is found again, and at one byte less it no longer fits."""
    folder, tensor_map = lossless[0], gate.gguf_map(lossless[1])
    room = room_of(folder, fit_params("800kB"))
    losses = even_losses(room)
    for name, text in (("mix", best_mix(room, losses)), ("losses", losses)):
        (tmp_path / name).mkdir()
        (tmp_path / name / f"{name}.json").write_text(json.dumps(text))
    inputs = {"artifact": folder, "map": tensor_map, "mix": tmp_path / "mix"}
    (job,) = gate.run_in("llamacpp", [gate.lay_out(tmp_path / "plan", "targets.gguf.plan", {"kind": "auto"}, **inputs)])
    (no_codes := tmp_path / "codes").mkdir()
    save_plan(no_codes, {})
    (artifact,) = written((tmp_path / "pack", folder, gate.output(job), no_codes))
    size, inputs = (artifact / "model.gguf").stat().st_size, {"artifact": folder, "losses": tmp_path / "losses"}
    assert 798_000 < size <= 800_000
    jobs = [
        gate.lay_out(tmp_path / str(fit), "targets.gguf.auto.choose", fit_params(fit), **inputs)
        for fit in (size, size - 1)
    ]
    mixes = [json.loads((gate.output(job) / "mix.json").read_text()) for job in gate.run_in("llamacpp", jobs)]
    taken = [sum(room.costs_of(room.matrices[name])[kind] for name, kind in mix.items()) for mix in mixes]
    assert taken[0] == room.size - (800_000 - size) > taken[1]


@pytest.mark.containers
def test_sensitivities_predict_the_kl_that_noise_gives_in_transformers(normalize):
    model = miniatures.llama32(tie_word_embeddings=False)
    modules = ("model.embed_tokens", "lm_head", "model.layers.0.self_attn.k_proj", "model.layers.1.mlp.down_proj")
    names = [f"{module}.weight" for module in modules]
    predicted, measured = oracles.ask("noisy_kl", folder=normalize(model).folder, names=names)
    assert max(measured) > 10 * min(measured)
    assert predicted == pytest.approx(measured, rel=0.3)


@pytest.fixture
def text(tmp_path):
    (tmp_path / "mine.txt").write_text("\n".join(tokenizers.corpus()))
    return tmp_path / "mine.txt"


@pytest.mark.containers
@pytest.mark.release
def test_the_mix_beats_a_fixed_type_with_an_importance_matrix_at_its_size(warm, llama, text):
    quantize = {"method": "gptq", "text": text, "tokens": 1280}
    warm.build(llama, "gguf-q3_k_m", options=SHORT_EVAL | {"quantize": quantize}).ok()
    fixed = warm.record("gguf-q3_k_m")["quality"]
    warm.build(llama, "gguf-auto", options=SHORT_EVAL | {"quantize": quantize | {"fit": fixed["size_bytes"]}}).ok()
    found = warm.record("gguf-auto")["quality"]
    assert 0.97 * fixed["size_bytes"] < warm.gguf("auto").stat().st_size <= fixed["size_bytes"]
    assert found["mean_kl"] < fixed["mean_kl"]


@pytest.mark.containers
@pytest.mark.extended
def test_the_smallest_size_named_is_met_and_its_mix_is_reproduced_without_a_search(warm, llama, text):
    refusal = warm.weightsmith("build", llama, "--name=m", "--to=gguf-auto", "--fit=1kB", "--no-eval")
    smallest = re.search(r"smallest that can be met is --fit (\w+)", refusal.refused().output)[1]
    assert not any(step.startswith("quantize") for step in refusal.ran)
    quantize = {"method": "gptq", "text": text, "tokens": 1280, "fit": smallest}
    warm.build(llama, "gguf-auto", options=NO_EVAL | {"quantize": quantize}).ok()
    assert 0 <= int(smallest.removesuffix("kB")) * 1000 - warm.gguf("auto").stat().st_size < 2000

    record = warm.record("gguf-auto", "provenance.json")["predicate"]["buildDefinition"]["externalParameters"]
    types = [f"{t.name}={t.tensor_type.name}" for t in gguf.GGUFReader(warm.gguf("auto")).tensors if len(t.shape) > 1]
    assert sorted(record["options"]["quantize"]["mix"]) == sorted(types)
    run = warm.weightsmith("reproduce", warm.result("gguf-auto"), "--source", llama, "--source", text).ok()
    assert "verdict: identical" in run.output
    rebuilt = json.loads(next(warm.folder.glob("reproduced/results/m/gguf-auto/provenance.json")).read_text())
    steps = rebuilt["predicate"]["buildDefinition"]["internalParameters"]["steps"]
    assert "mix" in next(step["params"] for step in steps if step["step"] == "targets.gguf.auto.choose")
    assert "targets.gguf.auto.measure" not in [step["step"] for step in steps]


@pytest.mark.containers
@pytest.mark.release
def test_several_sizes_share_one_measurement_and_each_is_a_result_like_any_other(workspace, llama, text):
    quantize = {"text": text, "tokens": 1280, "fit": "700kB, 1kB,0.9MB"}
    options = SHORT_EVAL | {"quantize": quantize}
    run = workspace.build(llama, "gguf-auto", options=options, flags=["--keep-going"]).refused()
    assert "No GGUF of this model fits in 1" in run.output
    assert run.output.index("gguf-auto-1kb room: failed") < run.output.index("gguf-auto losses: ran")
    assert [run.output.count(f"{step}: ran") for step in ("quantize text", "gguf-auto losses")] == [1, 1]
    small, large = (workspace.record(f"gguf-auto-{size}")["quality"] for size in ("700kb", "0.9mb"))
    assert 695_000 < small["size_bytes"] <= 700_000 < 895_000 < large["size_bytes"] <= 900_000
    assert large["mean_kl"] < small["mean_kl"]
    assert (workspace.result("gguf-auto-0.9mb") / "m-auto-0.9mb.gguf").exists()
    assert "gguf-auto-700kb" in (workspace.folder / "results/report.csv").read_text()
    again = workspace.weightsmith("reproduce", workspace.result("gguf-auto-700kb"), "--source", llama, "--source", text)
    assert "verdict: identical" in again.ok().output


@pytest.mark.containers
def test_a_given_mix_is_taken_without_measurements_and_a_wrong_one_is_refused(normalize, tmp_path):
    (folder := tmp_path / "lossless").mkdir()
    normalize(miniatures.llama32()).gguf("bf16").rename(folder / "model.gguf")
    names = list(room_of(folder, fit_params("1MB")).matrices)
    mixes = {
        "": [f"{name}=q4_k" for name in names],
        "more than options.quantize.fit": [f"{name}=Q8_0" for name in names],
        f"write {names[0]}=TYPE": [f"{name}=Q4_K" for name in names[1:]],
        "no matrix `x`": ["x=Q4_K"],
    }
    step, room = "targets.gguf.auto.choose", fit_params("1MB")
    jobs = [
        gate.lay_out(tmp_path / str(n), step, room | {"mix": mix}, artifact=folder)
        for n, mix in enumerate(mixes.values())
    ]
    right, *wrong = gate.run_in("llamacpp", jobs)
    assert json.loads((gate.output(right) / "mix.json").read_text()) == dict.fromkeys(names, "Q4_K")
    assert all(phrase in gate.verdict(job) for phrase, job in zip(list(mixes)[1:], wrong, strict=True))
