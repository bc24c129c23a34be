"""options.engine."""

from dataclasses import dataclass
from typing import Literal

from weightsmith.records.options import option


@dataclass(frozen=True)
class EngineOptions:
    device: str | None = option("Write a Jetson like orin-nano-8gb-jp6.2, another GPU like h100 or sm86-24gb, or cpu.")
    image: str | None = option("Write a container image's name, or the path of a .sif file.", role="image", minLength=1)
    batch: int | None = option("The most sequences at once.", minimum=1, maximum=4096)
    context: int | None = option("The most tokens in a sequence.", minimum=64)
    prompt: int | None = option("The most tokens in a prompt.", minimum=32, maximum=1 << 26)
    memory_gb: float | None = option(
        "The memory that the engine may take, in place of what the device is taken to have.",
        exclusiveMinimum=0,
        maximum=1_000_000,
    )
    leave: str | None = option("The memory to leave for your other programs on the device, such as 1.5GB.")
    draft: str | None = option(
        "For speculative decoding, write mtp, ngram, none, or the source of a small model.", role="draft", minLength=1
    )
    kv_cache: Literal["f16", "q8_0", "q4_0"] | None = option("The type of llama.cpp's KV cache.")
    cross_compile: bool | None = option("Whether a PC compiles llama.cpp for a Jetson, as it does by default.")
