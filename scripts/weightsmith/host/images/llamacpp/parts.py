"""Puts a part of llama.cpp into an image's prefix, before the packages are laid out around it."""

import shutil
import tarfile
from pathlib import Path

from weightsmith.base.jsonfiles import Json
from weightsmith.engines.llamacpp.layout import LLAMA_CPP
from weightsmith.host.images.llamacpp.programs import identity_of_programs, programs_archive
from weightsmith.host.images.llamacpp.source import BINDINGS, locked_source, source_folder
from weightsmith.host.images.locks import Platform
from weightsmith.host.store.code import read_module
from weightsmith.host.store.keys import key_of

PROGRAMS = "programs"
CONVERTER_FILES = ("conversion", "convert_hf_to_gguf.py", "gguf-py/gguf")


def describe_part(part: str, platform: Platform) -> Json:
    """Returns all that the bytes of a part depend on, for the recipe of an image that has it."""
    compiled = {"compiled": key_of(identity_of_programs(platform))} if part == PROGRAMS else {}
    return {"part": part, **locked_source(), **compiled, "layout": read_module(__name__).digest}


def add_part(part: str, prefix: Path, site_packages: Path, threads: int) -> None:
    """Installs llama.cpp's programs with their Python bindings, or else its converter."""
    site_packages.mkdir(parents=True)
    if part == PROGRAMS:
        with tarfile.open(programs_archive(threads)) as archive:
            archive.extractall(prefix, filter="data")
        shutil.copytree(source_folder() / BINDINGS, site_packages / BINDINGS)
        # Where the bindings look for their libraries.
        (site_packages / BINDINGS / "lib").symlink_to("../../..")
    else:
        for path in (source_folder() / LLAMA_CPP / name for name in CONVERTER_FILES):
            if path.is_dir():
                shutil.copytree(path, site_packages / path.name)
            else:
                shutil.copy(path, site_packages)
    (prefix / "llamacpp-version").write_text(locked_source()["version"])
