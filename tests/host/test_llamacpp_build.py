"""Which kernels llama.cpp is compiled with, and where the compiled programs come from."""

import shutil

import pytest

from weightsmith.base.errors import UserError
from weightsmith.host.images.llamacpp import compiling, kernels, programs, source
from weightsmith.host.images.locks import PLATFORMS
from weightsmith.host.images.recipes import recipe
from weightsmith.host.store import shared
from weightsmith.host.store.keys import key_of

OLD_PROCESSOR = "flags\t: fpu sse2 avx f16c\n"


@pytest.fixture
def compiled(monkeypatch):
    """What the compiler was asked for: the targets, and what the earlier parts' archives hold."""
    asked = []

    def compile_llamacpp(targets, earlier, archive, threads, **tools):
        asked.append((targets[0], [path.read_text() for path in earlier]))
        archive.write_text(targets[0])

    monkeypatch.setattr(programs, "compile_llamacpp", compile_llamacpp)
    return asked


def with_cpuinfo(monkeypatch, folder, text):
    (folder / "cpuinfo").write_text(text)
    monkeypatch.setattr(kernels, "CPUINFO", folder / "cpuinfo")


@pytest.mark.parametrize(
    ("machine", "cpuinfo", "switch"),
    [
        ("x86_64", "flags\t: avx avx2 bmi2 f16c fma\n", "-DGGML_AVX2=ON"),
        ("x86_64", OLD_PROCESSOR, "-DGGML_AVX2=OFF"),
        ("aarch64", "Features\t: fp asimd asimdhp asimddp\n", "-DGGML_CPU_ARM_ARCH=armv8.2-a+dotprod+fp16"),
        ("aarch64", "Features\t: fp asimd asimdhp\n", "-DGGML_CPU_ARM_ARCH=armv8-a"),
    ],
)
def test_the_kernels_follow_the_processor(monkeypatch, tmp_path, machine, cpuinfo, switch):
    with_cpuinfo(monkeypatch, tmp_path, cpuinfo)
    assert switch in kernels.kernel_switches(PLATFORMS[machine])


def test_a_processor_without_simd_is_told_so_and_gets_programs_of_its_own(
    monkeypatch, tmp_path, own_cache, compiled, capsys
):
    with_cpuinfo(monkeypatch, tmp_path, "flags\t: avx2 bmi2 f16c fma\n")
    usual = key_of(programs.identity_of_part("core", PLATFORMS["x86_64"]))
    with_cpuinfo(monkeypatch, tmp_path, OLD_PROCESSOR)
    assert programs.archives_of("core", 1)[0].stem != usual[:16]
    assert "lacks avx2, bmi2, fma" in capsys.readouterr().err


def test_each_part_is_compiled_once_and_only_with_those_that_it_needs(own_cache, compiled):
    core = "llama-chat-prompts"
    programs.archives_of("core", 1)
    assert compiled == [(core, [])]
    programs.archives_of("vision", 1)
    assert compiled[1:] == [("mtmd", [core])]
    programs.archives_of("server", 1)
    assert compiled[2:] == [("llama-imatrix", [core]), ("llama-server", [core, "mtmd", "llama-imatrix"])]


@pytest.mark.parametrize(("name", "comment"), [("CMakeLists.txt", "# "), ("chat-prompts.cpp", "// ")])
def test_every_parts_key_has_our_projects_files_but_for_their_comments(monkeypatch, tmp_path, name, comment):
    def keys_with(line):
        (copy / name).write_text(f"{(source.PROJECT / name).read_text()}{line}\n")
        return {key_of(programs.identity_of_part(part, PLATFORMS["x86_64"])) for part in programs.PARTS}

    copy = shutil.copytree(source.PROJECT, tmp_path / "project")
    monkeypatch.setattr(compiling, "project_files", lambda: sorted(copy.iterdir()))
    assert keys_with(f"{comment}one") == keys_with(f"{comment}another")
    assert not keys_with("#include <one>") & keys_with("#include <another>")


def test_a_second_machine_takes_the_programs_from_the_shared_cache(monkeypatch, tmp_path, compiled):
    monkeypatch.setenv(shared.ADDRESS_VARIABLE, str(tmp_path / "shared"))
    monkeypatch.setenv(shared.MODE_VARIABLE, "write")
    for machine in ("first", "second"):
        monkeypatch.setenv("WEIGHTSMITH_CACHE", str(tmp_path / machine))
        assert programs.archives_of("vision", 1)[-1].read_text() == "mtmd"
    assert len(compiled) == 2


def test_the_converter_and_the_programs_have_one_source():
    assert recipe("upstream").llamacpp["sha256"] == recipe("llamacpp").llamacpp["sha256"]


def test_a_failed_compiler_is_quoted_by_its_errors(tmp_path):
    with pytest.raises(UserError, match=r"can't be compiled.*\na.cpp:1: error: no$"):
        compiling._run(["/bin/sh", "-c", "echo '[1/9] Building'; echo 'a.cpp:1: error: no'; exit 1"], tmp_path)
