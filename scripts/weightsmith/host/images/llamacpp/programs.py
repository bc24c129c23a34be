"""The compiled parts of llama.cpp: each from the cache, else from the shared cache, and else from the compiler."""

import shutil
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from msgspec import structs

from weightsmith.host.files import mutex, scratch_folder
from weightsmith.host.images.llamacpp import compiling
from weightsmith.host.images.llamacpp.compiling import COMPILER, build_instructions, compile_llamacpp
from weightsmith.host.images.llamacpp.kernels import kernel_switches, lacking_features
from weightsmith.host.images.llamacpp.source import locked_source
from weightsmith.host.images.locks import Platform, read_lock, this_platform
from weightsmith.host.images.packages import packages_folder
from weightsmith.host.snakemake import ledger
from weightsmith.host.store import shared, store
from weightsmith.host.store.code import read_module
from weightsmith.host.store.digests import value_digest
from weightsmith.host.store.keys import key_of
from weightsmith.records.notes import StepNotes
from weightsmith.records.steps import NO_ISOLATION, Identity, ImageUsed, StoredStep

ARCHIVE = "llamacpp.tar"


@dataclass(frozen=True)
class Part:
    title: str
    targets: tuple[str, ...]
    """Those of containers/llamacpp/CMakeLists.txt."""
    needs: tuple[str, ...] = ()
    """All the parts whose libraries it links to."""


PARTS = {
    "core": Part("llama.cpp", ("llama-chat-prompts", "llama-quantize", "gate")),
    "vision": Part("llama.cpp's vision library", ("mtmd",), ("core",)),
    "imatrix": Part("llama-imatrix and the library of llama.cpp's programs", ("llama-imatrix",), ("core",)),
    "server": Part("llama-server", ("llama-server",), ("core", "vision", "imatrix")),
    "extras": Part("llama.cpp's other programs", ("llama-gguf-split", "llama-mtmd-cli"), ("core", "vision", "imatrix")),
}


def identity_of_part(name: str, platform: Platform) -> Identity:
    """Returns the compile's identity as a step's, so that the shared cache can hold its output."""
    part = PARTS[name]
    return Identity(
        step="images.llamacpp",
        params={"source": locked_source(), "switches": kernel_switches(platform), "targets": list(part.targets)},
        code=value_digest([read_module(compiling.__name__).digest, build_instructions()]),
        recipe=value_digest(read_lock(COMPILER, platform)),
        inputs={each: key_of(identity_of_part(each, platform)) for each in part.needs},
    )


def archives_of(name: str, threads: int) -> list[Path]:
    """Returns the tar files of a part and of those that it needs: from a cache, or compiled now."""
    if lacking := lacking_features(this_platform()):
        warning = f"This processor lacks {', '.join(lacking)}, so llama.cpp gets plain kernels and is far slower."
        print(f"warning: {warning}", file=sys.stderr)
        ledger.warn(warning)
    wanted = [*PARTS[name].needs, name]
    for each in wanted:
        if (archive := _archive_path(each)).exists():
            continue
        # One for all parts, since each compile takes all the cores.
        with mutex(archive.with_name("lock")), scratch_folder(archive.parent) as draft:
            if not archive.exists():
                _obtain(each, draft / ARCHIVE, threads)
                (draft / ARCHIVE).rename(archive)
    return list(map(_archive_path, wanted))


def _archive_path(name: str) -> Path:
    return packages_folder() / "compiled" / f"{key_of(identity_of_part(name, this_platform()))[:16]}.tar"


def _obtain(name: str, archive: Path, threads: int) -> None:
    part, platform = PARTS[name], this_platform()
    identity = identity_of_part(name, platform)
    if (record := shared.find_step(key_of(identity))) and shared.download(record):
        shutil.copyfile(store.blob_path(record.outputs[ARCHIVE]), archive)
        return
    print(f"image llamacpp: compiling {part.title}, once. That takes a minute or two on two cores.", file=sys.stderr)
    started, earlier = time.monotonic(), list(map(_archive_path, part.needs))
    compile_llamacpp(part.targets, earlier, archive, threads, compiler=read_lock(COMPILER), platform=platform)
    if shared.address_to_write():
        _share(identity, archive, time.monotonic() - started)


def _share(identity: Identity, archive: Path, seconds: float) -> None:
    record = StoredStep(
        **structs.asdict(identity),
        format_version=1,
        key=key_of(identity),
        image=ImageUsed(COMPILER, identity.recipe),
        isolation=NO_ISOLATION,
        outputs={ARCHIVE: store.add_blob(shutil.copyfile(archive, archive.with_name("blob")))},
        seconds=round(seconds, 2),
        peak_memory_bytes=0,
        notes=StepNotes(),
    )
    store.save_step(record)
    shared.upload([record.key])
