"""checklist.chk: the MD5 sums that come with Meta's downloads."""

import hashlib
import re
from pathlib import PurePosixPath

from weightsmith.base.errors import UserError
from weightsmith.base.step import Progress
from weightsmith.base.textfiles import read_text
from weightsmith.sources.layout import CHECKLIST
from weightsmith.sources.source import Source
from weightsmith.sources.weight_sets import META_SHARD

LINE = re.compile(r"([0-9a-fA-F]{32}) [ *]?(\S.*)")
MAX_BYTES = 1 << 20
WITHOUT_IT = f"or remove {CHECKLIST} to go on unchecked"


def parse_checklist(text: str) -> dict[str, str]:
    sums = {}
    for number, line in enumerate(text.split("\n"), 1):
        if match := LINE.fullmatch(line.strip()):
            sums[PurePosixPath(match[2]).name] = match[1].lower()
        elif line.strip():
            raise UserError(f"{CHECKLIST}: line {number} is not an MD5 sum. Download it again, {WITHOUT_IT}.")
    return sums


def verify_checklist(source: Source) -> None:
    """It may list files that are not needed, but a listed shard must be there."""
    path = source.folder / CHECKLIST
    if not path.exists():
        return
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{CHECKLIST}: larger than {MAX_BYTES >> 20} MiB. Download it again, {WITHOUT_IT}.")
    sums = parse_checklist(read_text(path, CHECKLIST))
    if missing := [name for name in sums if META_SHARD.fullmatch(name) and name not in source.layout.weights]:
        raise UserError(f"{missing[0]} is missing, though {CHECKLIST} lists it. Download it too.")
    there = source.layout.others if source.headers_only else [*source.layout.others, *source.layout.weights]
    names = [name for name in there if name in sums]
    progress = Progress(f"checking {CHECKLIST}", len(names))
    for name in names:
        with (source.folder / name).open("rb") as handle:
            digest = hashlib.file_digest(handle, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
        if digest != sums[name]:
            raise UserError(
                f"{name}: its MD5 sum is not the one in {CHECKLIST}. Download it again; or if you have "
                "changed it on purpose, remove its line there."
            )
        progress.advance()
