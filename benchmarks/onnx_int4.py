"""onnx-int4 beside the default int4 of ONNX Runtime GenAI's builder: size, KL and decoding speed.

    uv run benchmarks/onnx_int4.py ['{"block_size": 64}' ...]

Each argument is one more set of ONNX options to measure.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tabulate import tabulate

from building import smollm2
from weightsmith.base.jsonfiles import Json, write_json
from weightsmith.host.files import files_below
from weightsmith.host.images.images import ensure_image
from weightsmith.host.locations import WORKFLOW, work
from weightsmith.host.steps.execution import Console, Task
from weightsmith.host.steps.runner import run_step
from weightsmith.host.steps.table import program_of
from weightsmith.host.store.digests import hash_file
from weightsmith.host.store.manifest import Manifest, load_manifest

SOURCE = smollm2("135M")
THREADS = 2
ROUNDS = 15
PROMPT_TOKENS, NEW_TOKENS = 32, 128


def build_ours(variants: list[Json]) -> dict[str, Path]:
    models = {
        f"v{number}": {"source": SOURCE, "targets": ["hf", "onnx-int4"], "options": {"onnx": options}}
        for number, options in enumerate(variants)
    }
    write_json(Path("config.json"), {"models": models})
    flags = ["--configfile", "config.json", "-s", str(WORKFLOW / "Snakefile"), f"-c{THREADS}", "--quiet", "all"]
    subprocess.run([sys.executable, "-m", "snakemake", *flags], check=True, stdout=sys.stderr)
    return {f"ours {json.dumps(options)}": Path(f"results/v{n}/onnx-int4") for n, options in enumerate(variants)}


def build_theirs() -> Path:
    """The builder comes with the runtime's wheel, and needs the reference image's PyTorch."""
    torch, runtime = (ensure_image(name, THREADS).unpacked() / "opt/env" for name in ("reference", "onnx"))
    packages = next(runtime.glob("lib/python3*/site-packages"))
    start = (
        f"import runpy, sys, torch; sys.path.append({str(packages)!r}); "
        "runpy.run_module('onnxruntime_genai.models.builder', run_name='__main__')"
    )
    flags = ["-i", "results/v0/hf", "-o", "builder", "-p", "int4", "-e", "cpu", "-c", "builder-cache"]
    subprocess.run([str(torch / "bin/python"), "-c", start, *flags], check=True, capture_output=True)
    return Path("builder")


def fidelity(folder: Path) -> Json:
    """By the gate's own step, and so on one text for all."""
    paths = {name: path.absolute() for name, path in files_below(folder).items()}
    artifact = Manifest({name: hash_file(path) for name, path in paths.items()}, {n: str(p) for n, p in paths.items()})
    inputs = {role: load_manifest(Path(work(role, "v0"))) for role in ("checkpoint", "reference")}
    with Path("measure.log").open("w") as log:
        task = Task(program_of("evaluate.onnx.measure"), "onnx")
        measured = run_step(task, inputs | {"artifact": artifact}, Console("measure", log, THREADS)).manifest
    return measured.verdict().quality


def decoding_speeds(folders: dict[str, Path]) -> dict[str, float]:
    """The median tokens a second. The models take turns, so that a busy machine slows all alike."""
    import onnxruntime_genai as genai

    models = {}
    for name, folder in folders.items():
        config = genai.Config(str(folder))
        config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": THREADS}}}}))
        models[name] = genai.Model(config)
    speeds: dict[str, list[float]] = {name: [] for name in models}
    length = PROMPT_TOKENS + 1 + NEW_TOKENS
    for _ in range(ROUNDS):
        for name, model in models.items():
            params = genai.GeneratorParams(model)
            params.set_search_options(min_length=length, max_length=length, do_sample=False)
            generator = genai.Generator(model, params)
            generator.append_tokens(list(range(1000, 1000 + PROMPT_TOKENS)))
            generator.generate_next_token()
            started = time.perf_counter()
            for _ in range(NEW_TOKENS):
                generator.generate_next_token()
            speeds[name].append(NEW_TOKENS / (time.perf_counter() - started))
    return {name: statistics.median(values) for name, values in speeds.items()}


def main() -> None:
    os.environ |= {"ORT_DISABLE_TELEMETRY": "1"}
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        ours = build_ours([{}, *map(json.loads, sys.argv[1:])])
        folders = {"builder": build_theirs(), **ours}
        qualities = {name: fidelity(folder) for name, folder in folders.items()}
        speeds = decoding_speeds(folders)
        sizes = {name: sum(path.stat().st_size for path in folder.iterdir()) / 1e6 for name, folder in folders.items()}
    columns = {"MB": sizes, "mean KL": {name: q["mean_kl"] for name, q in qualities.items()}, "tokens/s": speeds}
    rows = [
        [name, *(f"{values[name]:.4g} ({values[name] / values['builder']:.2f}x)" for values in columns.values())]
        for name in folders
    ]
    print(tabulate(rows, ["", *columns], tablefmt="github"))


if __name__ == "__main__":
    main()
