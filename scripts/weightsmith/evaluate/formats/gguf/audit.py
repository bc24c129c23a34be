"""The step behind `weightsmith audit`: how somebody's GGUF file differs from the model that it claims to be.

The file is held against the model's conversion by llama.cpp's converter or ours, which the tensor map gives unrounded.
"""

import math
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

from gguf import GGMLQuantizationType as TensorType

from weightsmith.base.errors import listing
from weightsmith.base.jsonfiles import Json, write_json
from weightsmith.base.step import Job, Progress
from weightsmith.evaluate.checks.codes import calibrated
from weightsmith.evaluate.checks.settings import FLOAT32_TOLERANCE
from weightsmith.evaluate.checks.tensors import Rounding, Stored, check_tensor
from weightsmith.evaluate.formats.gguf.audit_tokenizer import TOKENS, template_differences, tokenizer_differences
from weightsmith.evaluate.formats.gguf.keys import (
    ARCHITECTURE,
    HARMLESS,
    KeyAccount,
    differing_keys,
    family_differences,
)
from weightsmith.evaluate.formats.gguf.layouts import DRAFT_LAYERS, as_laid_out_in
from weightsmith.evaluate.formats.gguf.rounding import (
    ROW_ERRORS,
    has_importance_matrix,
    is_coarse,
    rounding_for_audit,
    rounding_of,
)
from weightsmith.evaluate.formats.gguf.settings import check_file_settings
from weightsmith.evaluate.formats.gguf.tensors import stored_tensors, without_rope
from weightsmith.evaluate.metrics.layers import relative_error
from weightsmith.evaluate.reference.settings import family_settings
from weightsmith.model.checkpoint import AnyModel
from weightsmith.model.gguf.converted import Converted, read_converted
from weightsmith.model.gguf.file import GgufFile
from weightsmith.model.gguf.grids import CALIBRATED_KEY, GRIDS
from weightsmith.model.gguf.names import ROPE_TENSORS
from weightsmith.model.grid import CORRECTION_SHARE
from weightsmith.model.native import Model, read_with_family
from weightsmith.model.notes import Notes
from weightsmith.model.tensor_map import MAP
from weightsmith.model.tensors import BF16, F16, Tensor, cast
from weightsmith.records.inspection import AUDIT_FILE, Audit
from weightsmith.records.verdict import CheckFailed, Verdict
from weightsmith.running.loading import read_config
from weightsmith.sources.gguf.parts import read_parts
from weightsmith.sources.options import NormalizeOptions
from weightsmith.sources.source import open_source

SETTINGS = "settings and rope"
# Another machine's exp or pow may differ in the last bits, as in Mamba's -exp(A_log).
COMPUTED = Rounding("float32 arithmetic", lambda wanted, given: abs(given - wanted) <= abs(wanted) * 2**-21)
ROPE_FACTORS = Rounding(
    "float32 arithmetic", lambda wanted, given: abs(given - wanted) <= abs(wanted) * FLOAT32_TOLERANCE
)


def run(job: Job) -> None:
    """Writes the differences by subject, the doubts, and remarks on what was not compared."""
    source = open_source(job.inputs / "artifact", NormalizeOptions(), Notes())
    file, model = read_parts(source.weight_files), read_with_family(job.inputs / "checkpoint")
    wanted = as_laid_out_in(file, read_converted(job.inputs / MAP, model.tensors), model)
    audit = Audit({SETTINGS: [], "tensors": [], "tokenizer": []}, [], {"tensors": []})
    audit.differences[SETTINGS] += _settings(file, wanted.metadata, model, job.inputs / "checkpoint")
    _compare_tensors(file, wanted, audit, with_rope=not isinstance(model, Model))
    try:
        audit.differences["tokenizer"] += tokenizer_differences(file.metadata, wanted.metadata, model, source)
        audit.differences["chat template"] = list(template_differences(file.metadata, wanted.metadata, model.tokenizer))
        keys = KeyAccount(file.metadata, model, wanted.metadata)
    except (TypeError, KeyError, AttributeError):
        audit.differences["tokenizer"].append("A key is missing, or its value is of the wrong kind.")
    else:
        audit.differences[SETTINGS] += keys.settings
        audit.differences["tokenizer"] += keys.tokenizer
        if keys.unknown:
            unknown = listing(keys.unknown, 40)
            audit.remarks.append(f"llama.cpp does not read these keys, and they were not compared: {unknown}.")
    write_json(job.output / AUDIT_FILE, asdict(audit))


def _settings(file: GgufFile, wanted: Json, model: AnyModel, checkpoint: Path) -> Iterator[str]:
    if (architecture := file.metadata.get(ARCHITECTURE)) != wanted[ARCHITECTURE]:
        yield f"The architecture is {architecture!s:.60}, and the source's is {wanted[ARCHITECTURE]}."
        return
    if not isinstance(model, Model):
        stated, wanted = _own_settings(file.metadata), _own_settings(wanted)
        yield from differing_keys(stated, wanted, stated.keys() | wanted.keys())
        return
    # A family's keys are read as llama.cpp reads them, since converters have spelled them in many ways over the years.
    try:
        check_file_settings(file, family_settings(read_config(checkpoint)), Verdict("decoded"))
    except CheckFailed as failure:
        yield failure.detail
    except (TypeError, KeyError, ValueError, ArithmeticError):
        yield "A size or a rope setting is missing from the file, or is no number."
    yield from family_differences(file.metadata, model.spec)


def _own_settings(metadata: Json) -> Json:
    """Returns the architecture's keys, with llama.cpp's defaults for those that older converters leave out."""
    own, tokens = f"{metadata[ARCHITECTURE]}.", metadata.get(TOKENS)
    stated = {key: value for key, value in metadata.items() if key.startswith(own) and not HARMLESS.fullmatch(key)}
    width, heads = stated.get(f"{own}embedding_length"), stated.get(f"{own}attention.head_count")
    defaults = {"attention.head_count_kv": heads, "expert_count": 0, "expert_used_count": 0, DRAFT_LAYERS: 0}
    if isinstance(tokens, list):
        defaults["vocab_size"] = len(tokens)
    if isinstance(width, int) and isinstance(heads, int) and heads:
        defaults |= dict.fromkeys(("attention.key_length", "attention.value_length"), width // heads)
    return {own + key: value for key, value in defaults.items()} | stated


def _compare_tensors(file: GgufFile, wanted: Converted, audit: Audit, *, with_rope: bool) -> None:
    tensors, stored, differences = wanted.tensors, stored_tensors(file), audit.differences["tensors"]
    if not with_rope:
        tensors, stored = without_rope(tensors), without_rope(stored)
    differences += [f"{name} is in the file, and not in the source." for name in stored if name not in tensors]
    differences += [f"{name} is missing." for name in tensors if name not in stored]
    shared = [name for name in tensors if name in stored]
    exact, excused, progress = set(), [], Progress("comparing the tensors", len(shared))
    for name in shared:
        kind = file.tensors[name].type
        rounding = rounding_for_audit(kind)
        if kind == TensorType.F32 and name in wanted.computed:
            rounding = ROPE_FACTORS if name in ROPE_TENSORS else COMPUTED
        entry = replace(stored[name], rounding=rounding)
        try:
            if check_tensor(name, tensors[name], entry):
                exact.add(name)
        except CheckFailed as failure:
            if kind == TensorType.F32 or not _came_through_16_bits(tensors[name], entry):
                if _claim_may_explain(file, tensors[name], entry, kind):
                    excused.append(name)
                else:
                    differences.append(failure.detail)
        progress.advance()
    audit.remarks.append(
        f"{len(exact)} of {len(tensors)} tensors are exact. A change within a type's rounding can't be seen."
    )
    if excused:
        audit.doubts["tensors"].append(
            f"Some weights of {listing(excused, 3)} are further from the source than plain rounding puts them. The "
            "importance matrix or calibration that the file claims could explain that, and so could an edit."
        )
    # gpt-oss's experts are MXFP4 in the source too.
    rounded = {file.tensors[name].type for name in shared if name not in exact}
    if coarse := sorted(kind.name for kind in rounded if is_coarse(kind)):
        audit.doubts["tensors"].append(f"{listing(coarse)} round so coarsely that a changed model would look the same.")


def _is_within(tensor: Tensor, stored: Stored) -> bool:
    try:
        check_tensor(stored.label, tensor, stored)
    except CheckFailed:
        return False
    return True


def _came_through_16_bits(tensor: Tensor, stored: Stored) -> bool:
    """Most people quantise a 16-bit GGUF, so a source of another type has been rounded twice."""
    return any(_is_within(cast(tensor, dtype), stored) for dtype in (F16, BF16) if dtype != tensor.dtype)


def _claim_may_explain(file: GgufFile, tensor: Tensor, stored: Stored, kind: TensorType) -> bool:
    """Returns whether the importance matrix or the calibration that a file claims could have moved a tensor so far.

    Both move error to the weights that matter little, which shows in single rows and not in a whole matrix. Our
    calibration also moves a whole matrix, to make up for the error of those before it.
    """
    most = ROW_ERRORS.get(kind.name, 0)
    if CALIBRATED_KEY in file.metadata and (grid := GRIDS.get(kind.name)):
        rounding, most = calibrated(grid), math.hypot(most, CORRECTION_SHARE * grid.leeway.row_error)
    elif has_importance_matrix(file):
        rounding = rounding_of(kind, weighted=True)
    else:
        return False
    return _is_within(tensor, replace(stored, rounding=rounding)) and relative_error(tensor, stored.tensor) <= most
