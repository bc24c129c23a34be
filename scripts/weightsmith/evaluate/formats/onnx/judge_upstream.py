"""The step that decides whether a folder of the ONNX builder's still is its model."""

import re
from dataclasses import replace
from pathlib import Path

import onnx

from weightsmith.base.errors import listing
from weightsmith.base.step import Job
from weightsmith.evaluate.checks.codes import CHECK, calibrated, check_codes
from weightsmith.evaluate.checks.codes import EXACT as EXACT_COPY
from weightsmith.evaluate.checks.exact import ON_SOURCE, check_exact_logits, without_padding
from weightsmith.evaluate.checks.runtime_logits import check_float16_range, check_sample, require_finite
from weightsmith.evaluate.checks.tensors import Stored, check_tensors, nearest, within_steps
from weightsmith.evaluate.formats.onnx.judge import check_texts
from weightsmith.evaluate.formats.onnx.reader import SLACK, decoded_blocks, external_tensor
from weightsmith.evaluate.reference.expected import read_expected
from weightsmith.evaluate.runtimes.observed import EXACT, read_observed
from weightsmith.model.checkpoint import AnyModel, read_any_checkpoint
from weightsmith.model.grid import Grid
from weightsmith.model.names import EMBEDDING
from weightsmith.model.projections import with_experts_apart
from weightsmith.model.quantized import QUANTIZED as CODES
from weightsmith.model.quantized import read_decoded, read_plan
from weightsmith.model.row_index import RowIndex, row_hashes
from weightsmith.model.slices import columns, transposed
from weightsmith.model.tensors import F16, F32, Tensor
from weightsmith.records.verdict import Verdict, judging
from weightsmith.targets.onnx.support import STORED_ENDING

WIDER = "onnx-fp32"
QUANTIZED = re.compile(r"(.+\.MatMul\.weight)_Q([48])")
HEAD = "lm_head.MatMul.weight"


def run(job: Job) -> None:
    """Writes all that differs between the folder, the builder's float32 and the checkpoint."""
    model = read_any_checkpoint(job.inputs / "checkpoint")
    expected, observed = read_expected(job.inputs / "reference"), read_observed(job.inputs / "observed")
    with judging("ran", job.output) as verdict:
        given = _initializers(job.inputs / "artifact")
        verdict.attempt(_check_tensors, model, given, job.inputs, verdict)
        check_texts(job.inputs, model, expected, observed, verdict)
        verdict.attempt(require_finite, job.inputs / "observed", "ONNX Runtime GenAI", WIDER)
        verdict.attempt(check_exact_logits, job.inputs, expected, "ONNX Runtime GenAI", verdict)
        if expected.unused:
            unused = f"{len(expected.unused)} of the source's tensors: {listing(expected.unused, 6)}"
            verdict.warn("left out", f"The builder takes the model from transformers, and so leaves out {unused}.")
        if expected.has_reference and any(tensor.dtype == F16 for tensor in given.values()):
            check_float16_range(expected.peak_activation, WIDER, verdict)
            if not any(map(QUANTIZED.fullmatch, given)):
                # The builder wires float16 otherwise than float32.
                sample, whole = observed.samples[0], expected.windows[0].logits(job.inputs / "reference")
                found = sample.logits(job.inputs / "observed")
                wanted = without_padding(whole[sample.rows], found, expected)
                narrow = replace(sample, check="logits in float16", activations="float16")
                check_sample(narrow, wanted, found, "ONNX Runtime GenAI", verdict, ON_SOURCE)


def _initializers(folder: Path) -> dict[str, Tensor]:
    graph = onnx.load(folder / "model.onnx", load_external_data=False).graph
    stored = (proto for proto in graph.initializer if proto.external_data)
    return {proto.name.removesuffix(STORED_ENDING): external_tensor(folder, proto) for proto in stored}


def _check_tensors(model: AnyModel, given: dict[str, Tensor], inputs: Path, verdict: Verdict) -> None:
    exact = _initializers(inputs / EXACT)
    # A tied embedding is stored once in some precisions, and twice in others.
    known = ({EMBEDDING: transposed(exact[HEAD])} if HEAD in exact else {}) | exact
    wanted, stored, unknown = {}, {}, []
    for label, tensor in given.items():
        match = QUANTIZED.fullmatch(label)
        if match and match[1] in known and f"{match[1]}_zero_points" not in given:
            name, bits = match[1], int(match[2])
            wanted[name], group = transposed(known[name]), tensor.shape[2] * 8 // bits
            padded = decoded_blocks(tensor, given[f"{name}_scales"], None, bits, tensor.shape[1] * group)
            # With no zero point, one end of a block's range is clipped by a step.
            rounding = within_steps(f"{bits} bits", group, 2 ** (bits - 1), 0.5 + 2 * SLACK[bits])
            grid = Grid(group, given[f"{name}_scales"].dtype.name, bits, zero=2 ** (bits - 1), signed_scales=True)
            stored[name] = Stored(label, columns(padded, 0, wanted[name].shape[1]), rounding, grid)
        elif label in known and tensor.dtype in (F32, F16):
            wanted[label], stored[label] = known[label], Stored(label, tensor, nearest(tensor.dtype))
        elif not label.endswith(("_scales", "_zero_points")):
            unknown.append(label)
    if (inputs / CODES).exists():
        stored |= _held_to_codes(model, wanted, stored, inputs / CODES, verdict)
    check_tensors(wanted, stored, verdict)
    if unknown:
        verdict.warn(
            "tensors", f"The gate can't decode {listing(unknown, 3)}, so only the quality figures cover those tensors."
        )


def _held_to_codes(
    model: AnyModel, wanted: dict[str, Tensor], stored: dict[str, Stored], folder: Path, verdict: Verdict
) -> dict[str, Stored]:
    """Returns the matrices that were calibrated. The builder stacks them, so the source's rows are found by value."""
    codes, source, checked = read_decoded(folder), with_experts_apart(model), {}
    index, plan = RowIndex({name: source[name] for name in codes}), read_plan(folder)
    for name, entry in stored.items():
        if QUANTIZED.fullmatch(entry.label) and (rows := index.gathered(row_hashes(wanted[name]), codes)):
            check_codes("the quantiser's codes", rows, replace(entry, rounding=EXACT_COPY))
            checked[name] = replace(entry, rounding=calibrated(next(iter(plan.values()))))
    if checked:
        verdict.passed(CHECK, f"{len(checked)} matrices hold exactly what the quantiser chose.")
    else:
        verdict.warn(CHECK, "No matrix was calibrated, since the quantiser knows none of this architecture's.")
    return checked
