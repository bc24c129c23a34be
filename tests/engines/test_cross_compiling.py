"""llama.cpp for a Jetson, compiled here. The whole build takes most of an hour, and stays in the user's cache."""

import json
import re
import shutil
import subprocess
from dataclasses import replace

import pytest
import yaml

from support.bundles import Board, capital_of_france, sealed_again
from support.jetsons import JETSONS
from support.workspace import SHORT_EVAL, SMOLLM2, USER_CACHE, Workspace
from weightsmith.base.devices import parse_device
from weightsmith.engines.llamacpp.layout import BOARD_TOOLKIT
from weightsmith.engines.llamacpp.toolchain import OWN_LIBSTDCXX
from weightsmith.host.images.images import ensure_image
from weightsmith.host.images.llamacpp.source import PROJECT, source_folder
from weightsmith.host.locations import WORKFLOW
from weightsmith.host.plan.cross import compiling_params

pytestmark = [pytest.mark.containers, pytest.mark.release]

ENGINE = "engine-llamacpp-q4_k_m"
JETPACK_6_GLIBC = (2, 35)
# Ubuntu 22.04 has these, and JetPack adds the last three.
ON_THE_BOARD = re.compile(r"ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s)\.so\.\d|lib(cudart|cublas|cublasLt)\.so\.12")
CONFIGURE = """
import json, sys
from pathlib import Path
from weightsmith.engines.folder import run_tool
from weightsmith.engines.llamacpp.compile import building, configuring
from weightsmith.engines.llamacpp import toolchain
# Outside a container, this machine's own CUDA would be found.
toolchain.TOOL_FOLDERS = ()
project, source, params, *targets = sys.argv[1:]
run_tool("CMake", configuring(Path(project), Path(source), Path("build"), json.loads(params)))
run_tool("The compiler", building(Path("build"), targets, 2))
"""


def tools_of(image):
    return ensure_image(image, 2).unpacked() / "opt/env"


def output_of(image, tool, *arguments):
    return subprocess.check_output([tools_of(image) / "bin" / tool, *arguments], text=True)


@pytest.fixture(scope="module")
def pc(tmp_path_factory):
    pc = Workspace(tmp_path_factory.mktemp("pc"), USER_CACHE)
    options = SHORT_EVAL | {"engine": {"draft": "ngram", "kv_cache": "q8_0", "context": 512}}
    run = pc.build(SMOLLM2, ENGINE, options=options, flags=["--profile", pc.project / "jetson", "-call"]).ok()
    assert f"weightsmith bundle results/m/{ENGINE}" in run.output
    return pc


@pytest.fixture(scope="module")
def bundle(pc):
    pc.weightsmith("bundle", pc.result(ENGINE), "bundle").ok()
    return pc.folder / "bundle"


@pytest.fixture
def emulated(bundle, tmp_path):
    """A board and a copy of the bundle whose programs go through QEMU, with NVIDIA's libraries and no driver."""
    qemu, tools = shutil.which("qemu-aarch64-static") or pytest.skip("needs qemu-user-static"), tools_of("jetpack6")
    board, copy = Board.create(tmp_path / "board"), shutil.copytree(bundle, tmp_path / "bundle")
    board.replace_tool("uname", "echo aarch64")
    system = tools / "aarch64-conda-linux-gnu"
    (libgcc,) = tools.glob(f"lib/gcc/{system.name}/*")
    libraries = f"{tools / BOARD_TOOLKIT}/lib:{libgcc}:{system}/sysroot/lib64"
    for name in ("llama-server", "llama-probe"):
        command = f"{qemu} -cpu cortex-a76 -L {system}/sysroot -E LD_LIBRARY_PATH={libraries} {bundle}/bin/{name}"
        (copy / "bin" / name).write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    return board, copy


def test_the_pc_ends_with_a_built_engine_that_it_has_rehearsed_and_with_a_handoff(pc):
    record = pc.record(ENGINE)
    assert (record["passed"], record["level"], record["speed"]) == (True, "built", None)
    assert record["drafting"]["kind"] == "ngram" and record["quality"]["kv_cache_kl"] > 0
    assert (pc.folder / "handoff/m/cross/programs/lib/libggml-cuda.so").exists()
    pc.weightsmith("serve", pc.result(ENGINE)).refused("is for aarch64")


@pytest.mark.parametrize(("jetpack", "compiles"), [("6.2", False), ("7.0", True)])
def test_a_board_that_finishes_the_handoff_compiles_only_if_it_is_another_kind(pc, tmp_path, jetpack, compiles):
    board = replace(pc, folder=tmp_path).with_environment(
        WEIGHTSMITH_SYSTEM_ROOT=JETSONS[jetpack].save(tmp_path / "root")
    )
    config = {"handoff": pc.folder / "handoff"}
    lock = {"format_version": 1, "sources": {}, "images": dict.fromkeys(vendor_images(), "sha256:" + "0" * 64)}
    (tmp_path / "weightsmith.lock.json").write_text(json.dumps(lock))
    jobs = board.snakemake(config, "--profile", pc.project / "jetson", "-n").ok().output
    assert ("compile_llamacpp" in jobs, "run_engine" in jobs) == (compiles, True)


def vendor_images():
    """All of them go into the lock file, so that no registry is asked."""
    platforms = yaml.safe_load((WORKFLOW / "containers/vendor.yaml").read_text())
    return [each["image"] for images in platforms.values() for each in images.values()]


def test_its_programs_need_no_more_than_jetpack_6_has_and_none_of_nvidias_is_shipped(bundle):
    programs = [*bundle.glob("bin/*"), *bundle.glob("lib/*")]
    own = {path.name for path in programs}
    assert all(name.startswith(("llama-", "libllama", "libggml", "libmtmd")) for name in own)
    for path in programs:
        headers = output_of("jetpack6", "aarch64-conda-linux-gnu-readelf", "-W", "-h", "-d", "-V", path)
        needed = set(re.findall(r"\(NEEDED\).*\[(.*)\]", headers)) - own
        assert "AArch64" in headers and all(map(ON_THE_BOARD.fullmatch, needed)), (path, needed)
        assert max(tuple(map(int, each)) for each in re.findall(r"GLIBC_(\d+)\.(\d+)", headers)) <= JETPACK_6_GLIBC
        assert not re.search(r"GLIBCXX_|CXXABI_|GCC_1[3-9]", headers), path
    assert OWN_LIBSTDCXX in own


def test_its_kernels_are_for_sm_87_alone(bundle):
    listed = output_of("jetpack6", "cuobjdump", "--list-elf", bundle / "lib/libggml-cuda.so")
    assert set(re.findall(r"sm_\d+", listed)) == {"sm_87"} and listed.count("\n") > 100


def test_under_qemu_it_finds_no_gpu_says_so_and_answers_on_the_cpu_when_told_to(emulated):
    board, bundle = emulated
    assert "failed to initialize CUDA" in board.run(bundle / "bin/llama-server", "--list-devices").ok().output
    board.run(bundle / "serve").refused("finds no NVIDIA GPU", "serve --cpu")
    with board.serving(bundle / "serve", "--cpu") as port:
        assert "Paris" in capital_of_france(port)[1]


def test_under_qemu_its_check_fails_for_the_gpu_alone(emulated, tmp_path):
    board, bundle = emulated
    system = JETSONS["6.2"].save(tmp_path / "system")
    (system / "proc/cpuinfo").write_text("Features\t: fp asimd asimdhp asimddp\n")
    board.run(sealed_again(bundle) / "check", WEIGHTSMITH_SYSTEM_ROOT=system).refused("The check `gpu` failed")
    on_cpu = sealed_again(bundle, gpu_flags="--device none", cpu_flags="--device none")
    print(board.run(on_cpu / "check", WEIGHTSMITH_SYSTEM_ROOT=system).ok().output)


@pytest.mark.parametrize(("device", "sm"), [("thor-128gb-jp7.0", "sm_110"), ("orin-nano-8gb-jp7.2", "sm_87")])
def test_for_jetpack_7_it_is_configured_and_some_files_are_compiled(tmp_path, device, sm):
    tools, params = tools_of("jetpack7"), compiling_params(parse_device(device), is_cross=True)
    folder = "llama.cpp/ggml/src/ggml-cuda/CMakeFiles/ggml-cuda.dir"
    objects = [f"{folder}/{name}.cu.o" for name in ("ggml-cuda", "argsort", "norm")]
    subprocess.run(
        [tools / "bin/python", "-c", CONFIGURE, PROJECT, source_folder(), json.dumps(params), *objects],
        cwd=tmp_path,
        env={"PATH": f"{tools}/bin:/usr/bin:/bin", "PYTHONPATH": str(WORKFLOW / "scripts")},
        check=True,
    )
    assert sm in output_of("jetpack7", "cuobjdump", "--list-elf", tmp_path / "build" / objects[-1])
