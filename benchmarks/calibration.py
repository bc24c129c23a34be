"""Calibrated rounding beside plain rounding and auto-round: quality, time and memory.

    uv run benchmarks/calibration.py [--size 360M] [--to T,T] [--built-in-only] [--auto-round STEPS]

The model writes its own calibration text. Neither evaluation text played a part in tuning.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tabulate import tabulate
from uv import find_uv_bin

from watching import Measured, measure
from weightsmith.host.images.images import ensure_image
from weightsmith.host.locations import PACKAGE, WORKFLOW, cache_folder, work
from weightsmith.host.store.manifest import load_manifest
from weightsmith.jsonfiles import Json, read_json, write_json

HERE = Path(__file__).absolute().parent
TARGETS = "trtllm-int4,onnx-int4,mlc-q4f16_1,vllm-int4,gguf-q4_0"
TEXTS: dict[str, Json] = {"built-in": {}, "prose": {"text": str(HERE / "prose.txt")}}
METHODS = ("rtn", "gptq")
THREADS = 2
CAP_MB = 4000
PEER = ("auto-round==0.16.1", "datasets==5.2.0", "py-cpuinfo==9.0.0")


def build(source: str, targets: list[str], models: dict[str, Json], cap_mb: int | None = None) -> Measured:
    """Takes each model's options by its name."""
    settings = {name: {"source": source, "targets": targets, "options": options} for name, options in models.items()}
    write_json(Path("config.json"), {"models": settings})
    flags = ["--configfile", "config.json", "-s", str(WORKFLOW / "Snakefile"), f"-c{THREADS}"]
    return measure([sys.executable, "-m", "snakemake", *flags], Path.cwd(), {}, cap_mb=cap_mb)


def use_empty_store() -> None:
    """The images stay the user's own."""
    for part in ("images", "tools", "packages"):
        (cache_folder() / part).mkdir(parents=True, exist_ok=True)
        Path("cache").mkdir(exist_ok=True)
        Path("cache", part).symlink_to(cache_folder() / part)
    os.environ["WEIGHTSMITH_CACHE"] = str(Path("cache").absolute())


def as_folder(role: str, model: str) -> Path:
    manifest, folder = load_manifest(Path(work(role, model))), Path("links", model, role)
    folder.mkdir(parents=True)
    for name in manifest.files:
        (folder / name).symlink_to(manifest.path(name))
    return folder


def auto_round(steps: int, texts: list[str]) -> list[float]:
    """Its CPU seconds, and its mean KL on each text. It has the grid of vllm-int4."""
    install = ["pip", "install", "--quiet", "--python-version=3.12", "--target=peer", *PEER]
    # It asks for PyTorch, which the image has.
    Path("excluded.txt").write_text("torch\ntransformers\naccelerate\n")
    subprocess.run([find_uv_bin(), *install, "--excludes=excluded.txt"], check=True)
    prefix, model = ensure_image("reference", THREADS).unpacked() / "opt/env", f"gptq-{texts[0]}"
    # The image's own packages come first, so that only what it lacks is the peer's.
    packages = next(prefix.glob("lib/python3*/site-packages"))
    variables = {"PYTHONPATH": f"{packages}:peer:{PACKAGE.parent}", "LD_LIBRARY_PATH": str(prefix / "lib")}
    inputs: list[str | Path] = [
        as_folder("checkpoint", model),
        as_folder("quantize/calibration", model) / "text.txt",
        str(steps),
    ]
    references = [as_folder("reference", f"gptq-{text}") for text in texts]
    command: list[str | Path] = [prefix / "bin/python", HERE / "auto_round_peer.py", *inputs, *references]
    output = subprocess.check_output(command, env=os.environ | variables | {"OMP_NUM_THREADS": str(THREADS)}, text=True)
    figures: list[float] = json.loads(output.splitlines()[-1])
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", default="135M", choices=["135M", "360M", "1.7B"])
    parser.add_argument("--to", default=TARGETS)
    parser.add_argument("--built-in-only", action="store_true")
    parser.add_argument("--auto-round", type=int, metavar="STEPS")
    arguments = parser.parse_args()
    source, targets = f"HuggingFaceTB/SmolLM2-{arguments.size}-Instruct", arguments.to.split(",")
    texts = ["built-in"] if arguments.built_in_only else list(TEXTS)
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        use_empty_store()
        build(source, ["hf"], {"timed": {"eval": {"enabled": False}}})
        for target in targets:
            options = {"quantize": {"method": "gptq"}, "eval": {"enabled": False}}
            cost = build(source, [target], {"timed": options}, CAP_MB)
            steps = load_manifest(Path(work(f"{target}/artifact", "timed"))).steps
            own = ", ".join(f"{step.step} {step.seconds:.0f} s" for step in steps if step.step.startswith("quantize."))
            print(f"{target}: {cost.seconds:.0f} s, {cost.anonymous_mb:.0f} MB ({own})", flush=True)
        models = {f"{m}-{text}": {"quantize": {"method": m}, "eval": TEXTS[text]} for m in METHODS for text in texts}
        build(source, targets, models)
        rows = []
        for target in targets:
            for text in texts:
                plain, ours = (read_json(Path(f"results/{m}-{text}/{target}/eval.json"))["quality"] for m in METHODS)
                sizes, kls = ([each[key] for each in (plain, ours)] for key in ("size_bytes", "mean_kl"))
                rows.append([target, text, plain["tokens"], *sizes, *kls, kls[1] / kls[0], ours["top1_agreement"]])
        headers = ["", "text", "tokens", "plain bytes", "bytes", "plain KL", "KL", "ratio", "top-1"]
        print(tabulate(rows, headers, tablefmt="github", floatfmt=".3g"), flush=True)
        if arguments.auto_round:
            seconds, *divergences = auto_round(arguments.auto_round, texts)
            print(f"auto-round: {seconds:.0f} s of CPU time, mean KL {dict(zip(texts, divergences, strict=True))}")


if __name__ == "__main__":
    main()
