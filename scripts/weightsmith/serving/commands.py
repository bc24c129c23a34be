"""The command line of each runtime's own server. Needs no numpy, so the host can tell which results have one."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from weightsmith.engines.llamacpp import layout
from weightsmith.model.gguf.cache import CHECKPOINTS

ROLE = "result"
FOLDER = Path("in") / ROLE
TRTLLM_TOKENIZER = Path("tmp/tokenizer")
KEY_VARIABLE = "WEIGHTSMITH_API_KEY"
SERVE_LLAMACPP = "An engine-llamacpp-* result can always be served with a key."


@dataclass(frozen=True)
class Serving:
    runtime: str
    """The name of its builder."""
    name: str
    """What clients call the model."""
    file: str
    batch: int
    context: int
    prompt: int
    host: str
    port: int
    flags: list[str]
    """The user's own."""
    projector: str | None = None
    embeds: bool = False
    ranks: bool = False
    on_gpu: bool = False


def _llama_server(serving: Serving) -> list[object]:
    command: list[object] = [
        *(Path(layout.SERVER).name, "--model", FOLDER / serving.file, "--alias", serving.name),
        *("--ctx-size", serving.batch * serving.context, "--parallel", serving.batch),
        # It would shrink the context, move layers to the CPU, and keep 8 GB of old prompts.
        *("--fit", "off", "--cache-ram", 0),
        # It would keep 32 copies of a recurrent state or a sliding window.
        *("--ctx-checkpoints", CHECKPOINTS),
        # Or any web page that the user opens could talk to it.
        *("--cors-origins", "localhost"),
        *("--jinja", "--no-ui", "--offline"),
    ]
    if serving.on_gpu:
        # Named, so that it stops without its GPU and does not go on with the CPU.
        command += ["--device", "CUDA0", "--gpu-layers", "all"]
    if serving.projector:
        command += ["--mmproj", FOLDER / serving.projector]
    if serving.ranks:
        command.append("--rerank")
    if serving.embeds:
        # An encoder takes a text in one batch.
        command += ["--embeddings", "--batch-size", serving.context, "--ubatch-size", serving.context]
    return command


def _trtllm_serve(serving: Serving) -> list[object]:
    return [
        *("trtllm-serve", FOLDER, "--tokenizer", TRTLLM_TOKENIZER, "--backend", "tensorrt"),
        *("--max_batch_size", serving.batch, "--max_seq_len", serving.context),
        *("--max_num_tokens", serving.batch * serving.prompt),
    ]


def _mlc_serve(serving: Serving) -> list[object]:
    limits = {
        "max_num_sequence": serving.batch,
        "max_total_seq_length": serving.batch * serving.context,
        "prefill_chunk_size": serving.prompt,
    }
    return [
        *("mlc_llm", "serve", FOLDER, "--model-lib", FOLDER / serving.file, "--device", "cuda"),
        # Or any web page that the user opens could read its answers.
        *("--allow-origins", "[]"),
        *("--overrides", ";".join(f"{name}={value}" for name, value in limits.items())),
    ]


SERVERS: dict[str, Callable[[Serving], list[object]]] = {
    "llamacpp": _llama_server,
    "trtllm": _trtllm_serve,
    "mlc": _mlc_serve,
}


def server_command(serving: Serving) -> list[str]:
    address = ("--host", serving.host, "--port", serving.port)
    return [str(word) for word in (*SERVERS[serving.runtime](serving), *address, *serving.flags)]
