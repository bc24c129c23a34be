"""What it takes to serve a result: its files, its limits, its image and its GPU."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from weightsmith.base.devices import CPU
from weightsmith.base.errors import UserError
from weightsmith.engines.builders import BUILDERS, LLAMACPP, EngineTarget
from weightsmith.engines.folder import DESCRIPTION, EXAMPLE
from weightsmith.evaluate.runtimes.runtime import Describe, Runtime, Server
from weightsmith.evaluate.runtimes.serving import Served, describe_engine
from weightsmith.evaluate.runtimes.table import RUNTIMES, has_server
from weightsmith.host.config.targets import find_target
from weightsmith.host.gpu.image_needs import refuse_unfit_machine
from weightsmith.host.gpu.machine import Gpu, find_gpu
from weightsmith.host.images.vendor import vendor_definition, vendor_image
from weightsmith.records.codec import to_json
from weightsmith.records.engine import BuiltFor, read_engine
from weightsmith.records.engine_options import EngineOptions
from weightsmith.records.images import ImageName
from weightsmith.targets.format import Format
from weightsmith.targets.formats import FORMATS


@dataclass(frozen=True)
class Servable:
    runtime: Runtime
    model: Served
    image: ImageName
    gpu: Gpu | None = None

    @property
    def server(self) -> Server:
        """Returns its runtime's server, which `servable` has found to exist."""
        assert self.runtime.server is not None
        return self.runtime.server


def servable(files: Mapping[str, Path], target_name: str, context: int | None, image: str | None) -> Servable:
    """Finds how to serve a result that was fitted for `context`. The image is never one that a record names."""
    target, folder = find_target(target_name), Path(os.path.commonpath(path.parent for path in files.values()))
    if isinstance(target, EngineTarget):
        return _engine(folder, list(files), image)
    describe = _describer(target.format) if target else None
    if target is None or describe is None:
        patterns = ", ".join(f"{name}-*" for name, each in FORMATS.items() if _describer(each))
        raise UserError(
            f"Only {patterns} and engine-* results can be served, and {folder} is {target_name}. Its README.md shows "
            "how to load it."
        )
    if image:
        raise UserError(f"--image is for an engine. {target_name} is served from one of Weightsmith's own images.")
    runtime = RUNTIMES[target.format.runtime]
    assert runtime.serving_image is not None
    return Servable(runtime, describe(files, context), runtime.serving_image)


def _describer(format_: Format) -> Describe | None:
    server = RUNTIMES[format_.runtime].server
    return server.describe if server else None


def _engine(folder: Path, files: Sequence[str], image: str | None) -> Servable:
    engine = read_engine(folder / DESCRIPTION)
    if not has_server(engine.builder) or engine.device is None:
        title = BUILDERS[engine.builder].title if engine.builder in BUILDERS else engine.builder
        remedy = f"{folder / EXAMPLE} loads the engine and generates" if (folder / EXAMPLE).exists() else ""
        raise UserError(
            f"{title} has no server. {remedy or 'The README.md shows how to load the engine'}. For an engine that can "
            "be served, ask for engine-llamacpp-q4_k_m."
        )
    gpu = _gpu_for(engine.device)
    model = describe_engine(to_json(engine), files)
    return Servable(RUNTIMES[engine.builder], model, _image(engine.builder, gpu, image), gpu)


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
    if gpu is None and builder != LLAMACPP.name:
        raise UserError("This engine was built for a CPU in an image of your own. Name that with --image.")
    if gpu is None:
        return CPU
    definition = vendor_definition(builder, BUILDERS[builder].title, gpu.device, EngineOptions())
    refuse_unfit_machine(definition, gpu.device)
    return vendor_image(definition, online=True)
