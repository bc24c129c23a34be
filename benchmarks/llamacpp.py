"""Our build of llama.cpp: beside a usual one, compiled a second time, and compiled for a Jetson and run under QEMU.

    uv run benchmarks/llamacpp.py [speed] [twice] [aarch64]

Each part takes 3 to 10 minutes on two cores. The last needs an x86-64 machine with qemu-aarch64-static.
"""

import argparse
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

from building import smollm2
from weightsmith.base.jsonfiles import read_json
from weightsmith.engines.llamacpp.layout import LLAMA_CPP
from weightsmith.host.images import rootfs
from weightsmith.host.images.images import ensure_image, lay_out_with_llamacpp
from weightsmith.host.images.llamacpp import compiling, parts
from weightsmith.host.images.llamacpp.programs import PARTS as COMPILED_PARTS
from weightsmith.host.images.llamacpp.programs import archives_of
from weightsmith.host.images.llamacpp.source import source_folder
from weightsmith.host.images.locks import PLATFORMS, read_lock, this_platform
from weightsmith.host.images.packages import install_conda
from weightsmith.host.images.recipes import recipe
from weightsmith.host.images.solver import solve
from weightsmith.host.store.digests import hash_file

SOURCE = smollm2("135M")
THREADS, ROUNDS = 2, 7
KINDS = ("q8_0", "q4_k_m")
CROSS_COMPILER = ["gxx_impl_linux-aarch64 15.2.*", "sysroot_linux-aarch64 2.28.*"]
ANSWER = """
import platform, sys
from pathlib import Path
from weightsmith.evaluate.runtimes.llamacpp.library import Runtime
runtime = Runtime(Path(sys.argv[1]), 2, exact=False)
ids = runtime.tokenize("The capital of France is")
with runtime.context(256, len(ids)) as context:
    print(platform.machine(), ids, runtime.decode(context, ids, 0).argmax(axis=1).tolist())
"""


def _build(folder: Path, *flags: str) -> list[Path]:
    targets = ",".join(f"gguf-{kind}" for kind in KINDS)
    command = [str(Path(sys.executable).with_name("weightsmith")), "build", SOURCE, "--name", "m", "--to", targets]
    subprocess.run([*command, *flags], cwd=folder, check=True, capture_output=True)
    return [folder / f"results/m/gguf-{kind}/m-{kind}.gguf" for kind in KINDS]


def speed(folder: Path) -> None:
    """llama-bench is built by llama.cpp's own defaults, for this processor."""
    compiling.install_compiler(read_lock(compiling.COMPILER), tools := folder / "tools")
    cmake, build = tools / "wheels/cmake/data/bin/cmake", folder / "build"
    off = ("LLAMA_BUILD_TESTS", "LLAMA_BUILD_EXAMPLES", "LLAMA_BUILD_SERVER", "LLAMA_OPENSSL", "LLAMA_BUILD_APP")
    settings = [f"-D{name}={value}" for name, value in compiling.compiler_settings(tools, this_platform()).items()]
    settings += [f"-DCMAKE_MAKE_PROGRAM={tools}/wheels/bin/ninja", *(f"-D{name}=OFF" for name in off)]
    variables = os.environ | {"LD_LIBRARY_PATH": str(tools / "lib")}
    for arguments in (
        ["-S", str(source_folder() / LLAMA_CPP), "-B", str(build), "-G", "Ninja", *settings],
        ["--build", str(build), "--target", "llama-bench", "--parallel", str(THREADS)],
    ):
        subprocess.run([cmake, *arguments], check=True, stdout=subprocess.DEVNULL, env=variables)
    bench = [str(build / "bin/llama-bench"), "-p", "0", "-n", "48", "-t", str(THREADS), "-o", "json", "-m"]
    rounds: dict[str, list[tuple[float, float]]] = {}
    for _ in range(ROUNDS):
        for file in _build(folder, "--", "--cores", str(THREADS), "--forcerun", "run_gguf"):
            theirs = json.loads(subprocess.check_output([*bench, str(file)], env=variables))[0]["avg_ts"]
            ours = read_json(file.with_name("eval.json"))["speed"]["tokens_per_second"]
            rounds.setdefault(file.name, []).append((ours, round(theirs, 1)))
    for name, pairs in rounds.items():
        ours, theirs = map(statistics.median, zip(*pairs, strict=True))
        print(f"{name}: the gate has {ours} tokens/s, and llama-bench {theirs} ({ours / theirs - 1:+.0%}), of {pairs}")


def twice(folder: Path) -> None:
    compiler = read_lock(compiling.COMPILER)
    for name, part in COMPILED_PARTS.items():
        *earlier, first = archives_of(name, THREADS)
        second, started = folder / f"{name}.tar", time.monotonic()
        compiling.compile_llamacpp(part.targets, earlier, second, THREADS, compiler=compiler, platform=this_platform())
        is_same = hash_file(first) == hash_file(second)
        print(f"{name}: compiled in {time.monotonic() - started:.0f} s; one digest: {is_same}")


def aarch64(folder: Path) -> None:
    """A Jetson's own compiler would take hours under QEMU, so the same version cross-compiles."""
    jetson, root, archive = PLATFORMS["aarch64"], folder / "root", folder / "aarch64.tar"
    compiler = json.loads(solve({"conda": CROSS_COMPILER}, this_platform(), is_image=False))
    compiler["wheels"] = read_lock(compiling.COMPILER)["wheels"]
    with patch.object(platform, "machine", lambda: "aarch64"):
        install_conda(read_lock(compiling.COMPILER)["conda"], folder / "libraries", folder / "libraries")
    targets, libraries = COMPILED_PARTS["core"].targets, folder / "libraries"
    compiling.compile_llamacpp(targets, [], archive, THREADS, compiler=compiler, platform=jetson, libraries=libraries)
    with (
        patch.object(platform, "machine", lambda: "aarch64"),
        patch.object(parts, "archives_of", lambda part, threads: [archive]),
        # Compiling all bytecode under QEMU would take minutes.
        patch.object(rootfs, "run_program", lambda command, **options: None),
    ):
        lay_out_with_llamacpp(recipe("llamacpp"), root, THREADS)
    native = ensure_image("llamacpp", THREADS).unpacked()
    variables = {"PYTHONPATH": str(Path(rootfs.__file__).parents[3]), "PATH": os.environ["PATH"]}
    for file in _build(folder, "--no-eval"):
        for image, emulator in ((native, []), (root, ["qemu-aarch64-static", "-L", str(root)])):
            python = image / rootfs.PREFIX / "bin/python"
            subprocess.run([*emulator, str(python), "-Bc", ANSWER, str(file)], env=variables, check=True)


PARTS = {part.__name__: part for part in (speed, twice, aarch64)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)} (default: all)")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - PARTS.keys():
        parser.error(f"no such part: {', '.join(unknown)}")
    for name in arguments.parts or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            PARTS[name](Path(folder))


if __name__ == "__main__":
    main()
