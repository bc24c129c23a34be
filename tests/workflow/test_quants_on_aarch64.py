"""ggml's rounding, cross-compiled with our own flags and run under QEMU, against that of our x86-64 image."""

import ctypes
import json
import shlex
import shutil
import subprocess

import gguf
import ml_dtypes
import numpy as np
import pytest

from support import oracles
from weightsmith.engines.llamacpp.layout import LLAMA_CPP
from weightsmith.host.images.llamacpp import compiling
from weightsmith.host.images.llamacpp.kernels import SIMD
from weightsmith.host.images.llamacpp.source import source_folder
from weightsmith.host.images.locks import PLATFORMS, read_lock, this_platform
from weightsmith.host.images.solver import solve

pytestmark = [pytest.mark.containers, pytest.mark.release]

QEMU = "qemu-aarch64-static"
NO_FUSING = "-ffp-contract=off"
# Fusing changes these on few rows already.
K_QUANTS = ("Q2_K", "Q3_K", "Q4_K", "Q5_K")
# All that llama-quantize writes with no importance matrix.
TYPES = (
    *(*K_QUANTS, "Q6_K", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "F16"),
    *("IQ4_NL", "IQ4_XS", "IQ3_S", "IQ3_XXS", "MXFP4", "TQ1_0", "TQ2_0"),
)
WIDTH = 1024
# Rounds the rows on its standard input to the type of this number.
PROGRAM = f"""
#include <stdio.h>
#include <stdlib.h>
#include "ggml.h"
void ggml_critical_section_start(void) {{}}
void ggml_critical_section_end(void) {{}}
int main(int count, char **arguments) {{
    static float row[{WIDTH}], rounded[{WIDTH}];
    while (fread(row, sizeof row, 1, stdin))
        fwrite(rounded, ggml_quantize_chunk(atoi(arguments[1]), row, rounded, 0, 1, {WIDTH}, NULL), 1, stdout);
}}
"""


def weights():
    """Rows with heavy tails, in float32 and bfloat16, then zeros, tiny rows, and rows just below a power of two."""
    random = np.random.default_rng(0)
    usual = (random.standard_t(4, (96, WIDTH)) * 0.02).astype(np.float32)
    tiny = usual[:4] * np.float32([[1e-4], [1e-12], [1e-20], [1e-30]])
    below = np.nextafter(np.float32(2) ** random.integers(-12, 4, (1, WIDTH // 32)).astype(np.float32), np.float32(0))
    parts = [usual, usual.astype(ml_dtypes.bfloat16), np.zeros((1, WIDTH)), tiny, below.repeat(32, axis=1)]
    return np.concatenate([part.astype(np.float32) for part in parts])


def compile_commands(scratch):
    """Configures our CMake project for a Jetson with a cross-compiler, and returns each file's command by its name."""
    wanted = {"conda": ["gxx_impl_linux-aarch64 15.2.*", "sysroot_linux-aarch64 2.28.*"]}
    compiler = json.loads(solve(wanted, this_platform(), is_image=False))
    compiling.install_compiler(compiler | {"wheels": read_lock(compiling.COMPILER)["wheels"]}, scratch / "tools")
    (scratch / "source").symlink_to(source_folder() / LLAMA_CPP)
    settings = compiling._settings(scratch, PLATFORMS["aarch64"], scratch / "tools")
    settings |= {"GGML_BLAS": "OFF", "CMAKE_EXPORT_COMPILE_COMMANDS": "ON"}
    switches = [*(f"-D{name}={value}" for name, value in settings.items()), *SIMD["aarch64"].switches]
    cmake = str(scratch / "tools/wheels/cmake/data/bin/cmake")
    compiling._run([cmake, "-S", str(compiling.PROJECT), "-B", str(scratch), "-G", "Ninja", *switches], scratch)
    entries = json.loads((scratch / "compile_commands.json").read_text())
    return {entry["file"].rpartition("/")[2]: shlex.split(entry["command"]) for entry in entries}


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """With our flags, and with the planted fault of leaving out the one against fused multiply-adds."""
    if not shutil.which(QEMU) or this_platform().machine != "x86_64":
        pytest.skip("needs x86-64 and Debian's qemu-user-static")
    scratch = tmp_path_factory.mktemp("aarch64")
    commands = compile_commands(scratch)

    def compiled(name, output, without=""):
        command = [word for word in commands[name] if word != without]
        command[command.index("-o") + 1] = output
        compiling._run(command, scratch)
        return output

    (scratch / "main.c").write_text(PROGRAM)
    link = [
        commands["ggml.c"][0],
        "-static",
        "-fopenmp",
        "-Isource/ggml/include",
        "main.c",
        compiled("ggml.c", "ggml.o"),
    ]
    for name, without in (("ours", ""), ("fusing", NO_FUSING)):
        quants = compiled("ggml-quants.c", f"{name}.o", without)
        # ggml.c also refers to its backends, which rounding never calls.
        compiling._run([*link, quants, "-lm", "-Wl,--unresolved-symbols=ignore-all", "-o", name], scratch)
    shutil.rmtree(scratch / "tools")
    return scratch / "ours", scratch / "fusing"


def on_aarch64(program, kind, rows):
    command = [QEMU, program, str(gguf.GGMLQuantizationType[kind].value)]
    return subprocess.run(command, input=rows.tobytes(), capture_output=True, check=True).stdout


def on_x86(kind, rows):
    library = ctypes.CDLL(str(oracles.program("llamacpp", "python").parents[1] / "lib/libggml-base.so"))
    rounded = np.zeros(rows.nbytes, np.uint8)
    sizes = map(ctypes.c_int64, (0, *rows.shape))
    size = library.ggml_quantize_chunk(gguf.GGMLQuantizationType[kind].value, rows.ctypes, rounded.ctypes, *sizes, None)
    return rounded[:size].tobytes()


def test_every_plain_type_has_the_bytes_of_x86_64(programs):
    rows = weights()
    assert [kind for kind in TYPES if on_aarch64(programs[0], kind, rows) != on_x86(kind, rows)] == []


def test_fused_multiply_adds_would_change_the_k_quants(programs):
    rows = weights()
    assert [kind for kind in K_QUANTS if on_aarch64(programs[1], kind, rows) == on_x86(kind, rows)] == []
