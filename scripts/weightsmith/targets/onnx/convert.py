"""The step that writes the canonical checkpoint as an ONNX folder."""

from pathlib import Path

from weightsmith.jsonfiles import Json, write_json
from weightsmith.outputs import HashedFile
from weightsmith.step import Job, Progress
from weightsmith.targets.language_model import read_for
from weightsmith.targets.onnx.fused import FusedDecoder
from weightsmith.targets.onnx.genai_config import GENAI_CONFIG, genai_config
from weightsmith.targets.onnx.graph import DATA_FILE, Graph
from weightsmith.targets.onnx.portable import PortableDecoder
from weightsmith.targets.onnx.recipe import read_recipe
from weightsmith.targets.onnx.support import refuse_inexpressible
from weightsmith.targets.side_files import copy_side_files

GRAPH_FILE = "model.onnx"
FLOAT_OPSET = 18
# The first with INT4, and with a float16 scale for INT8.
QUANTIZED_OPSET = 21


def run(job: Job) -> None:
    write_onnx(job.inputs / "checkpoint", job.output, job.params, job.threads)


def write_onnx(checkpoint: Path, folder: Path, params: Json, threads: int) -> None:
    model = read_for("onnx", checkpoint, params)
    refuse_inexpressible(model.spec, params)
    recipe = read_recipe(params, model.spec)
    if not recipe.portable:
        write_json(folder / GENAI_CONFIG, genai_config(model, GRAPH_FILE, recipe.provider))
    copy_side_files(checkpoint, folder, generation=recipe.portable)
    progress = Progress(f"writing onnx-{params['kind']}", model.spec.parameters)
    with HashedFile(folder / DATA_FILE) as data:
        graph = Graph(data, QUANTIZED_OPSET if recipe.bits else FLOAT_OPSET, threads, progress)
        (PortableDecoder if recipe.portable else FusedDecoder)(graph, model, recipe).build()
    graph.save(folder / GRAPH_FILE, {"context_length": str(model.spec.context)} | model.marks)
