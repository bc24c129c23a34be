"""engine.json, as far as serving and bundling an engine need it."""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct

from weightsmith.base.jsonfiles import read_json
from weightsmith.records.codec import from_json, require_plain_names

ParserName = Annotated[str, Meta(pattern=r"\A[a-z][a-z0-9_]*\Z")]


class BuiltFor(Struct):
    sm: int
    jetpack: str | None = None


class EngineLimits(Struct):
    batch: int
    context: int
    prompt: int


class VllmSettings(Struct):
    """They become flags, so none is free text."""

    memory_share: Annotated[float, Meta(gt=0, le=1)]
    cache_bytes: int
    is_eager: bool
    has_mtp: bool
    has_vision: bool
    thinks: bool
    tool_parser: ParserName | None
    reasoning_parser: ParserName | None


class EngineDescription(Struct):
    file: str
    builder: str
    precision: str
    limits: EngineLimits
    device: BuiltFor | None
    draft: Literal["none", "mtp", "ngram", "model"] = "none"
    kv_cache: Literal["f16", "q8_0", "q4_0"] = "f16"
    vllm: VllmSettings | None = None

    def __post_init__(self) -> None:
        require_plain_names(self.file)


class Processor(Struct):
    """processor.json: what a llama.cpp engine's programs need of the CPU."""

    machine: str
    features: list[str]


def read_engine(path: Path) -> EngineDescription:
    """Reads an engine.json from anywhere."""
    return from_json(read_json(path), EngineDescription, f"{path}: damaged, or from a later release", "Build it again.")
