"""What it takes to serve a result: its files, its limits, its image and its GPU."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct

from weightsmith.base.devices import CPU
from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import read_json
from weightsmith.engines.builders import BUILDERS, LLAMACPP, EngineTarget
from weightsmith.engines.folder import DESCRIPTION, EXAMPLE
from weightsmith.engines.footprints import Limits
from weightsmith.host.config.targets import TARGETS
from weightsmith.host.gpu.image_needs import refuse_unfit_machine
from weightsmith.host.gpu.machine import Gpu, find_gpu
from weightsmith.host.images.vendor import vendor_definition, vendor_image
from weightsmith.model.companions import POOLING_TYPES
from weightsmith.model.gguf.cache import model_keys
from weightsmith.model.gguf.header import read_header
from weightsmith.model.gguf.projector import PROJECTOR_PREFIX
from weightsmith.records.codec import from_json
from weightsmith.records.engine_options import EngineOptions
from weightsmith.records.images import ImageName
from weightsmith.serving.commands import SERVERS
from weightsmith.targets.gguf.format import GGUF

# For a GGUF, which has no limit but the model's. That would often take more memory than the weights.
USUAL_CONTEXT = 4096
MOST_EMBEDDED_TOKENS = 2048


class BuiltFor(Struct):
    sm: int
    jetpack: str | None = None


class EngineDescription(Struct):
    """The part of engine.json that serving needs."""

    file: str
    builder: str
    limits: Limits
    device: BuiltFor | None


@dataclass(frozen=True)
class Servable:
    runtime: str
    file: str
    limits: Limits
    image: ImageName
    gpu: Gpu | None = None
    projector: str | None = None
    embeds: bool = False
    ranks: bool = False


def servable(folder: Path, target_name: str, files: Sequence[str], context: int | None, image: str | None) -> Servable:
    """`context` is the one that a GGUF was fitted for. The image is this release's or the user's, never a record's."""
    target = TARGETS.get(target_name)
    if isinstance(target, EngineTarget):
        return _engine(folder, files, image)
    if target is None or target.format is not GGUF:
        raise UserError(
            f"Only gguf-* and engine-* results can be served, and {folder} is {target_name}. Its README.md shows how "
            "to load it."
        )
    if image:
        raise UserError("--image is for an engine. A GGUF is served by Weightsmith's own llama.cpp.")
    projector = _projector(files)
    file = min(name for name in files if name != projector)
    keys = model_keys(read_header(folder / file)[0])
    ranks = keys.get("pooling_type") == POOLING_TYPES["rank"]
    embeds = bool(keys.get("pooling_type")) and not ranks
    length = min(context or (MOST_EMBEDDED_TOKENS if embeds else USUAL_CONTEXT), keys["context_length"])
    return Servable(LLAMACPP.name, file, Limits(1, length, length), "llamacpp", None, projector, embeds, ranks)


def _engine(folder: Path, files: Sequence[str], image: str | None) -> Servable:
    path = folder / DESCRIPTION
    engine = from_json(
        read_json(path), EngineDescription, f"{path}: damaged, or from a later release", "Build it again."
    )
    if engine.builder not in SERVERS or engine.device is None:
        title = BUILDERS[engine.builder].title if engine.builder in BUILDERS else engine.builder
        remedy = f"{folder / EXAMPLE} loads the engine and generates" if (folder / EXAMPLE).exists() else ""
        raise UserError(
            f"{title} has no server. {remedy or 'The README.md shows how to load the engine'}. For an engine that can "
            "be served, ask for engine-llamacpp-q4_k_m."
        )
    gpu = _gpu_for(engine.device)
    return Servable(
        engine.builder, engine.file, engine.limits, _image(engine.builder, gpu, image), gpu, _projector(files)
    )


def _projector(files: Sequence[str]) -> str | None:
    # A model's own name may start so too.
    found = [name for name in files if name.startswith(PROJECTOR_PREFIX)]
    return max(found, key=len) if found and len(files) > 1 else None


def _gpu_for(wanted: BuiltFor) -> Gpu | None:
    if not wanted.sm:
        return None
    gpu = find_gpu()
    if gpu is None or (gpu.device.sm, gpu.device.jetpack) != (wanted.sm, wanted.jetpack):
        jetpack = f" with JetPack {wanted.jetpack}" if wanted.jetpack else ""
        raise UserError(
            f"This engine is for a GPU of SM {wanted.sm}{jetpack}, and this machine has "
            f"{gpu.device if gpu else 'no NVIDIA GPU'}. Build it again here."
        )
    return gpu


def _image(builder: str, gpu: Gpu | None, own: str | None) -> ImageName:
    if own:
        return vendor_image({"image": own}, online=True)
    if gpu is None:
        return CPU
    definition = vendor_definition(builder, BUILDERS[builder].title, gpu.device, EngineOptions())
    refuse_unfit_machine(definition, gpu.device)
    return vendor_image(definition, online=True)
