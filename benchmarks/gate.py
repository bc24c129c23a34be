"""The time of the whole gate for one GGUF and for each further one, beside bare transformers on the same tokens.

uv run benchmarks/gate.py [--size 1.7B] [--kinds q4_k_m q8_0 q4_0]
"""

import argparse
import os
import tempfile
from pathlib import Path

from building import HERE, SIZES, as_folder, build, image_program, smollm2, use_own_store
from watching import measure
from weightsmith.host.locations import work
from weightsmith.host.store.manifest import load_manifest

MODEL = "timed"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", default="360M", choices=SIZES)
    parser.add_argument("--kinds", nargs="+", default=["q4_k_m", "q8_0"], help="the first is gated first")
    arguments = parser.parse_args()
    source, targets = smollm2(arguments.size), [f"gguf-{kind}" for kind in arguments.kinds]
    python, variables = image_program("reference", "python")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        use_own_store()
        build(source, targets, {MODEL: {"eval": {"enabled": False}}})
        seconds: dict[str, float] = {}
        shown: set[str] = set()
        for target in targets:
            seconds[target] = build(source, [target], {MODEL: {}}).seconds
            steps = load_manifest(Path(work(f"{target}/result", MODEL))).steps
            own = [step for step in steps if step.step.startswith("evaluate") and step.key not in shown]
            print(f"{target}:", ", ".join(f"{step.step} {step.seconds:.1f} s" for step in own), flush=True)
            shown |= {step.key for step in own}
        inputs = [as_folder(role, MODEL) for role in ("source", "reference")]
        # A step inherits no variable, so none may choose slower kernels for the pass.
        alone = ["env", "-i", f"HOME={scratch}", "USER=bare", *(f"{name}={value}" for name, value in variables.items())]
        bare = measure([*alone, python, HERE / "bare_transformers.py", *inputs], Path.cwd(), {}).seconds
    print(f"transformers takes {bare:.1f} s")
    for target, own_seconds in seconds.items():
        which = "the whole gate for" if target == targets[0] else "then"
        print(f"{which} {target} takes {own_seconds:.0f} s: {own_seconds / bare:.2f} times")


if __name__ == "__main__":
    main()
