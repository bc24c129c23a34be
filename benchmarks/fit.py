"""gguf-auto at the size of each of llama.cpp's recipes, beside that recipe with an importance matrix.

    uv run benchmarks/fit.py [--size 1.7B] [--kinds q3_k_s,q4_k_m] [--tokens N]

Both are calibrated on the same text, which the model writes. Neither evaluation text played a part in tuning.
"""

import argparse
import os
import tempfile
from pathlib import Path

from building import SIZES, TEXTS, build, smollm2, use_empty_store
from weightsmith.base.jsonfiles import Json, read_json
from weightsmith.quantize.options import QuantizeOptions


def qualities(source: str, target: str, quantize: Json) -> dict[str, Json]:
    """By the evaluation text."""
    build(source, [target], {text: {"quantize": quantize, "eval": options} for text, options in TEXTS.items()})
    return {text: read_json(Path(f"results/{text}/{target}/eval.json"))["quality"] for text in TEXTS}


def in_words(quality: Json) -> str:
    return f"{quality['size_bytes'] / 1e6:.1f} MB, KL {quality['mean_kl']:.3g} ± {quality['kl_standard_error']:.1g}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", default="135M", choices=SIZES)
    parser.add_argument("--kinds", default="q3_k_s,q4_k_m")
    parser.add_argument("--tokens", type=int, default=QuantizeOptions().tokens, help="to calibrate on")
    arguments = parser.parse_args()
    source, quantize = smollm2(arguments.size), {"method": "gptq", "tokens": arguments.tokens}
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        use_empty_store()
        for kind in arguments.kinds.split(","):
            fixed = qualities(source, f"gguf-{kind}", quantize)
            found = qualities(source, "gguf-auto", quantize | {"fit": fixed["built-in"]["size_bytes"]})
            for text in TEXTS:
                ratio = found[text]["mean_kl"] / fixed[text]["mean_kl"]
                print(f"{text}: {kind} {in_words(fixed[text])}; auto {in_words(found[text])}; {ratio:.2f}", flush=True)


if __name__ == "__main__":
    main()
