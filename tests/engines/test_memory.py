"""Our estimate of llama-server's memory, against that program's own account of what it has allocated."""

import re
import subprocess
from pathlib import Path

import pytest

from support import hollow
from weightsmith.evaluate.runtimes.llamacpp.serve import model_flags
from weightsmith.evaluate.runtimes.serving import Served
from weightsmith.host.images.images import ensure_image
from weightsmith.host.images.llamacpp.source import source_folder
from weightsmith.model.gguf.drafting import RUNS_MTP
from weightsmith.model.gguf.layer_caches import FIRST_ATTENDS_TO_ALL, SLIDING_PERIODS
from weightsmith.model.gguf.server_memory import ServerMemory

pytestmark = [pytest.mark.containers, pytest.mark.extended]

MODELS = {"dense": hollow.llama_3_2_1b, "sliding": hollow.gemma_3_1b, "hybrid": hollow.qwen3_5_0_8b}


def allocated_by_llamacpp(folder, served):
    """Returns the bytes of its weights, and of all else."""
    server = ensure_image("llamacpp-server", 2).unpacked() / "opt/env/bin/llama-server"
    flags = [*model_flags(served, Path()), "--no-warmup", "--no-repack", "--verbosity", "4", "--host", "server.sock"]
    with subprocess.Popen([server, *flags], cwd=folder, stderr=subprocess.PIPE, text=True) as process:
        log = ""
        while "listening on" not in log:
            log += (line := process.stderr.readline())
            assert line, log
        process.kill()
    buffers = [(kind, float(size) * 2**20) for kind, size in re.findall(r"(\w+) buffer size = +([\d.]+) MiB", log)]
    # A context that is set up anew tells of the same working buffer again.
    working = [size for place, (kind, size) in enumerate(buffers) if kind == "compute" != buffers[place - 1][0]]
    caches = [size for kind, size in buffers if kind in ("KV", "RS")]
    return sum(size for kind, size in buffers if kind == "model"), sum(working) + sum(caches)


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        *((model, {"context": 4096}) for model in MODELS),
        *((model, {"context": 30000, "kv_cache": "q4_0"}) for model in MODELS),
        ("dense", {"context": 2048, "kv_cache": "q8_0", "draft": "model"}),
        ("sliding", {"context": 4096, "batch": 4, "draft": "ngram"}),
        ("hybrid", {"context": 8192, "batch": 2, "draft": "mtp"}),
    ],
    ids=str,
)
def test_the_estimate_is_within_a_tenth_with_and_without_the_weights(tmp_path, model, settings):
    served, path = Served(file="model.gguf", prompt=0, **settings), MODELS[model](tmp_path / "model.gguf")
    draft = MODELS[model](tmp_path / "draft.gguf") if served.draft == "model" else None
    memory = ServerMemory.of_files(path, [], served.draft, draft)
    estimate = memory.allocated_bytes(served.batch, served.context, served.kv_cache)
    weights, others = allocated_by_llamacpp(tmp_path, served)
    assert path.stat().st_size + estimate == pytest.approx(weights + others, rel=0.1)
    assert estimate - memory.draft_bytes == pytest.approx(others, rel=0.1)


def test_our_tables_of_architectures_are_those_of_llamacpps_source():
    source = source_folder() / "vendor/llama.cpp/src"
    names = dict(re.findall(r'\{ *LLM_ARCH_(\w+), +"([^"]+)"', (source / "llama-arch.cpp").read_text()))
    classes = re.findall(
        r"case LLM_ARCH_(\w+):\s+return new (llama_model_\w+)", (source / "llama-model.cpp").read_text()
    )
    files = [path.read_text() for path in source.glob("models/*.cpp")]
    code = {names[key]: "".join(text for text in files if f"{name}::build_arch_graph" in text) for key, name in classes}
    assert {name for name, text in code.items() if "LLM_GRAPH_TYPE_DECODER_MTP" in text} == RUNS_MTP
    calls = {name: re.search(r"load_swa_pattern\(ml, (\d+)(.*?)\)", text) for name, text in code.items()}
    generating = {name: call for name, call in calls.items() if call and not re.search("bert|embedding", name)}
    assert {name: int(call[1]) for name, call in generating.items()} == SLIDING_PERIODS
    assert {name for name, call in generating.items() if "true" in call[2]} == set(FIRST_ATTENDS_TO_ALL)
