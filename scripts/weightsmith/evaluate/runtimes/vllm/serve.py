"""The step that becomes vLLM's server, and the flags that it, the gate and an engine's card all give that."""

import json
import os
import sys
from pathlib import Path

from weightsmith.base.step import Job
from weightsmith.evaluate.runtimes.serving import FOLDER, KEY_VARIABLE, Served, Serving, become
from weightsmith.evaluate.runtimes.vllm import guard
from weightsmith.model.gguf.cache import MICRO_BATCH
from weightsmith.model.gguf.drafting import MTP

MAIN_MODULE = "vllm.entrypoints.cli.main"
# It would report its use to its makers, and look for the model on the Hub.
QUIET = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "HF_HUB_OFFLINE": "1"}
# Its processes talk to each other through sockets, which would listen on the machine's outer address.
ON_LOOPBACK = {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
# A recurrent state that is drafted for and also cached needs a kernel that not every build has.
MTP_FLAGS = ("--speculative-config", '{"method": "mtp", "num_speculative_tokens": 1}', "--no-enable-prefix-caching")


def model_flags(served: Served, folder: Path) -> list[str]:
    """Returns the folder, and the flags that serve it within the engine's limits."""
    own = served.vllm or {}
    words: list[object] = [
        *(folder, "--max-model-len", served.context, "--max-num-seqs", served.batch),
        *("--gpu-memory-utilization", own["memory_share"], "--kv-cache-memory-bytes", own["cache_bytes"]),
        # Older versions let any web page that the user opens talk to it.
        *("--allowed-origins", "[]"),
    ]
    if not own["has_vision"]:
        # A longer prompt is taken in parts. A picture can't be, so vLLM's own default stays for those.
        words += ["--max-num-batched-tokens", max(min(served.prompt, MICRO_BATCH), served.batch)]
    if own["is_eager"]:
        words.append("--enforce-eager")
    if own["tool_parser"]:
        words += ["--enable-auto-tool-choice", "--tool-call-parser", own["tool_parser"]]
    if own["reasoning_parser"]:
        words += ["--reasoning-parser", own["reasoning_parser"]]
    if not own["thinks"]:
        # The parser would take the whole answer for reasoning.
        words += ["--default-chat-template-kwargs", json.dumps({"enable_thinking": False})]
    return [*map(str, words), *(MTP_FLAGS if served.draft == MTP else ())]


def run(job: Job) -> None:
    """Becomes the server of the result's engine."""
    serving, key = Serving(**job.params), os.environ.get(KEY_VARIABLE)
    guarding = ["--middleware", f"{guard.__name__}.{guard.OnlyTheApi.__name__}"] if key else []
    # With `=`, so that a name which starts with a hyphen stays a name.
    server = (sys.executable, "-m", MAIN_MODULE, "serve")
    command = serving.command(*server, *model_flags(serving, FOLDER), f"--served-model-name={serving.name}", *guarding)
    become(command, None, **QUIET, **ON_LOOPBACK, **({"VLLM_API_KEY": key} if key else {}))
