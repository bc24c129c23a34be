"""Calibrated rounding beside plain rounding and auto-round: quality, time and memory.

    uv run benchmarks/calibration.py [--size 360M] [--to T,T] [--tokens N] [--built-in-only] [--auto-round STEPS]

The model writes its own calibration text. Neither evaluation text played a part in tuning.
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path

from tabulate import tabulate
from uv import find_uv_bin

from building import HERE, SIZES, TEXTS, as_folder, build, reference_python, smollm2, use_empty_store
from weightsmith.base.jsonfiles import read_json
from weightsmith.host.locations import work
from weightsmith.host.store.manifest import load_manifest
from weightsmith.quantize.options import QuantizeOptions

TARGETS = "trtllm-int4,onnx-int4,mlc-q4f16_1,vllm-int4,gguf-q4_0"
CAP_MB = 4000
PEER = ("auto-round==0.16.1", "datasets==5.2.0", "py-cpuinfo==9.0.0")


def auto_round(steps: int, texts: list[str]) -> list[float]:
    """Its CPU seconds, and its mean KL on each text. It has the grid of vllm-int4."""
    install = ["pip", "install", "--quiet", "--python-version=3.12", "--target=peer", *PEER]
    # It asks for PyTorch, which the image has.
    Path("excluded.txt").write_text("torch\ntransformers\naccelerate\n")
    subprocess.run([find_uv_bin(), *install, "--excludes=excluded.txt"], check=True)
    (python, variables), model = reference_python("peer"), f"gptq-{texts[0]}"
    inputs: list[str | Path] = [
        as_folder("checkpoint", model),
        as_folder("quantize/calibration", model) / "text.txt",
        str(steps),
    ]
    references = [as_folder("reference", f"gptq-{text}") for text in texts]
    command: list[str | Path] = [python, HERE / "auto_round_peer.py", *inputs, *references]
    output = subprocess.check_output(command, env=os.environ | variables, text=True)
    figures: list[float] = json.loads(output.splitlines()[-1])
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", default="135M", choices=SIZES)
    parser.add_argument("--to", default=TARGETS)
    parser.add_argument("--tokens", type=int, default=QuantizeOptions().tokens, help="to calibrate on")
    parser.add_argument("--built-in-only", action="store_true")
    parser.add_argument("--auto-round", type=int, metavar="STEPS")
    arguments = parser.parse_args()
    source, targets = smollm2(arguments.size), arguments.to.split(",")
    texts = ["built-in"] if arguments.built_in_only else list(TEXTS)
    methods = {"rtn": {"method": "rtn"}, "gptq": {"method": "gptq", "tokens": arguments.tokens}}
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        use_empty_store()
        build(source, ["hf"], {"timed": {"eval": {"enabled": False}}})
        for target in targets:
            options = {"quantize": methods["gptq"], "eval": {"enabled": False}}
            cost = build(source, [target], {"timed": options}, CAP_MB)
            steps = load_manifest(Path(work(f"{target}/artifact", "timed"))).steps
            own = ", ".join(f"{step.step} {step.seconds:.0f} s" for step in steps if step.step.startswith("quantize."))
            print(f"{target}: {cost.seconds:.0f} s, {cost.anonymous_mb:.0f} MB ({own})", flush=True)
        models = {f"{m}-{text}": {"quantize": methods[m], "eval": TEXTS[text]} for m in methods for text in texts}
        build(source, targets, models)
        rows = []
        for target in targets:
            for text in texts:
                plain, ours = (read_json(Path(f"results/{m}-{text}/{target}/eval.json"))["quality"] for m in methods)
                sizes, kls = ([each[key] for each in (plain, ours)] for key in ("size_bytes", "mean_kl"))
                rows.append([target, text, plain["tokens"], *sizes, *kls, kls[1] / kls[0], ours["top1_agreement"]])
        headers = ["", "text", "tokens", "plain bytes", "bytes", "plain KL", "KL", "ratio", "top-1"]
        print(tabulate(rows, headers, tablefmt="github", floatfmt=".3g"), flush=True)
        if arguments.auto_round:
            seconds, *divergences = auto_round(arguments.auto_round, texts)
            print(f"auto-round: {seconds:.0f} s of CPU time, mean KL {dict(zip(texts, divergences, strict=True))}")


if __name__ == "__main__":
    main()
