"""Sizes an engine by the files that it is built from, once they are there."""

from weightsmith.engines.builders import LLAMACPP, Builder
from weightsmith.engines.devices import Device
from weightsmith.engines.footprints import GgufShape, Sizing
from weightsmith.engines.options import EngineOptions
from weightsmith.engines.sizing import size_engine
from weightsmith.host.store.manifest import Manifest
from weightsmith.jsonfiles import read_json
from weightsmith.model.config import CONFIG, read_spec
from weightsmith.model.gguf.names import MODEL_FILE
from weightsmith.model.notes import Notes


def size_by_files(
    checkpoint: Manifest,
    artifact: Manifest,
    builder: Builder,
    precision: str,
    device: Device | None,
    options: EngineOptions,
) -> Sizing:
    if builder is not LLAMACPP:
        return size_engine(read_spec(read_json(checkpoint.path(CONFIG)), Notes()), builder, precision, device, options)
    projectors = [artifact.path(name) for name in artifact.files if name != MODEL_FILE]
    return size_engine(GgufShape.of_files(artifact.path(MODEL_FILE), projectors), builder, precision, device, options)
