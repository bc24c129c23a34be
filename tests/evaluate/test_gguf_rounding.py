"""The `tensors` check on every type that llama-quantize writes, with an importance matrix and without."""

from dataclasses import replace

import gguf
import numpy as np
import pytest

from support import oracles
from support.ggufs import Editable
from weightsmith.evaluate.checks.codes import calibrated
from weightsmith.evaluate.checks.tensors import Stored, check_tensor
from weightsmith.evaluate.formats.gguf.rounding import ROW_ERRORS
from weightsmith.evaluate.formats.gguf.tensors import stored_tensors
from weightsmith.model.gguf.file import read_gguf
from weightsmith.model.gguf.grids import GRIDS
from weightsmith.model.tensors import array_tensor
from weightsmith.records.verdict import CheckFailed
from weightsmith.targets.gguf.unmeasured import unmeasured_warnings

pytestmark = pytest.mark.containers

TYPES = [*ROW_ERRORS, "Q8_0"]
NEED_IMPORTANCE = ("IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS")
CASES = [(kind, weighted) for kind in TYPES for weighted in (True, False) if weighted or kind not in NEED_IMPORTANCE]
ROWS, WIDTH = 32, 512
SIZES = {"block_count": len(TYPES), "context_length": 64, "embedding_length": WIDTH, "attention.head_count": 1}


def is_slow(case):
    """llama-quantize first takes many seconds to build the lattices of these types."""
    return case[0].startswith(("IQ1", "IQ2"))


def name_of(kind):
    return f"blk.{TYPES.index(kind)}.ffn_up.weight"


def write(path, architecture, keys, tensors):
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in keys.items():
        writer.add_key_value(
            key, value, gguf.GGUFValueType.UINT32 if isinstance(value, int) else gguf.GGUFValueType.get_type(value)
        )
    for name, values in tensors.items():
        writer.add_tensor(name, values.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@pytest.fixture(scope="module")
def weights():
    """With heavy tails, as trained ones have."""
    return (0.05 * np.random.default_rng(0).standard_t(6, (ROWS, WIDTH))).astype(np.float32)


def quantized(weights, root, cases):
    """Returns two files of llama-quantize's, in which each layer's matrix has another type."""
    importance = np.random.default_rng(1).lognormal(0, 2, (1, WIDTH))
    keys = {f"llama.{key}": value for key, value in SIZES.items()} | {"llama.attention.layer_norm_rms_epsilon": 1e-5}
    source = write(root / "f32.gguf", "llama", keys, dict.fromkeys(map(name_of, TYPES), weights))
    sums = {f"{name_of(kind)}.in_sum2": importance for kind in TYPES}
    counts = {f"{name_of(kind)}.counts": np.ones((1, 1)) for kind in TYPES}
    described = {"imatrix.datasets": ["text"], "imatrix.chunk_count": 1, "imatrix.chunk_size": 64}
    imatrix = write(root / "imatrix.gguf", "imatrix", described, sums | counts)
    for weighted in (True, False):
        flags = [f for k, w in cases if w == weighted for f in ("--tensor-type", f"{name_of(k)}={k.lower()}")]
        flags += ["--imatrix", imatrix] if weighted else []
        oracles.llama_cpp("llama-quantize", *flags, source, root / f"{weighted}.gguf", "Q4_0", 1)
    return {weighted: read_gguf(root / f"{weighted}.gguf") for weighted in (True, False)}


@pytest.fixture(scope="module")
def files(weights, tmp_path_factory):
    return quantized(weights, tmp_path_factory.mktemp("types"), [case for case in CASES if not is_slow(case)])


@pytest.fixture(scope="module")
def slow_files(weights, tmp_path_factory):
    return quantized(weights, tmp_path_factory.mktemp("types"), list(filter(is_slow, CASES)))


def in_row(change):
    def plant(values):
        values[7] = change(values[7])
        return values

    return plant


def noisy(values):
    return values + 2 * values.std() * np.random.default_rng(2).standard_normal(values.shape, np.float32)


FAULTS = {
    "zeros": np.zeros_like,
    "halved": lambda values: values / 2,
    "doubled": lambda values: values * 2,
    "negated": np.negative,
    "half of the columns zero": lambda values: values * (np.arange(WIDTH) < WIDTH // 2),
    "rows reversed": lambda values: values[::-1],
    "noise": noisy,
    "a row of zeros": in_row(np.zeros_like),
    "a shuffled row": in_row(np.flip),
    "a NaN": in_row(lambda row: np.append(row[1:], np.nan)),
}
FINER_FAULTS = {"a tenth smaller": lambda values: values * 0.9, "a halved row": in_row(lambda row: row / 2)}


def passes(weights, stored, plant):
    changed = array_tensor(np.ascontiguousarray(plant(stored.tensor.whole().copy()), np.float32), "planted")
    try:
        check_tensor("the source's", array_tensor(weights, "source"), replace(stored, tensor=changed))
    except CheckFailed:
        return False
    return True


@pytest.mark.parametrize(
    ("kind", "weighted"), [pytest.param(*case, marks=[pytest.mark.release] * is_slow(case)) for case in CASES]
)
def test_a_right_matrix_passes_and_no_ruined_one_does(request, weights, kind, weighted):
    files = request.getfixturevalue("slow_files" if is_slow((kind, weighted)) else "files")
    assert files[weighted].tensors[name_of(kind)].type.name == kind
    stored = stored_tensors(files[weighted])[name_of(kind)]
    assert passes(weights, stored, np.asarray)
    faults = FAULTS | (FINER_FAULTS if kind.lstrip("I").startswith(("Q4", "Q5", "Q6", "Q8")) else {})
    assert [name for name, plant in faults.items() if passes(weights, stored, plant)] == []


def test_the_quantisers_own_codes_may_not_shrink_a_matrix(files, weights):
    stored = Stored("codes", files[False].tensors[name_of("Q4_0")].decoded(), calibrated(GRIDS["Q4_0"]))
    assert passes(weights, stored, np.asarray)
    assert not passes(weights, stored, lambda values: values * 0.6)


def test_a_claim_of_our_calibration_widens_no_bound(files, weights):
    claiming = replace(files[False], metadata={"weightsmith.calibrated": True})
    spread = 0.3 * weights.std() * np.random.default_rng(3).standard_normal(WIDTH, np.float32)
    assert not passes(weights, stored_tensors(claiming)[name_of("Q6_K")], in_row(lambda row: row + spread))


def test_what_an_importance_matrix_has_not_measured_is_named(tmp_path):
    names = [f"blk.0.{name}.weight" for name in ("attn_q", "attn_k", "ffn_up_exps", "ssm_conv1d")]
    file = Editable(write(tmp_path / "model.gguf", "llama", {}, dict.fromkeys(names, np.ones((2, 32)))))
    for name in names[:3]:
        file.tensor_types[name] = gguf.GGMLQuantizationType.Q4_0
        file.tensors[name] = gguf.quantize(file.tensors[name], file.tensor_types[name])
    model = file.save(tmp_path / "quantized.gguf")
    counts = {f"{names[0]}.counts": np.ones((1, 1)), f"{names[2]}.counts": np.array([[4], [0], [9]])}
    (warning,) = unmeasured_warnings(model, write(tmp_path / "imatrix.gguf", "imatrix", {}, counts))
    assert warning.startswith("2 matrices are not calibrated")
    assert all(name in warning for name in (names[1], f"expert 1 of {names[2]}"))
