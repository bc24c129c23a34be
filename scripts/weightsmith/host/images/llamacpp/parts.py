"""Puts a part of llama.cpp into an image's prefix: its converter, or compiled programs with their Python bindings."""

import shutil
import tarfile
from pathlib import Path

from weightsmith.base.jsonfiles import Json
from weightsmith.engines.llamacpp.layout import LLAMA_CPP
from weightsmith.host.images.llamacpp.programs import archives_of, identity_of_part
from weightsmith.host.images.llamacpp.source import BINDINGS, locked_source, source_folder
from weightsmith.host.images.locks import Platform
from weightsmith.host.store.code import read_module
from weightsmith.host.store.keys import key_of

CONVERTER = "converter"
CONVERTER_FILES = ("conversion", "convert_hf_to_gguf.py", "gguf-py/gguf")


def describe_part(part: str, platform: Platform) -> Json:
    """Returns all that the bytes of a part depend on, for the recipe of an image that has it."""
    compiled = {} if part == CONVERTER else {"compiled": key_of(identity_of_part(part, platform))}
    return {"part": part, **locked_source(), **compiled, "layout": read_module(__name__).digest}


def add_modules(part: str, prefix: Path, site_packages: Path) -> None:
    """Installs the converter or the bindings, before the packages are laid out around them."""
    site_packages.mkdir(parents=True)
    if part == CONVERTER:
        for path in (source_folder() / LLAMA_CPP / name for name in CONVERTER_FILES):
            if path.is_dir():
                shutil.copytree(path, site_packages / path.name)
            else:
                shutil.copy(path, site_packages)
    else:
        shutil.copytree(source_folder() / BINDINGS, site_packages / BINDINGS)
        # Where the bindings look for their libraries.
        (site_packages / BINDINGS / "lib").symlink_to("../../..")
    (prefix / "llamacpp-version").write_text(locked_source()["version"])


def compiled_archives(part: str, threads: int) -> list[Path]:
    """Returns the tar files with a part's programs and libraries, which are compiled if no cache has them."""
    return [] if part == CONVERTER else archives_of(part, threads)


def add_programs(archives: list[Path], prefix: Path) -> None:
    """Installs the programs and libraries, into a prefix that has been laid out."""
    for path in archives:
        with tarfile.open(path) as archive:
            archive.extractall(prefix, filter="data")
