"""The compiled llama.cpp: from the cache, else from the shared cache, and else from the compiler."""

import os
import re
import shutil
import sys
import time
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


def identity_of_programs(platform: Platform) -> Identity:
    """Returns the compile's identity as a step's, so that the shared cache can hold its output."""
    return Identity(
        step="images.llamacpp",
        params={"source": locked_source(), "switches": kernel_switches(platform)},
        code=value_digest([read_module(compiling.__name__).digest, _instructions_for(platform)]),
        recipe=value_digest(read_lock(COMPILER, platform)),
        inputs={},
    )


def _instructions_for(platform: Platform) -> list[str]:
    """Leaves out the blocks for other processors, so that a change to one of them compiles nothing again here."""
    for_another = rf"^if\(CMAKE_SYSTEM_PROCESSOR STREQUAL (?!{platform.machine}\))\w+\)\n(    .*\n)+endif\(\)\n"
    return re.sub(for_another, "", "\n".join(build_instructions()), flags=re.MULTILINE).split("\n")


def programs_archive(threads: int) -> Path:
    """Returns the tar file of llama.cpp's programs: from the cache, from the shared cache, or compiled now."""
    if lacking := lacking_features(this_platform()):
        warning = f"This processor lacks {', '.join(lacking)}, so llama.cpp gets plain kernels and is far slower."
        print(f"warning: {warning}", file=sys.stderr)
        ledger.warn(warning)
    identity = identity_of_programs(this_platform())
    archive = packages_folder() / "compiled" / f"{key_of(identity)[:16]}.tar"
    with mutex(archive.with_suffix(".lock")):
        if not archive.exists():
            with scratch_folder(archive.parent) as draft:
                _obtain(identity, draft / ARCHIVE, threads)
                (draft / ARCHIVE).rename(archive)
    return archive


def _obtain(identity: Identity, archive: Path, threads: int) -> None:
    if (record := shared.find_step(key_of(identity))) and shared.download(record):
        shutil.copyfile(store.blob_path(record.outputs[ARCHIVE]), archive)
        return
    print("image llamacpp: compiling llama.cpp, once. That takes about four minutes on two cores.", file=sys.stderr)
    started = time.monotonic()
    compile_llamacpp(read_lock(COMPILER), this_platform(), archive, min(threads + 1, len(os.sched_getaffinity(0))))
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
