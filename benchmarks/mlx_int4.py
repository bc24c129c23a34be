"""Calibrated mlx-int4 of SmolLM2-135M beside `mlx_lm.convert -q`, both measured in mlx-lm itself.

    uv run benchmarks/mlx_int4.py FOLDER

It takes about 7 minutes on two cores, since MLX is slow on Linux.
"""

import argparse
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from building import HERE, as_folder, build, image_program, smollm2
from watching import measure

TOKENS = 1024
IN_MLX_LM = """
import sys
from pathlib import Path
import mlx.core as mx, mlx_lm, numpy as np
from weightsmith.evaluate.metrics.logits import Comparison
from weightsmith.evaluate.reference.expected import read_expected
folder, reference = map(Path, sys.argv[1:])
model, comparison = mlx_lm.load(str(folder))[0], Comparison()
model.set_dtype(mx.float32)
for window in read_expected(reference).windows:
    comparison.add(window.logits(reference), np.array(model(mx.array([window.ids]))[0]), window.ids[1:], window.kinds)
size, figures = sum(path.stat().st_size for path in folder.glob("*.safetensors")), comparison.figures()
print(f"{size / 1e6:.1f} MB of weights, mean KL {figures['mean_kl']:.3f} on {figures['tokens']} tokens")
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="to work in")
    (folder := parser.parse_args().folder.absolute()).mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    options = {"quantize": {"method": "gptq"}, "eval": {"text": str(HERE / "prose.txt"), "tokens": TOKENS}}
    build(smollm2("135M"), ["hf", "mlx-int4"], {"m": options})
    python, variables = image_program("mlx", "python")
    folders, reference = (
        {"ours": folder / "results/m/mlx-int4", "mlx_lm.convert": folder / "theirs"},
        as_folder("reference", "m"),
    )
    if not folders["mlx_lm.convert"].exists():
        converting = ["convert", "--hf-path", folder / "results/m/hf", "--mlx-path", folders["mlx_lm.convert"], "-q"]
        measure([python, "-m", "mlx_lm", *converting], folder / "logs", variables)

    def figures(name: str) -> str:
        (logs := folder / "logs" / name).mkdir(exist_ok=True)
        measure([python, "-c", IN_MLX_LM, folders[name], reference], logs, variables)
        return f"{name}: {(logs / 'output.txt').read_text().splitlines()[-1]}"

    with ThreadPoolExecutor(len(folders)) as pool:
        print(*pool.map(figures, folders), sep="\n")


if __name__ == "__main__":
    main()
