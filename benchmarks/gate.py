"""The time of the whole gate for gguf-q4_k_m, beside one bare transformers process on the same tokens.

uv run benchmarks/gate.py [--size 1.7B]
"""

import argparse
import os
import tempfile
from pathlib import Path

from building import HERE, SIZES, as_folder, build, image_program, smollm2, use_own_store
from watching import measure
from weightsmith.host.locations import work
from weightsmith.host.store.manifest import load_manifest

TARGET, MODEL = "gguf-q4_k_m", "timed"
VERDICTS = ("source_verdict", f"{TARGET}/verdict", f"{TARGET}/measured")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", default="360M", choices=SIZES)
    source = smollm2(parser.parse_args().size)
    python, variables = image_program("reference", "python")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        use_own_store()
        build(source, [TARGET], {MODEL: {"eval": {"enabled": False}}})
        gate = build(source, [TARGET], {MODEL: {}}).seconds
        inputs = [as_folder(role, MODEL) for role in ("checkpoint", "reference")]
        bare = measure([python, HERE / "bare_transformers.py", *inputs], Path.cwd(), variables).seconds
        steps = {step.step: step for role in VERDICTS for step in load_manifest(Path(work(role, MODEL))).steps}
        print(", ".join(f"{name} {step.seconds:.0f} s" for name, step in steps.items() if name.startswith("evaluate")))
        print(f"the gate takes {gate:.0f} s, and transformers {bare:.0f} s: {gate / bare:.1f} times")


if __name__ == "__main__":
    main()
