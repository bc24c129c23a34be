"""The table of runtimes. Needs no numpy, so the host can plan with it."""

from weightsmith.evaluate.runtimes.llamacpp.serve import describe_gguf, first_key, offer
from weightsmith.evaluate.runtimes.runtime import Runtime, Server

LLAMA_SERVER = Server(
    "evaluate.runtimes.llamacpp.serve", describe_gguf, "llamacpp-server", client_key=first_key, offer=offer
)
TRTLLM_SERVER = Server("evaluate.runtimes.trtllm.serve", takes_key=False)
MLC_SERVER = Server("evaluate.runtimes.mlc.serve")
VLLM_SERVER = Server("evaluate.runtimes.vllm.serve")

RUNTIMES: dict[str, Runtime] = {
    each.name: each
    for each in (
        Runtime("reference", "transformers", "reference", "evaluate.runtimes.transformers"),
        Runtime(
            "llamacpp",
            "llama.cpp, Ollama",
            "llamacpp",
            "evaluate.runtimes.llamacpp.step",
            LLAMA_SERVER,
            is_timed=True,
        ),
        Runtime("onnx", "ONNX Runtime", "onnx", "evaluate.runtimes.onnx.adapter", is_timed=True),
        # These need a GPU, so their adapters decode the artifact's weights and run those in transformers.
        Runtime("trtllm", "TensorRT-LLM", "reference", "evaluate.runtimes.trtllm.adapter", TRTLLM_SERVER),
        Runtime("mlc", "MLC LLM", "reference", "evaluate.runtimes.mlc.adapter", MLC_SERVER),
        Runtime("vllm", "vLLM", "reference", "evaluate.runtimes.vllm.adapter", VLLM_SERVER),
        # It runs on Linux, but too slowly for more than the judge's sample.
        Runtime("mlx", "mlx-lm", "reference", "evaluate.runtimes.mlx.adapter"),
        Runtime("edgellm", "TensorRT Edge-LLM", "reference", "evaluate.runtimes.edgellm"),
    )
}


def has_server(builder: str) -> bool:
    """Tells whether the engines of this builder can be served."""
    return builder in RUNTIMES and RUNTIMES[builder].server is not None
