"""The plan and the writer of a calibrated GGUF against llama-quantize's own file, and the gate on what they write."""

import json
from types import SimpleNamespace

import gguf
import numpy as np
import pytest

from support import gate, oracles
from support.ggufs import Editable, tensor_digests
from support.packing import planned, random_rounded, written
from weightsmith.base.step import NOTES_FILE
from weightsmith.evaluate.formats.gguf.tensors import check_file_tensors
from weightsmith.model.gguf.converted import Converted
from weightsmith.model.gguf.file import read_gguf
from weightsmith.model.gguf.grids import CALIBRATED_KEY, GRIDS
from weightsmith.model.gguf.names import MXFP4_EXPERTS_KEY
from weightsmith.model.quantized import part_name, read_plan, save_plan, save_rounded
from weightsmith.model.tensor_map import Mapped, save_map, unchanged
from weightsmith.model.tensors import array_tensor
from weightsmith.records.verdict import CheckFailed, Verdict
from weightsmith.targets.gguf.file_types import read_types
from weightsmith.targets.gguf.kinds import IGNORE_IMATRIX, QUANTIZED

pytestmark = pytest.mark.containers

# From 8 layers on, an importance matrix changes the types of the first one.
LAYERS, WIDTH, EXPERTS = 8, 256, 4
COMPUTED, STACK, MATRIX = "blk.3.attn_output.weight", "blk.2.ffn_up_exps.weight", "blk.5.ffn_up.weight"
SHAPES = {
    "token_embd.weight": (12, WIDTH),
    "output.weight": (12, WIDTH),
    "output_norm.weight": (WIDTH,),
    **{
        f"blk.{layer}.{name}.weight": (4, WIDTH)
        for layer in range(LAYERS)
        for name in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_up", "ffn_down")
    },
    STACK: (EXPERTS, 3, WIDTH),
    # llama-quantize drops this one's first axis, and the others fall back to blocks of 32 and to float16.
    "blk.2.ffn_gate_inp_shexp.weight": (1, WIDTH),
    "blk.2.ffn_gate.weight": (5, 96),
    "blk.4.ffn_gate.weight": (5, 21),
}
KEYS = {"block_count": LAYERS, "context_length": 64, "embedding_length": WIDTH, "attention.head_count": 1}
USUAL_KINDS = ("q4_0", "q4_k", "iq4_xs", "iq3_xxs")
OTHER_KINDS = [kind for kind in QUANTIZED if kind not in (*USUAL_KINDS, *IGNORE_IMATRIX, "iq1_s", "iq1_m")]


def save(writer, tensors):
    for name, values in tensors.items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class Model:
    """A lossless GGUF with its map, in which one matrix has no pieces."""

    def __init__(self, root, *, has_mxfp4=False):
        random = np.random.default_rng(0)
        self.weights = {name: np.float32(random.normal(0, 0.05, shape)) for name, shape in SHAPES.items()}
        self.root, self.lossless, self.map = root, root / "lossless", root / "map"
        for folder in (self.lossless, self.map):
            folder.mkdir()
        writer = gguf.GGUFWriter(self.lossless / "model.gguf", "llama")
        writer.add_file_type(gguf.LlamaFileType.ALL_F32)
        writer.add_layer_norm_rms_eps(1e-5)
        for key, value in KEYS.items():
            writer.add_uint32(f"llama.{key}", value)
        if has_mxfp4:
            writer.add_bool(MXFP4_EXPERTS_KEY, True)
        save(writer, self.weights)
        mapped = {name: unchanged(name, shape) for name, shape in SHAPES.items()}
        save_map(self.map, mapped | {COMPUTED: Mapped(SHAPES[COMPUTED])})

    def stock(self, kind):
        """Returns llama-quantize's file, with an importance matrix that has every tensor."""
        writer, importance = gguf.GGUFWriter(self.root / "i", "imatrix"), {}
        writer.add_array("imatrix.datasets", ["t"])
        for key in ("chunk_count", "chunk_size"):
            writer.add_uint32(f"imatrix.{key}", 1)
        for name, shape in SHAPES.items():
            experts = EXPERTS if name == STACK else 1
            importance[f"{name}.in_sum2"] = np.ones((experts, shape[-1]), np.float32)
            importance[f"{name}.counts"] = np.ones((experts, 1), np.float32)
        save(writer, importance)
        path = self.root / f"{kind}.gguf"
        oracles.llama_cpp("llama-quantize", "--imatrix", self.root / "i", self.lossless / "model.gguf", path, kind, 1)
        return path

    def with_random_codes(self, plans):
        """Returns each plan's file, with its codes' folder and their values. Experts are saved apart."""
        codes = {kind: self.root / f"{kind}.codes" for kind in plans}
        values = {kind: save_random_codes(codes[kind], read_plan(plan)) for kind, plan in plans.items()}
        folders = written(*((self.root / kind, self.lossless, plans[kind], codes[kind]) for kind in plans))
        return {
            kind: SimpleNamespace(path=folder / "model.gguf", codes=codes[kind], values=values[kind])
            for kind, folder in zip(plans, folders, strict=True)
        }

    def built(self, kinds):
        return self.with_random_codes(planned(self.root, self.lossless, self.map, kinds))


def save_random_codes(folder, plan):
    folder.mkdir()
    save_plan(folder, plan)
    values = {}
    for number, (name, grid) in enumerate(plan.items()):
        names = [part_name(name, expert) for expert in range(EXPERTS)] if name == STACK else [name]
        runs = {each: random_rounded(grid, SHAPES[name][-2:], (number, place)) for place, each in enumerate(names)}
        save_rounded(folder / f"{number}.safetensors", runs)
        values[name] = np.concatenate([run.values(grid) for run in runs.values()]).reshape(SHAPES[name])
    return values


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return Model(tmp_path_factory.mktemp("plan"))


@pytest.fixture(scope="module")
def built(model):
    return model.built(USUAL_KINDS)


def assert_like_stock(model, kind, ours):
    stock = model.stock(kind)
    found, wanted = Editable(ours.path), Editable(stock)
    assert list(found.tensor_types.items()) == list(wanted.tensor_types.items())
    assert found.keys.pop(CALIBRATED_KEY) is True
    assert found.keys == {key: value for key, value in wanted.keys.items() if not key.startswith("quantize.imatrix.")}
    assert all(found.key_types[key] == wanted.key_types[key] for key in found.keys)
    assert ours.path.stat().st_size <= stock.stat().st_size
    on_grids = {name for name, each in found.tensor_types.items() if each.name in GRIDS}
    assert ours.values.keys() == on_grids - {COMPUTED}
    for name, data in found.tensors.items():
        assert data.shape == wanted.tensors[name].shape
        values = gguf.dequantize(data, found.tensor_types[name])
        if name in ours.values:
            assert np.array_equal(values, ours.values[name]), name
        elif name == COMPUTED:
            assert np.linalg.norm(values - model.weights[name]) < 0.45 * np.linalg.norm(model.weights[name])
        else:
            assert np.array_equal(data, wanted.tensors[name]), name


@pytest.mark.parametrize("kind", USUAL_KINDS[:3])
def test_the_file_has_the_stock_types_and_keys_with_our_codes_in_no_more_bytes(model, built, kind):
    assert_like_stock(model, kind, built[kind])


@pytest.mark.release
def test_so_has_every_other_kind(model, built):
    for kind, ours in (model.built(OTHER_KINDS) | {"iq3_xxs": built["iq3_xxs"]}).items():
        assert_like_stock(model, kind, ours)


def test_a_matrix_without_codes_is_named(built):
    notes = json.loads((built["q4_k"].path.parents[1] / NOTES_FILE).read_text())
    (warning,) = notes["warnings"]
    assert warning.startswith("1 of 52 tensors are rounded plainly") and COMPUTED in warning
    assert not notes["nothing_calibrated"]


def test_a_mix_is_planned_as_it_is_given_and_types_without_a_grid_get_llama_quantizes_bytes(tmp_path):
    model = Model(tmp_path, has_mxfp4=True)
    (plan,) = planned(tmp_path, model.lossless, model.map, ["q5_k_s"]).values()
    stock = {name: kind for name, kind in read_types(plan).tensors.items() if kind != "F32"}
    assert stock[STACK] == "MXFP4"
    mix = stock | {MATRIX: "Q8_0", "blk.0.attn_q.weight": "IQ2_XXS", COMPUTED: "Q3_K"}
    (tmp_path / "mix").mkdir()
    (tmp_path / "mix/mix.json").write_text(json.dumps(mix))
    inputs = {"artifact": model.lossless, "map": model.map, "mix": tmp_path / "mix"}
    (job,) = gate.run_in("llamacpp", [gate.lay_out(tmp_path / "job", "targets.gguf.plan", {"kind": "auto"}, **inputs)])
    ours = model.with_random_codes({"auto": gate.output(job)})["auto"].path
    found = tensor_digests(ours)
    assert {name: kind for name, (kind, *_) in found.items() if kind != "F32"} == mix
    assert read_gguf(ours).metadata["general.file_type"] == gguf.LlamaFileType.MOSTLY_Q5_K_M
    flags = [flag for name in (STACK, MATRIX, COMPUTED) for flag in ("--tensor-type", f"{name}={mix[name]}")]
    oracles.llama_cpp("llama-quantize", *flags, model.lossless / "model.gguf", tmp_path / "plain.gguf", "Q4_0", 1)
    wanted = tensor_digests(tmp_path / "plain.gguf")
    assert all(found[name] == wanted[name] for name in (STACK, MATRIX, COMPUTED))


def judged(model, ours, inputs):
    """The source is taken to be what the codes stand for, so that only the file can be at fault."""
    (inputs / "quantized").symlink_to(ours.codes)
    tensors = {name: array_tensor(values, name) for name, values in (model.weights | ours.values).items()}
    verdict, job = Verdict("decoded"), SimpleNamespace(inputs=inputs, threads=1)
    check_file_tensors(read_gguf(ours.path), Converted({}, tensors, {}, frozenset()), job, verdict, gguf.dequantize)
    return {check.name: check.detail for check in verdict.checks}


@pytest.mark.parametrize("kind", USUAL_KINDS)
def test_the_gate_holds_every_planned_tensor_against_its_codes(model, built, kind, tmp_path):
    assert judged(model, built[kind], tmp_path)["codes"].startswith("51 matrices hold exactly")


def flipped(byte, bit):
    def plant(blocks):
        blocks[1, byte] ^= 1 << bit

    return plant


def swapped_blocks(blocks):
    blocks[[1, 2]] = blocks[[2, 1]]


FAULTS = {
    "a group's scale": ("q4_k", MATRIX, flipped(4, 0)),
    "a group's minimum": ("q4_k", STACK, flipped(8, 0)),
    "one code of the embedding": ("q4_k", "token_embd.weight", flipped(100, 0)),
    "the sign of a scale of the head": ("q4_k", "output.weight", flipped(192, 7)),
    "k-quant blocks": ("q4_k", MATRIX, swapped_blocks),
    "an IQ group's scale": ("iq3_xxs", MATRIX, flipped(69, 4)),
    "a sign": ("iq3_xxs", MATRIX, flipped(66, 0)),
    "an entry": ("iq3_xxs", "blk.5.attn_q.weight", flipped(2, 0)),
    "IQ blocks": ("iq3_xxs", STACK, swapped_blocks),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_least_fault_in_the_file_departs_from_the_codes(model, built, fault, tmp_path):
    kind, name, plant = FAULTS[fault]
    file = Editable(built[kind].path)
    plant(file.tensors[name].reshape(-1, file.tensors[name].shape[-1]))
    damaged = SimpleNamespace(**vars(built[kind]) | {"path": file.save(tmp_path / "model.gguf")})
    with pytest.raises(CheckFailed, match=name) as failure:
        judged(model, damaged, tmp_path)
    assert failure.value.check == "codes"
