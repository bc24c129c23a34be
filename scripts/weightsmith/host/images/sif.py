"""Packs a root file system as a SIF file whose bytes depend on that file system alone.

Apptainer's own writers put a random id, the time and the owner into the header, and each of its
versions may differ, so the two records of a one-partition file are written here.
"""

import struct
from contextlib import suppress
from pathlib import Path

from weightsmith.base.errors import UserError
from weightsmith.host.images.locks import this_platform
from weightsmith.host.images.tools import locked_program
from weightsmith.host.programs import run_program

HEADER = struct.Struct("<32s10s3s3s16s8q")
DESCRIPTOR = struct.Struct("<i?3I7q128s384s")
DESCRIPTORS_OFFSET = 4096
DATA_OFFSET = 8192
PARTITION, SQUASHFS, PRIMARY_SYSTEM = 0x4004, 1, 2
FIRST_GROUP = 0xF0000001
COMPRESSION = ("-comp", "zstd", "-Xcompression-level", "1")


def pack(root: Path, target: Path, threads: int) -> None:
    """Writes `root` as a SIF file whose bytes depend on its files alone."""
    run_program(
        [
            *(locked_program("squashfs", "mksquashfs"), root, target, "-offset", str(DATA_OFFSET)),
            *("-noappend", "-all-root", "-no-xattrs", "-no-hardlinks", "-all-time", "0", "-mkfs-time", "0"),
            *(*COMPRESSION, "-processors", str(threads), "-mem", "256M"),
            *("-quiet", "-no-progress", "-exit-on-error"),
        ],
        "The image can't be packed. Check that the cache has free space.",
        env={},
    )
    size = target.stat().st_size - DATA_OFFSET
    architecture = this_platform().sif_code
    created = modified = owner = group = free_descriptors = 0
    header = HEADER.pack(
        *(
            b"#!/usr/bin/env run-singularity\n",
            b"SIF_MAGIC",
            b"01",
            architecture,
            bytes(16),
            created,
            modified,
        ),
        *(free_descriptors, 1, DESCRIPTORS_OFFSET, DESCRIPTOR.size, DATA_OFFSET, size),
    )
    descriptor = DESCRIPTOR.pack(
        *(PARTITION, True, 1, FIRST_GROUP, 0, DATA_OFFSET, size, size, created, modified, owner, group),
        *(b"rootfs", struct.pack("<2i3s", SQUASHFS, PRIMARY_SYSTEM, architecture)),
    )
    with target.open("r+b") as handle:
        handle.write(header.ljust(DESCRIPTORS_OFFSET, b"\0") + descriptor)


def unpack(image: Path, root: Path) -> None:
    """Extracts the files of any SIF image. `apptainer build --sandbox` would need a container of its own for that."""
    flags = ("-q", "-n", "-no-xattrs", "-o", str(_system_offset(image)))
    run_program(
        [locked_program("squashfs", "unsquashfs"), *flags, "-d", root, image],
        "The image can't be unpacked. Check that the cache has free space.",
    )


def _system_offset(image: Path) -> int:
    with image.open("rb") as handle, suppress(struct.error):
        _, magic, *_, count, first, _, _, _ = HEADER.unpack(handle.read(HEADER.size))
        if magic.startswith(b"SIF_MAGIC"):
            handle.seek(first)
            for _ in range(count):
                kind, used, _, _, _, offset, *_, extra = DESCRIPTOR.unpack(handle.read(DESCRIPTOR.size))
                if used and kind == PARTITION and struct.unpack_from("<2i", extra) == (SQUASHFS, PRIMARY_SYSTEM):
                    return int(offset)
    raise UserError(f"{image} is not a SIF file with a root file system. Make it with `apptainer pull`.")
