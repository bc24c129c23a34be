"""Which llama.cpp engines a PC compiles for a Jetson, and with what."""

from weightsmith.base.devices import Device
from weightsmith.base.jsonfiles import Json
from weightsmith.host.images.llamacpp.kernels import SIMD, kernel_switches, lacking_features
from weightsmith.host.images.locks import BOARD, this_platform
from weightsmith.records.engine_options import EngineOptions
from weightsmith.records.handoff import Part

CROSS_PROGRAMS = "cross/programs"


def can_cross_compile(device: Device | None, options: EngineOptions) -> bool:
    """Tells whether this machine compiles for the device. A user's own image is one for the board."""
    is_wanted = options.cross_compile is not False and not options.image
    return is_wanted and bool(device and device.jetpack) and this_platform().machine == "x86_64"


def cross_image(device: Device) -> str:
    """Returns the image with the compilers for a Jetson. Within one JetPack, later releases run what it builds."""
    return f"jetpack{str(device.jetpack).partition('.')[0]}"


def compiling_params(device: Device, *, is_cross: bool) -> Json:
    """Returns the parameters of the step that compiles llama.cpp, for a board or for this machine's processor."""
    platform = BOARD if is_cross else this_platform()
    simd = SIMD[platform.machine]
    return {
        "sm": device.sm,
        "machine": platform.machine,
        "features": list(simd.features) if is_cross or not lacking_features(platform) else [],
        "kernels": simd.switches if is_cross else kernel_switches(platform),
    }


def run_on(programs: Part, device: Device | None) -> bool:
    """Tells whether a hand-off's programs suit the board that finishes it, which may not be the one that it names."""
    if not (device and device.jetpack and programs.steps):
        return False
    compiling = programs.steps[-1]
    return (compiling.params.get("sm"), compiling.image.name) == (device.sm, cross_image(device))
