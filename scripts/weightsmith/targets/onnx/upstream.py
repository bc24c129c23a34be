"""The step that runs ONNX Runtime GenAI's builder on the canonical checkpoint."""

import shutil
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx

from weightsmith.base.jsonfiles import read_json, write_json
from weightsmith.base.step import Job
from weightsmith.model.checkpoint import read_any_checkpoint
from weightsmith.model.grid import Grid
from weightsmith.model.names import GENAI_CONFIG
from weightsmith.model.projections import with_experts_apart
from weightsmith.model.quantized import QUANTIZED, from_coded, packed, read_quantized
from weightsmith.model.row_index import RowIndex
from weightsmith.model.tensors import Array, Tensor, raw
from weightsmith.quantize.kept import with_kept_codes
from weightsmith.records.notes import StepNotes, leave_notes
from weightsmith.records.options import read_options
from weightsmith.targets.onnx.builder import build
from weightsmith.targets.onnx.genai_config import sampling_warnings, search, token_ids
from weightsmith.targets.onnx.options import OnnxOptions, builders_grid
from weightsmith.targets.onnx.support import BUILDER_BYTES, UPSTREAM_CONVERTER, refuse_for_upstream
from weightsmith.targets.refusals import refuse_too_large
from weightsmith.targets.side_files import copy_side_files
from weightsmith.targets.staging import loadable_folder
from weightsmith.targets.upstream import converting

SWITCHES = (
    "hf_token=false",
    # Only a GPU can run attention with the norms fused into it, and the gate has none.
    "fuse_qk_norm_gqa=false",
    # With such a cache GenAI fails whenever `max_length` is below the sliding window.
    "windowed_kv_cache=false",
)
OWN_EXPERTS = "The builder rounds the experts into a layout of its own, so they are not calibrated and keep no codes."
NEUTRAL_SEARCH = {"num_beams": 1, "no_repeat_ngram_size": 0}


def run(job: Job) -> None:
    """Writes the builder's folder, with the source's tokenizer and settings, and with our codes if there are any."""
    checkpoint, built = job.inputs / "checkpoint", job.scratch / "built"
    model = read_any_checkpoint(checkpoint)
    kind, options = job.params["kind"], read_options(OnnxOptions, job.params)
    refuse_for_upstream(kind, options)
    refuse_too_large(UPSTREAM_CONVERTER, BUILDER_BYTES * sum(tensor.size for tensor in model.tensors.values()))
    ids, source, grid = token_ids(model), with_experts_apart(model), builders_grid(kind, options)
    codes = with_kept_codes(read_quantized(job.inputs / QUANTIZED), source, grid, job.threads) if grid else {}
    switches = [*SWITCHES, f"block_size={options.block_size}"] if options.block_size else SWITCHES
    # In float16 the builder makes a whole graph only for CUDA. The CPU runs that one too.
    provider = "cuda" if kind == "fp16" else options.provider
    loadable = loadable_folder(checkpoint, job.scratch / "checkpoint")
    with converting("onnx", UPSTREAM_CONVERTER, model, job.params):
        how = {"keeps_stored_types": job.params.get("for_the_gate", False), "hashes_rows": bool(codes)}
        matrices = build(loadable, built, kind, provider, switches, **how)
    warnings = sampling_warnings(model, options.provider)
    if grid and codes:
        warnings += _write_codes(built, matrices, source, codes, grid)
    for path in built.glob("model.onnx*"):
        shutil.move(path, job.output)
    # The builder saves the tokenizer as AutoTokenizer has rebuilt it, which can change token ids.
    copy_side_files(checkpoint, job.output, generation=False)
    config = read_json(built / GENAI_CONFIG)
    if options.provider == "cpu":
        config["model"]["decoder"]["session_options"]["provider_options"] = []
    # The builder copies some settings that GenAI then fails on, and leaves out others.
    config["search"] |= NEUTRAL_SEARCH | {"max_length": config["model"]["context_length"]}
    config["search"] |= search(model, options.provider)
    write_json(job.output / GENAI_CONFIG, config | {"model": config["model"] | ids})
    leave_notes(StepNotes(converter=UPSTREAM_CONVERTER, warnings=warnings))


def _write_codes(
    folder: Path, matrices: Mapping[str, Array], source: Mapping[str, Tensor], codes: Mapping[str, Tensor], grid: Grid
) -> list[str]:
    """Puts our codes and scales in the place of the builder's. Returns a warning on any that have no place."""
    index = RowIndex({name: source[name] for name in codes})
    graph = onnx.load(folder / "model.onnx", load_external_data=False).graph
    places = {proto.name: {entry.key: entry.value for entry in proto.external_data} for proto in graph.initializer}
    with (folder / "model.onnx.data").open("r+b") as data:
        for name, hashes in matrices.items():
            if f"{name}_Q{grid.bits}" not in places or not (matrix := index.gathered(hashes, codes)):
                continue
            for start, stop in matrix.spans():
                rounded = from_coded(matrix.read(start, stop), grid.group, np.dtype(grid.scale_type))
                as_bytes = packed(rounded.codes) if grid.bits == 4 else rounded.codes
                for part, values in ((f"Q{grid.bits}", as_bytes), ("scales", rounded.scales)):
                    data.seek(int(places[f"{name}_{part}"]["offset"]) + start * values[0].nbytes)
                    data.write(raw(values).data)
    has_own_experts = any(node.op_type == "QMoE" for node in graph.node)
    return [OWN_EXPERTS] * has_own_experts
