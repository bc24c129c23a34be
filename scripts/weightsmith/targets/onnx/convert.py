"""The step that writes the canonical checkpoint as an ONNX folder."""

from pathlib import Path

from weightsmith.base.jsonfiles import Json, write_json
from weightsmith.base.outputs import HashedFile
from weightsmith.base.step import Job, Progress
from weightsmith.model.names import GENAI_CONFIG
from weightsmith.model.quantized import QUANTIZED, read_quantized
from weightsmith.records.notes import StepNotes, leave_notes
from weightsmith.records.options import read_options
from weightsmith.targets.language_model import read_language_model
from weightsmith.targets.onnx.decoder import choose_precisions
from weightsmith.targets.onnx.fused import FusedDecoder
from weightsmith.targets.onnx.genai_config import genai_config, sampling_warnings
from weightsmith.targets.onnx.graph import DATA_FILE, Graph
from weightsmith.targets.onnx.options import OnnxOptions
from weightsmith.targets.onnx.portable import PortableDecoder
from weightsmith.targets.onnx.support import refuse_inexpressible
from weightsmith.targets.side_files import copy_side_files

GRAPH_FILE = "model.onnx"
FLOAT_OPSET = 18
# The first with INT4, and with a float16 scale for INT8.
QUANTIZED_OPSET = 21


def run(job: Job) -> None:
    """Writes the folder, and notes the generation settings that its runtime would ignore."""
    warnings = write_onnx(job.inputs / "checkpoint", job.output, job.params, job.threads, job.inputs / QUANTIZED)
    leave_notes(StepNotes(warnings=warnings))


def write_onnx(checkpoint: Path, folder: Path, params: Json, threads: int, quantized: Path | None = None) -> list[str]:
    """Writes the graph, its weights and the tokenizer, and returns the warnings."""
    model = read_language_model(checkpoint, params)
    kind, options = params["kind"], read_options(OnnxOptions, params)
    refuse_inexpressible(model.spec, kind, options)
    precisions = choose_precisions(kind, options, model.spec)
    if not precisions.portable:
        write_json(folder / GENAI_CONFIG, genai_config(model, GRAPH_FILE, options.provider))
    copy_side_files(checkpoint, folder, generation=precisions.portable)
    progress = Progress(f"writing onnx-{kind}", model.spec.parameters)
    with HashedFile(folder / DATA_FILE) as data:
        graph = Graph(data, QUANTIZED_OPSET if precisions.bits else FLOAT_OPSET, threads, progress)
        dialect = PortableDecoder if precisions.portable else FusedDecoder
        dialect(graph, model, precisions, read_quantized(quantized, model.spec)).build()
    graph.save(folder / GRAPH_FILE, {"context_length": str(model.spec.context)} | model.marks)
    # A portable graph has no runtime of its own, and generation_config.json is beside it.
    return [] if precisions.portable else sampling_warnings(model, options.provider)
