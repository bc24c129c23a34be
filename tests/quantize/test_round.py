"""The rounding step, on matrices that a map lays out, and what it says of those that it can't calibrate."""

import json
from dataclasses import asdict, replace

import numpy as np
import pytest

from support import gate, miniatures, tokenizers
from support.foreign import save_foreign
from support.kernel import kernel_folder
from support.rounded import rounded_model, symmetric
from support.steps import Normalized
from weightsmith.base.step import NOTES_FILE
from weightsmith.model.checkpoint import read_any_checkpoint
from weightsmith.model.gguf.grids import GRIDS
from weightsmith.model.grid import Scheme
from weightsmith.model.names import EMBEDDING
from weightsmith.model.quantized import read_decoded, save_plan
from weightsmith.model.tensor_map import Mapped, Piece, mapped_tensor, save_map, unchanged
from weightsmith.model.tensors import widened

pytestmark = pytest.mark.containers

GRID, WIDTH = GRIDS["Q4_0"], 256
QUERIES, VALUES = (f"model.layers.0.self_attn.{name}_proj.weight" for name in "qv")
DOWN = "model.layers.0.mlp.down_proj.weight"
ALL, SHUFFLED = range(WIDTH), tuple(np.random.default_rng(0).permutation(WIDTH).tolist())
LAYOUTS = {
    "as it is": Piece(QUERIES, ALL, ALL),
    "shuffled columns": Piece(QUERIES, ALL, SHUFFLED),
    "scaled": Piece(QUERIES, SHUFFLED, ALL, scale=0.3),
}
MAPS = {
    "layouts": {name: Mapped((WIDTH, WIDTH), (piece,)) for name, piece in LAYOUTS.items()},
    # Square, so only its values show that the model multiplies by it from the other side.
    "turned": {"turned": Mapped((WIDTH, WIDTH), (Piece(QUERIES, ALL, ALL, transposed=True),))},
}


def llama(**weights):
    """Its first layer's inputs are its embedding's rows but for their size, and are correlated."""
    model, random = miniatures.llama32(num_hidden_layers=1), np.random.default_rng(0)
    count = len(model.weights[EMBEDDING])
    rows = random.standard_normal((count, 48)) @ random.standard_normal((48, WIDTH))
    rows += random.standard_normal(rows.shape)
    weights |= {EMBEDDING: rows / 100, "model.layers.0.input_layernorm.weight": np.ones(WIDTH)}
    return replace(model, weights=model.weights | {n: each.astype(miniatures.BF16) for n, each in weights.items()})


class Case:
    def __init__(self, root, source, tensor_map=None, text=None):
        self.checkpoint = Normalized(source, root).folder
        self.tensors = read_any_checkpoint(self.checkpoint).tensors
        for name in ("text", "plan"):
            (root / name).mkdir()
        (root / "text/text.txt").write_text(text or "\n".join(tokenizers.corpus())[:1200])
        given = {"checkpoint": self.checkpoint, "calibration": root / "text"}
        self.measuring = gate.lay_out(root / "sensitivity", "quantize.sensitivity", **given)
        given |= {"sensitivity": self.measuring / "out", "kernel": kernel_folder()}
        if tensor_map:
            save_map(root / "plan", tensor_map)
            save_plan(root / "plan", dict.fromkeys(tensor_map, GRID))
            given |= {"plan": root / "plan", "map": root / "plan"}
        self.job = gate.lay_out(root / "round", "quantize.round", asdict(Scheme(GRID)), **given)

    @property
    def values(self):
        return {name: each.whole() for name, each in read_decoded(gate.output(self.job)).items()}

    @property
    def notes(self):
        return json.loads((gate.output(self.job).parent / NOTES_FILE).read_text())


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    root = tmp_path_factory.mktemp("round")
    huge = llama(**{DOWN: np.linspace(-(2.0**20), 3e5, WIDTH * 512).reshape(WIDTH, 512)})
    models = {
        **{name: (llama(), tensor_map) for name, tensor_map in MAPS.items()},
        "huge": (huge, {DOWN: unchanged(DOWN, (WIDTH, 512))}),
        "dead": (llama(**{DOWN: np.zeros((WIDTH, 512)), VALUES: np.zeros((128, WIDTH))}), None),
        "on the grid": (rounded_model(llama(), symmetric, lambda name, _: "self_attn" in name), None),
    }
    found = {
        name: Case(root / name, model.save(root / name / "source"), tensor_map)
        for name, (model, tensor_map) in models.items()
    }
    found["one token"] = Case(root / "qwen3_moe", save_foreign(root, "qwen3_moe")["qwen3_moe"], text="a")
    gate.run_in("reference", [job for case in found.values() for job in (case.measuring, case.job)])
    return found


def output_error(case, name):
    mapped = (MAPS["layouts"] | MAPS["turned"])[name]
    inputs = widened(case.tensors[EMBEDDING].whole())[:, list(mapped.pieces[0].columns)]
    wanted = widened(mapped_tensor(mapped, case.tensors).whole())
    return np.square(inputs @ (case.values[name] - wanted).T).mean() / np.square(inputs @ wanted.T).mean()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_matrix_gains_as_much_in_any_layout(cases, layout):
    case = cases["layouts"]
    assert output_error(case, layout) == pytest.approx(output_error(case, "as it is"), rel=0.1)
    assert output_error(case, layout) < 0.5 * output_error(cases["turned"], "turned")
    assert max(len(np.unique(group)) for group in case.values[layout].reshape(-1, GRID.group)) <= 16
    assert not case.notes["warnings"] and not case.notes["nothing_calibrated"]


def test_what_the_runtime_multiplies_from_the_other_side_is_rounded_plainly_and_named(cases):
    (warning,) = cases["turned"].notes["warnings"]
    assert warning.startswith("1 of 1 matrices are not calibrated") and QUERIES in warning
    assert cases["turned"].notes["nothing_calibrated"]


def test_an_expert_that_no_token_reached_is_rounded_plainly_and_named(cases):
    """The token goes to two of four experts in each of two layers. All experts' first matrices share its input."""
    case = cases["one token"]
    (warning,) = case.notes["warnings"]
    assert warning.startswith(f"4 of {len(case.values)} matrices are not calibrated")
    assert warning.count("mlp.experts.") == warning.count("down_proj") == 3 and not case.notes["nothing_calibrated"]
    for name, values in case.values.items():
        source = widened(case.tensors[name].whole())
        assert np.linalg.norm(values - source) < 0.2 * np.linalg.norm(source), name


def test_a_matrix_that_lies_on_the_grid_keeps_its_values_and_the_others_are_calibrated(cases):
    case = cases["on the grid"]
    kept = [name for name, values in case.values.items() if np.array_equal(values, case.tensors[name].whole())]
    assert sorted(kept) == [f"model.layers.0.self_attn.{part}_proj.weight" for part in "koqv"]
    assert DOWN in case.values and not case.notes["warnings"] and not case.notes["nothing_calibrated"]


def test_matrices_of_zeros_stay_so_and_do_no_harm_to_those_whose_inputs_or_gradients_they_take(cases):
    case = cases["dead"]
    assert len(case.values) == 8 and not case.notes["warnings"]
    for name, values in case.values.items():
        source = widened(case.tensors[name].whole())
        assert np.linalg.norm(values - source) <= 0.2 * np.linalg.norm(source), name


def test_a_weight_that_the_scales_cannot_hold_is_refused(cases):
    assert "holds 1.04858e+06, which float16 can't hold" in (cases["huge"].job / "error.txt").read_text()
