"""Time and memory of Weightsmith beside the pinned upstream converters, on random weights in Llama 3.2's shapes.

    uv run benchmarks/converting.py [--folder FOLDER] [--shape SHAPE] [--rounds N] [PART ...]

All parts take about half an hour on two cores, 45 GB of disk, and 12 GB of memory for the ONNX builder.
"""

import argparse
import hashlib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from tabulate import tabulate

from checkpoints import SHAPES, llama3_ranks, save_huggingface, save_in_shards, save_meta
from watching import Measured, bytes_below, measure
from weightsmith.base.jsonfiles import Json, read_json, write_json
from weightsmith.host.images.images import ensure_image
from weightsmith.host.images.rootfs import PREFIX
from weightsmith.host.locations import WORKFLOW, cache_folder

TIMED = (("gguf-f16", False), ("gguf-q8_0", False), ("gguf-q8_0", True), ("onnx-int4", False))
"""Each target, and whether its source is in shards."""
GATE_CAP_MB = 6000
MOST_TIMES_THE_SOURCE = 2
WRITERS = ("gguf-q8_0", "onnx-int4", "onnx-portable-int4", "trtllm-fp16", "mlc-q4f16_1")
BATCH_TARGETS = ("hf", "gguf-f16", "gguf-bf16", "gguf-q4_k_m", "onnx-fp16", *WRITERS)
Rows = Iterator[dict[str, str]]


@dataclass(frozen=True)
class Bench:
    root: Path
    shape: str | None
    """Takes the place of the usual one in the parts `speed`, `gate` and `foreign`."""
    rounds: int

    def source(self, shape: str) -> Path:
        folder = self.root / shape
        if not (folder / "tokenizer_config.json").exists():
            folder.mkdir(exist_ok=True)
            save_huggingface(shape, llama3_ranks(self.root), folder)
        return folder

    def in_shards(self, shape: str) -> Path:
        folder = self.root / f"{shape}-in-shards"
        if not (folder / "tokenizer_config.json").exists():
            folder.mkdir(exist_ok=True)
            save_in_shards(self.source(shape), folder)
        return folder

    def clear(self) -> None:
        """Leaves the images, and no step, result or remembered digest of a source."""
        shutil.rmtree(self.root / "run", ignore_errors=True)
        (self.root / "run/cache").mkdir(parents=True)
        for part in ("images", "tools"):
            (self.root / "run/cache" / part).symlink_to(cache_folder() / part)
        self.run(
            "warm",
            sys.executable,
            "-c",
            "from weightsmith.host.images.images import find_image as f; f('convert'); f('onnx')",
        )

    def run(self, place: str, *command: str | Path, cap_mb: float | None = None) -> Measured:
        variables = {"WEIGHTSMITH_CACHE": str(self.root / "run/cache"), "ORT_DISABLE_TELEMETRY": "1"}
        return measure(
            command,
            self.root / "run" / place,
            variables,
            cap_mb=cap_mb,
            watched=self.root / "run/cache" if cap_mb else None,
        )

    def build(self, source: Path, *targets: str, place: str = "ours", gate: bool = False) -> Measured:
        command = [str(Path(sys.executable).with_name("weightsmith")), "build", str(source), "--name", "m"]
        flags = ["--to", ",".join(targets), *([] if gate else ["--no-eval"])]
        return self.run(place, *command, *flags, cap_mb=GATE_CAP_MB if gate else None)

    def steps(self) -> list[Json]:
        paths = sorted((self.root / "run/cache/store/steps").iterdir(), key=lambda path: path.stat().st_ctime)
        return [read_json(path) for path in paths]

    def step(self, prefix: str) -> Json:
        (step,) = (step for step in self.steps() if step["step"].startswith(prefix))
        return step

    def upstream(self, source: Path, target: str) -> Measured:
        """Unpacked and with no container, which is their fastest."""
        programs, (name, _, kind) = ensure_image("upstream", 2).unpacked() / PREFIX / "bin", target.partition("-")
        if name == "gguf":
            script: list[str | Path] = [
                *("-m", "convert_hf_to_gguf"),
                source,
                "--outtype",
                kind,
                "--outfile",
                "m.gguf",
            ]
        else:
            script = ["-m", "onnxruntime_genai.models.builder", "-i", source, "-o", "m", "-p", kind, "-e", "cpu"]
        return self.run("theirs", "env", f"LD_LIBRARY_PATH={programs.with_name('lib')}", programs / "python", *script)


def _warmed(source: Path) -> Path:
    """In the page cache, for every tool alike."""
    for path in source.glob("*.safetensors"):
        subprocess.run(["cat", path], stdout=subprocess.DEVNULL, check=True)
    return source


def _cell(seconds: float, mb: float) -> str:
    return f"{seconds:.1f} s, {mb:,.0f} MB"


def _step_cell(step: Json) -> str:
    return _cell(step["seconds"], step["peak_memory_bytes"] / 1e6)


def _floor(source: Path, artifact_bytes: int) -> float:
    """The seconds that two cores need to read and hash the source and to hash the artifact, as a provenance needs."""
    started = time.process_time()
    for path in source.glob("*.safetensors"):
        with path.open("rb") as file:
            hashlib.file_digest(file, "sha256")
    return (time.process_time() - started) * (1 + artifact_bytes / bytes_below(source)) / 2


def speed(bench: Bench) -> Rows:
    """One shape beside upstream: medians, with the tools taking turns."""
    shape = bench.shape or "1B"
    for target, is_sharded in TIMED:
        source, rounds = bench.in_shards(shape) if is_sharded else bench.source(shape), []
        for _ in range(bench.rounds):
            bench.clear()
            theirs = bench.upstream(_warmed(source), target)
            bench.clear()
            ours = bench.build(_warmed(source), target)
            reading, step = bench.step("sources.normalize"), bench.step("targets.")
            floor = _floor(source, bytes_below(bench.root / "run/ours/results"))
            rounds.append((floor, theirs.seconds, reading["seconds"], step["seconds"], ours.seconds, ours.cpu_seconds))
        floor, upstream, normalizing, writing, whole, cpu = map(statistics.median, zip(*rounds, strict=True))
        yield {
            "target": f"{target}, from two shards" if is_sharded else target,
            "hashing alone": f"{floor:.1f} s",
            "upstream": _cell(upstream, theirs.largest_mb),
            "normalize": _cell(normalizing, reading["peak_memory_bytes"] / 1e6),
            "our step": f"{_cell(writing, step['peak_memory_bytes'] / 1e6)}: {upstream / writing:.1f}x",
            "our whole build": f"{_cell(whole, ours.largest_mb)}: {upstream / whole:.1f}x",
            "its CPU time": f"{cpu:.1f} s",
        }


def memory(bench: Bench) -> Rows:
    """The peak RSS of every streaming step."""
    peaks = {shape: dict(_peaks(bench, shape)) for shape in ("1B", "3B")}
    for step in peaks["1B"]:
        yield {"step": step} | {shape: f"{own[step] / 1e6:,.0f} MB" for shape, own in peaks.items()}


def _peaks(bench: Bench, shape: str) -> Iterator[tuple[str, int]]:
    source = bench.source(shape)
    bench.clear()
    bench.build(source, *WRITERS)
    for step in sorted(bench.steps(), key=lambda step: step["step"]):
        label = f"{step['step'].split('.')[1]}-{step['params'].get('kind')}"
        yield label if label in WRITERS else "normalize from safetensors", step["peak_memory_bytes"]
    with tempfile.TemporaryDirectory(dir=bench.root) as scratch:
        gguf = (bench.root / "run/ours/results/m/gguf-q8_0/m-q8_0.gguf").rename(Path(scratch, "m.gguf"))
        yield "normalize from a q8_0 GGUF", _normalizing_peak(bench, gguf)
        gguf.unlink()
        save_meta(shape, llama3_ranks(bench.root), source, Path(scratch))
        yield "normalize from Meta's files", _normalizing_peak(bench, Path(scratch))


def _normalizing_peak(bench: Bench, source: Path) -> int:
    bench.clear()
    bench.build(source, "hf")
    return int(bench.step("sources.normalize")["peak_memory_bytes"])


def gate(bench: Bench) -> Rows:
    """The whole gate for gguf-q8_0, which fails past the cap on its memory or that on its disk."""
    return _gate(bench, bench.source(bench.shape or "3B"))


def foreign(bench: Bench) -> Rows:
    """The same for those weights as a Granite, which only transformers and llama.cpp's converter know."""
    source = bench.source(bench.shape or "3B")
    folder = source.with_name(f"{source.name}-foreign")
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(source, folder, copy_function=os.link, ignore=shutil.ignore_patterns("config.json"))
    granite = {"model_type": "granite", "architectures": ["GraniteForCausalLM"], "attention_multiplier": 0.1}
    write_json(
        folder / "config.json",
        read_json(source / "config.json") | granite | {"rope_scaling": None, "rope_parameters": None},
    )
    return _gate(bench, folder)


def _gate(bench: Bench, source: Path) -> Rows:
    bench.clear()
    whole = bench.build(source, "gguf-q8_0", gate=True)
    yield from ({"step": step["step"], "cost": _step_cell(step)} for step in bench.steps())
    passed = read_json(bench.root / "run/ours/results/m/gguf-q8_0/eval.json")["passed"]
    yield {"step": f"all processes together (passed: {passed})", "cost": _cell(whole.seconds, whole.total_mb)}
    yield {"step": "the same without mapped files", "cost": f"{whole.anonymous_mb:,.0f} MB"}
    # This source is local. A download would lie in the cache too.
    ratio = whole.disk_bytes / bytes_below(source)
    yield {
        "step": "the cache and its scratch files, at most",
        "cost": f"{whole.disk_bytes / 1e6:,.0f} MB: {ratio:.2f} times the source, or {ratio + 1:.2f} with its download",
    }
    if ratio + 1 > MOST_TIMES_THE_SOURCE and source.name.startswith("3B"):
        sys.exit(f"With its download, the cache would hold {ratio + 1:.2f} times the source.")


def scale(bench: Bench) -> Rows:
    """How the time of a run for gguf-q8_0 grows with the model, and with the number of models."""
    for shape in ("0.3B", "3B"):
        bench.clear()
        source = _warmed(bench.source(shape))
        for label, place in (
            ("first build", "ours"),
            ("nothing to do", "ours"),
            ("all cached, in a new folder", "new"),
        ):
            yield {"run": f"{shape}, {label}", "time": f"{bench.build(source, 'gguf-q8_0', place=place).seconds:.1f} s"}
    models = {f"m{number}": {"source": str(bench.source("1B")), "targets": BATCH_TARGETS} for number in range(100)}
    write_json(config := bench.root / "run/batch.json", {"models": models})
    dry = bench.run(
        "batch", sys.executable, "-m", "snakemake", "--configfile", config, "-s", WORKFLOW / "Snakefile", "-n"
    )
    yield {"run": f"dry, 100 models with {len(BATCH_TARGETS)} targets each", "time": f"{dry.seconds:.1f} s"}


PARTS: dict[str, Callable[[Bench], Rows]] = {part.__name__: part for part in (speed, memory, gate, foreign, scale)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--folder", type=Path, help="keeps the checkpoints here, for the next time")
    parser.add_argument("--shape", choices=SHAPES, help="for speed (default: 1B), and gate and foreign (default: 3B)")
    parser.add_argument("--rounds", type=int, default=3, help="of the part speed")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - PARTS.keys():
        parser.error(f"no such part: {', '.join(unknown)}")
    for name in ("convert", "onnx", "llamacpp", "reference", "upstream"):
        ensure_image(name, 2)
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench((arguments.folder or Path(scratch)).absolute(), arguments.shape, arguments.rounds)
        bench.root.mkdir(parents=True, exist_ok=True)
        for name in arguments.parts or PARTS:
            print(f"\n{PARTS[name].__doc__}\n\n{tabulate(list(PARTS[name](bench)), 'keys', 'github')}", flush=True)
        shutil.rmtree(bench.root / "run")


if __name__ == "__main__":
    main()
