"""The step that runs llama-quantize on a lossless GGUF."""

import re
import shutil
from pathlib import Path

from weightsmith.base.jsonfiles import Json
from weightsmith.base.step import Job, Progress
from weightsmith.model.gguf.file import read_gguf
from weightsmith.model.gguf.header import read_header
from weightsmith.model.gguf.names import IMATRIX_FILE, MODEL_FILE, MXFP4_EXPERTS, MXFP4_EXPERTS_KEY
from weightsmith.model.gguf.projector import find_projector
from weightsmith.records.notes import StepNotes, leave_notes
from weightsmith.targets.gguf.kept import float_matrices, holds, kept_types, overwrite, with_kept_types
from weightsmith.targets.gguf.kinds import IGNORE_IMATRIX, main_type
from weightsmith.targets.gguf.tools import run_tool
from weightsmith.targets.gguf.unmeasured import unmeasured_warnings

TENSOR_COUNTER = re.compile(r"\[\s*(\d+)/\s*(\d+)\]")
# A tensor's line in llama-quantize's dry run. It ends with the new type, if that is another.
TENSOR_LINE = re.compile(r"\[\s*\d+/\s*\d+\] (?P<name>\S+) +- .*type = +(?P<old>\w+), size = [^(]*(\((?P<new>\w+)\))?")
# These weights lie on MXFP4's grid already, so any other type would round them a second time.
KEEP_MXFP4 = ["--tensor-type", f"{MXFP4_EXPERTS}=mxfp4"]
# A reranker's two rows of the head, whose rounding would go straight into every score.
KEEP_SCORING_ROWS = ["--tensor-type", r"^cls\.output\.weight$=f32"]


def run(job: Job) -> None:
    """Writes the type asked for, and copies any projector beside it."""
    kind = job.params["kind"]
    lossless = job.inputs / "artifact" / MODEL_FILE
    imatrix = job.inputs / "imatrix" / IMATRIX_FILE
    matrices = float_matrices(lossless)
    kept, types = kept_types(matrices, main_type(kind), job.threads), {}
    if kept:
        # All types are stated, since llama-quantize loses count of the layers where it is told only some.
        types = with_kept_types(usual_types(lossless, kind.upper(), imatrix), kept, matrices, job.threads)
    progress = Progress(f"quantising to {kind}", 1000)

    def watch(line: str) -> None:
        if counter := TENSOR_COUNTER.match(line):
            progress.reach(1000 * int(counter[1]) // int(counter[2]))

    run_tool(
        [
            "llama-quantize",
            *(["--imatrix", str(imatrix)] if imatrix.exists() else []),
            *(_types_of(types, job.scratch) if types else []),
            *fixed_types(read_header(lossless)[0]),
            lossless,
            job.output / MODEL_FILE,
            kind.upper(),
            str(job.threads),
        ],
        f"Ask for another type than gguf-{kind}.",
        watch,
    )
    for name, place in read_gguf(job.output / MODEL_FILE).tensors.items():
        # A wider type, or one that llama-quantize has fallen back to, may hold a matrix that the main one does not.
        is_kept = kept.get(name) == place.type.name
        if is_kept or (name in matrices and holds(place.type.name, matrices[name], job.threads)):
            overwrite(place, matrices[name], job.threads)
    if imatrix.exists() and kind not in IGNORE_IMATRIX:
        leave_notes(StepNotes(warnings=unmeasured_warnings(job.output / MODEL_FILE, imatrix)))
    if projector := find_projector(job.inputs / "artifact"):
        shutil.copyfile(projector, job.output / projector.name)


def usual_types(lossless: Path, label: str, imatrix: Path) -> dict[str, str]:
    """Returns the type that llama-quantize gives each tensor, in its order. The importance matrix need not exist."""
    keys, tensors = read_header(lossless)
    arguments = [*(["--imatrix", str(imatrix)] if imatrix.exists() else []), *fixed_types(keys)]
    lines: list[str] = []
    run_tool(
        ["llama-quantize", "--dry-run", *arguments, lossless, label], "Ask for gguf-q8_0 or gguf-bf16.", lines.append
    )
    types = {found["name"]: (found["new"] or found["old"]).upper() for found in map(TENSOR_LINE.match, lines) if found}
    if types.keys() != {tensor.name for tensor in tensors}:
        raise RuntimeError("llama-quantize's dry run does not list the file's tensors in the form of TENSOR_LINE.")
    return types


def fixed_types(keys: Json) -> list[str]:
    """Returns llama-quantize's arguments for the tensors that have one type in every kind of file."""
    is_reranker = any(key.endswith(".classifier.output_labels") for key in keys)
    return [*(KEEP_MXFP4 if MXFP4_EXPERTS_KEY in keys else []), *(KEEP_SCORING_ROWS if is_reranker else [])]


def _types_of(mix: Json, scratch: Path) -> list[str]:
    path = scratch / "types.txt"
    path.write_text("".join(f"^{re.escape(name)}$={kind}\n" for name, kind in mix.items()))
    return ["--tensor-type-file", str(path)]
