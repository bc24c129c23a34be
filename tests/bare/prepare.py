"""Fills bare-gpu/ with what test_gpu.py needs on a machine with no network: `uv run tests/bare/prepare.py`."""

import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import gguf

from weightsmith.engines.llamacpp import layout
from weightsmith.host.gpu.tiny_model import write_tiny_model
from weightsmith.host.images.llamacpp.source import PROJECT, locked_source, source_folder
from weightsmith.host.locations import WORKFLOW, work
from weightsmith.host.snakemake.invocation import run_workflow
from weightsmith.host.store.manifest import load_manifest
from weightsmith.release.bundle.contents import gather
from weightsmith.release.bundle.writing import write_bundle

BUNDLE = WORKFLOW / "bare-gpu"
TARGETS = ["hf", "engine-llamacpp-f16", "engine-llamacpp-q4_k_m"]


def add_bundle(model, folder):
    """One for this machine's CPU, less its programs. The test puts in those that it compiles for the GPU."""
    engine = model["options"]["engine"] | {"device": "cpu"}
    on_cpu = model | {"targets": TARGETS[-1:], "options": model["options"] | {"engine": engine}}
    if run_workflow({"models": {"bundled": on_cpu}}, None, [], folder):
        sys.exit(1)
    write_bundle(gather(folder / "results/bundled" / TARGETS[-1]), BUNDLE / "bundle")
    for name in ("bin", "lib"):
        shutil.rmtree(BUNDLE / "bundle" / name)


def main():
    shutil.rmtree(BUNDLE, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch, "work")).mkdir()
        source = str(write_tiny_model(Path(scratch, "tiny")))
        engine = {"cross_compile": False, "draft": source}
        model = {"source": source, "targets": TARGETS, "options": {"eval": {"tokens": 256}, "engine": engine}}
        if run_workflow({"models": {"tiny": model}}, "jetson", [], folder):
            sys.exit(1)
        shutil.copytree(folder / "handoff/tiny", BUNDLE / "handoff")
        shutil.copytree(folder / "results/tiny/hf", BUNDLE / "checkpoint")
        add_bundle(model, folder)
        reference = load_manifest(folder / work("reference", "tiny"))
        for name in reference.files:
            (BUNDLE / "reference" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(reference.path(name), BUNDLE / "reference" / name)
    # The quantiser reads the codebooks from it.
    shutil.copytree(Path(gguf.__file__).parent, BUNDLE / "packages/gguf")
    shutil.copytree(PROJECT, BUNDLE / layout.SOURCE_ROLE)
    # The locked archive is too large, mostly for vocabularies that its own tests read.
    with tarfile.open(BUNDLE / layout.SOURCE_ROLE / layout.ARCHIVE, "w:gz") as archive:
        archive.add(source_folder(), f"llama_cpp_python-{locked_source()['version']}")
    print(f"{BUNDLE}: {sum(path.stat().st_size for path in BUNDLE.rglob('*')) / 2**20:.0f} MiB")


if __name__ == "__main__":
    main()
