"""Sizes an engine by the files that it is built from, once they are there."""

from dataclasses import replace

from weightsmith.base.devices import Device
from weightsmith.base.jsonfiles import Json, read_json
from weightsmith.engines.builders import LLAMACPP, Builder
from weightsmith.engines.footprints import GgufShape, Sizing
from weightsmith.engines.sizing import size_engine
from weightsmith.host.store.manifest import Manifest
from weightsmith.model.description import Description
from weightsmith.model.gguf.names import MODEL_FILE
from weightsmith.model.names import CONFIG
from weightsmith.model.notes import Notes
from weightsmith.records.engine_options import EngineOptions
from weightsmith.sources.architecture import read_architecture

MLC_CONFIG = "mlc-chat-config.json"


def size_by_files(
    checkpoint: Manifest,
    artifact: Manifest,
    builder: Builder,
    precision: str,
    device: Device | None,
    options: EngineOptions,
) -> Sizing:
    """Returns an engine's limits and memory, from the real sizes of the artifact that it is built from."""
    if builder is not LLAMACPP:
        return size_engine(
            _as_converted(read_json(checkpoint.path(CONFIG)), artifact), builder, precision, device, options
        )
    projectors = [artifact.path(name) for name in artifact.files if name != MODEL_FILE]
    return size_engine(GgufShape.of_files(artifact.path(MODEL_FILE), projectors), builder, precision, device, options)


def _as_converted(config: Json, artifact: Manifest) -> Description:
    """MLC's Mistral loses its sliding window to a short options.mlc.context, and so is right only that far."""
    spec = read_architecture(config, Notes())
    if spec.sliding_window and MLC_CONFIG in artifact.files:
        slides = read_json(artifact.path(MLC_CONFIG))["sliding_window_size"] > 0
        return spec if slides else replace(spec, context=spec.sliding_window)
    return spec
