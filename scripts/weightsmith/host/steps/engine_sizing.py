"""Sizes an engine by the files that it is built from, once they are there."""

from collections.abc import Mapping
from dataclasses import replace

from weightsmith.base.devices import Device
from weightsmith.base.jsonfiles import Json, read_json
from weightsmith.engines.builders import LLAMACPP, VLLM_BUILDER, Builder
from weightsmith.engines.footprints import GgufShape, Sizing
from weightsmith.engines.sizing import size_engine
from weightsmith.host.store.manifest import Manifest
from weightsmith.model.description import Description
from weightsmith.model.gguf.cache import FLOAT_CACHE
from weightsmith.model.gguf.drafting import DRAFT_FILE, DRAFT_ROLE, NO_DRAFT
from weightsmith.model.gguf.names import MODEL_FILE
from weightsmith.model.names import CONFIG
from weightsmith.model.notes import Notes
from weightsmith.records.engine_options import EngineOptions
from weightsmith.sources.architecture import read_architecture

MLC_CONFIG = "mlc-chat-config.json"


def size_by_files(
    inputs: Mapping[str, Manifest], builder: Builder, precision: str, device: Device | None, options: EngineOptions
) -> Sizing:
    """Returns an engine's limits and memory, from its checkpoint, its artifact and any draft, by those roles."""
    artifact = inputs["artifact"]
    if builder is not LLAMACPP:
        spec = _as_converted(read_json(inputs["checkpoint"].path(CONFIG)), artifact)
        weights = (
            sum(artifact.path(name).stat().st_size for name in artifact.files) if builder is VLLM_BUILDER else None
        )
        return size_engine(spec, builder, precision, device, options, weights)
    projectors = [artifact.path(name) for name in artifact.files if name != MODEL_FILE]
    draft_file = inputs[DRAFT_ROLE].path(DRAFT_FILE) if DRAFT_ROLE in inputs else None
    shape = GgufShape.of_files(artifact.path(MODEL_FILE), projectors, options.draft or NO_DRAFT, draft_file)
    shape.beside.sequence.refuse_unfit_cache(options.kv_cache or FLOAT_CACHE)
    return size_engine(shape, builder, precision, device, options)


def _as_converted(config: Json, artifact: Manifest) -> Description:
    """MLC's Mistral loses its sliding window to a short options.mlc.context, and so is right only that far."""
    spec = read_architecture(config, Notes())
    if spec.sliding_window and MLC_CONFIG in artifact.files:
        slides = read_json(artifact.path(MLC_CONFIG))["sliding_window_size"] > 0
        return spec if slides else replace(spec, context=spec.sliding_window)
    return spec
