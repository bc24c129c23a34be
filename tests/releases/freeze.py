"""Packs what a release stores: `PYTHONPATH=tests uv run tests/releases/freeze.py ARCHIVE`, in a clone of that release.

That is a source, results in each format, calibrated and scored ones, their report, a lock file, a hand-off and the
store's records.
The model is a miniature on a stand-in for the Hub. No weights are packed, since the tests make them again.
"""

import json
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

from support import miniatures, tokenizers
from support.hub import REPOSITORY, Hub
from support.workspace import Workspace

SHORT = {"eval": {"tokens": 64}}
MODELS = {
    "native": (["hf", "gguf-q8_0", "gguf-q4_k_m", "onnx-int4", "trtllm-int4", "mlc-q4f16_1"], SHORT),
    "engine": (["onnx-portable-int4", "engine-rtx-int4"], SHORT),
    "upstream": (["gguf-q8_0"], SHORT | {"gguf": {"converter": "upstream"}}),
    "calibrated": (["vllm-int4"], SHORT | {"quantize": {"method": "gptq", "tokens": 1280}}),
    "scored": (["gguf-q2_k"], {"eval": SHORT["eval"] | {"tasks": "tasks.jsonl"}}),
}
# Without expected answers, so that a miniature's quant has regressions.
TASKS = [{"prompt": f"What does the patient in bed {number} take?", "max_tokens": 8} for number in range(4)]
WEIGHT_SUFFIXES = (".safetensors", ".gguf", ".data", ".bin", ".engine", ".onnx")


def build(root, hub):
    workspace = Workspace.create(root).with_environment(HF_ENDPOINT=hub.address, HF_HOME=root / "hf", no_proxy="*")
    models = {name: {"source": REPOSITORY, "targets": t, "options": options} for name, (t, options) in MODELS.items()}
    (tasks := workspace.folder / "tasks.jsonl").write_text("\n".join(map(json.dumps, TASKS)))
    workspace.snakemake({"models": models}).ok()
    # A short text, since the hand-off holds the logits of every token.
    (root / "text.txt").write_text(tokenizers.corpus()[0][:110])
    options = {"eval": {"text": root / "text.txt", "max_kl": 0.5, "tasks": tasks}, "engine": {"device": "cpu"}}
    laptop = workspace.elsewhere("laptop")
    laptop.build(
        REPOSITORY, "engine-llamacpp-q4_0", options=options, flags=["--profile", workspace.project / "jetson"]
    ).ok()
    return {
        "results": workspace.folder / "results",
        "weightsmith.lock.json": workspace.folder / "weightsmith.lock.json",
        "tasks.jsonl": tasks,
        "handoff": laptop.folder / "handoff",
        "steps": workspace.cache / "store/steps",
    }


def without_weights(member):
    if member.name.endswith(WEIGHT_SUFFIXES):
        return None
    mode = 0o755 if member.isdir() else 0o644
    return member.replace(mtime=0, uid=0, gid=0, uname="", gname="", mode=mode, deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(sys.argv[1], "w:xz") as archive:
        source = miniatures.llama32().save(Path(scratch, "source"))
        with Hub(source) as running:
            parts = {"source": source} | build(Path(scratch), running)
        for name, path in parts.items():
            # A copy has no hard links, which the archive would keep.
            copy = shutil.copytree(path, Path(scratch, "copy", name)) if path.is_dir() else path
            archive.add(copy, name, filter=without_weights)
