"""CMake's settings for the compilers that an image has: a vendor's, ours for this processor, or ours for a Jetson."""

import os
import platform
import shutil
import subprocess
from pathlib import Path

from weightsmith.base.errors import UserError
from weightsmith.engines.folder import run_tool
from weightsmith.engines.llamacpp import layout

# CMake and Ninja where they come as wheels beside a vendor's image, and nvcc.
TOOL_FOLDERS = ("wheels/cmake/data/bin", "wheels/bin", "/usr/local/cuda/bin")
REMEDY = "Name an image with CUDA's toolkit, g++, CMake 3.28 and Ninja in options.engine.image."
OWN_LIBSTDCXX = "libllama-cxx.so"
# The driver's library is there only when the engine runs.
UNDEFINED_IN_LIBRARIES = "-Wl,--allow-shlib-undefined"
CROSS_NVCC_FLAGS = (
    "-cudart=shared",
    # nvcc 12.6 works with g++ 14 once no header uses that compiler's new built-in traits or its bfloat16 literals.
    *("-allow-unsupported-compiler", "-D__has_builtin(name)=0", "-U__BFLT16_DIG__"),
)


def use_tools() -> None:
    """Puts the build tools that lie beside a vendor's image on the search path."""
    folders = [str(Path(folder).absolute()) for folder in TOOL_FOLDERS]
    os.environ["PATH"] = os.pathsep.join([*folders, os.environ["PATH"]])


def find_tool(*names: str) -> str:
    """Returns the path of the first of these programs that the image has."""
    if found := next(filter(None, map(shutil.which, names)), None):
        return found
    raise UserError(f"The image has no {names[-1]}, so llama.cpp can't be compiled in it. {REMEDY}")


def compiler_settings(machine: str, sm: int, build: Path) -> dict[str, object]:
    """Returns the settings for programs that run on this kind of processor, and on this GPU unless `sm` is 0."""
    prefixed = f"{machine}-conda-linux-gnu"
    cxx = find_tool(f"{prefixed}-g++", "g++")
    linking = f"-L{_own_libstdcxx(cxx, build)}" if prefixed in cxx else ""
    settings: dict[str, object] = {
        "CMAKE_MAKE_PROGRAM": find_tool("ninja"),
        "CMAKE_C_COMPILER": find_tool(f"{prefixed}-gcc", "gcc"),
        "CMAKE_CXX_COMPILER": cxx,
        "CMAKE_SHARED_LINKER_FLAGS": linking,
        "CMAKE_EXE_LINKER_FLAGS": f"{linking} {UNDEFINED_IN_LIBRARIES}",
    }
    if sm:
        settings |= {
            "GGML_CUDA": "ON",
            "GGML_CUDA_NCCL": "OFF",
            "CMAKE_CUDA_COMPILER": find_tool("nvcc"),
            "CMAKE_CUDA_ARCHITECTURES": f"{sm}-real",
            # Beside a GPU, sampling and reading requests show in the speed. Beside nvcc, this takes little time.
            "CMAKE_CXX_FLAGS": "-O2",
        }
    return settings if machine == platform.machine() else settings | _for_a_board(machine, cxx)


def _own_libstdcxx(cxx: str, build: Path) -> Path:
    """Makes a C++ library to ship, since our g++ is newer than the machines' own. Returns the folder to link from.

    Its name and its symbols' version are its own, since the driver or Python may load the system's beside it. A static
    copy in each library would not do: one frees what another has made.
    """
    library, folder = build.absolute() / "bin" / OWN_LIBSTDCXX, build.absolute() / "cxx"
    for each in (library.parent, folder):
        each.mkdir(parents=True, exist_ok=True)
    archive = _output_of(cxx, "-print-file-name=libstdc++.a").strip()
    # The loader joins all "unique" symbols of one name, whatever their version.
    symbols = map(str.split, _output_of(cxx.replace("-g++", "-nm"), "--portability", archive).splitlines())
    (folder / "unique.txt").write_text("".join(f"{words[0]}\n" for words in symbols if words[1:2] == ["u"]))
    weakening = [cxx.replace("-g++", "-objcopy"), f"--weaken-symbols={folder / 'unique.txt'}"]
    run_tool("objcopy", [*weakening, archive, folder / "weakened.a"])
    everything = ["-Wl,--whole-archive", folder / "weakened.a", "-Wl,--no-whole-archive"]
    naming = f"-Wl,-soname,{OWN_LIBSTDCXX},--default-symver"
    run_tool("The linker", [cxx, "-shared", "-s", "-nostdlib++", "-pthread", *everything, naming, "-o", library])
    shutil.copyfile(library, folder / "libstdc++.so")
    return folder


def _output_of(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def _for_a_board(machine: str, cxx: str) -> dict[str, object]:
    # As a variable, since CMake also runs nvcc without its own flags.
    os.environ["NVCC_PREPEND_FLAGS"] = " ".join(CROSS_NVCC_FLAGS)
    return {
        "CMAKE_SYSTEM_NAME": "Linux",
        "CMAKE_SYSTEM_PROCESSOR": machine,
        "CMAKE_CUDA_HOST_COMPILER": cxx,
        "CUDAToolkit_CUDA_HOST_COMPILER": cxx,
        "CMAKE_LIBRARY_PATH": Path(cxx).parents[1] / layout.BOARD_TOOLKIT / "lib",
        "CMAKE_CUDA_RUNTIME_LIBRARY": "Shared",
        # The one feature that links to the driver, of which the wheels have no stub.
        "GGML_CUDA_NO_VMM": "ON",
    }
