"""Calibrated rounding beside plain rounding and auto-round: quality, time and memory.

    uv run benchmarks/calibration.py FOLDER [--model 360M] [--to T,T] [--no-plain] [--auto-round STEPS]

The model writes its own calibration text. Neither evaluation text played a part in tuning. Run it again in the same
folder, which kquants.py can share, and only what has changed is made and measured.
"""

import argparse
import json
import os
import subprocess
from pathlib import Path

from tabulate import tabulate

from building import HERE, TEXTS, image_program, install_peer
from workfolder import WorkFolder, add_folder_arguments

TARGETS = "trtllm-int4,onnx-int4,mlc-q4f16_1,vllm-int4,gguf-q4_0"
AUTO_ROUND = ("auto-round==0.16.1", "datasets==5.2.0", "py-cpuinfo==9.0.0")


def auto_round(folder: WorkFolder, steps: int) -> list[float]:
    """Its CPU seconds, and its mean KL on each text. It has the grid of vllm-int4."""
    python, variables = image_program("reference", "python", install_peer("auto-round", AUTO_ROUND))
    inputs: list[str | Path] = [folder.output("checkpoint"), folder.text(), str(steps), *map(folder.reference, TEXTS)]
    output = subprocess.check_output([python, HERE / "auto_round_peer.py", *inputs], env=os.environ | variables)
    figures: list[float] = json.loads(output.splitlines()[-1])
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_folder_arguments(parser, "135M")
    parser.add_argument("--to", default=TARGETS, help=f"(default: {TARGETS})")
    parser.add_argument("--no-plain", action="store_true", help="leave out plain rounding")
    parser.add_argument("--auto-round", type=int, metavar="STEPS")
    arguments = parser.parse_args()
    folder, rows = WorkFolder(arguments.folder, arguments.model, arguments.tokens), []
    for target in arguments.to.split(","):
        ours = folder.build(target, target, folder.calibrated())["quality"]
        folder.print_cost(target)
        plain = None if arguments.no_plain else folder.build(f"plain-{target}", target, {})["quality"]
        for text, quality in ours.items():
            row = [target, text, *(quality[key] for key in ("tokens", "size_bytes", "mean_kl", "top1_agreement"))]
            if plain:
                row += [plain[text]["size_bytes"], plain[text]["mean_kl"], quality["mean_kl"] / plain[text]["mean_kl"]]
            rows.append(row)
    headers = ["", "text", "tokens", "bytes", "KL", "top-1", "plain bytes", "plain KL", "ratio"]
    print(tabulate(rows, headers[: len(rows[0])], tablefmt="github", floatfmt=".3g"), flush=True)
    if arguments.auto_round:
        seconds, *divergences = auto_round(folder, arguments.auto_round)
        print(f"auto-round: {seconds:.0f} s of CPU time, mean KL {dict(zip(TEXTS, divergences, strict=True))}")


if __name__ == "__main__":
    main()
