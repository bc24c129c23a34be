"""Which of ggml's CPU kernels are compiled: the SIMD ones, unless this processor lacks their instructions."""

import re
from dataclasses import dataclass
from pathlib import Path

from weightsmith.host.images.locks import Platform

CPUINFO = Path("/proc/cpuinfo")
X86_SWITCHES = ("SSE42", "AVX", "AVX2", "BMI2", "F16C", "FMA")


@dataclass(frozen=True)
class Simd:
    line: str
    """The one in /proc/cpuinfo that lists this kind of processor's features."""
    features: tuple[str, ...]
    switches: list[str]
    switches_without: list[str]


# Every x86-64 since Haswell and Zen has these, and every Jetson since Orin.
SIMD = {
    "x86_64": Simd(
        "flags",
        ("avx2", "bmi2", "f16c", "fma"),
        [f"-DGGML_{name}=ON" for name in X86_SWITCHES],
        [f"-DGGML_{name}=OFF" for name in X86_SWITCHES],
    ),
    "aarch64": Simd(
        "Features",
        ("asimddp", "asimdhp"),
        ["-DGGML_CPU_ARM_ARCH=armv8.2-a+dotprod+fp16"],
        ["-DGGML_CPU_ARM_ARCH=armv8-a"],
    ),
}


def lacking_features(platform: Platform) -> list[str]:
    """Returns the SIMD features that the fast kernels need and this processor lacks. None for another platform."""
    simd = SIMD[platform.machine]
    listed = re.search(rf"^{simd.line}\s*:(.*)", CPUINFO.read_text(), re.MULTILINE)
    return [name for name in simd.features if name not in listed[1].split()] if listed else []


def kernel_switches(platform: Platform) -> list[str]:
    """Returns CMake's switches for the fast kernels, or for plain ones where the processor needs those."""
    simd = SIMD[platform.machine]
    return simd.switches_without if lacking_features(platform) else simd.switches
