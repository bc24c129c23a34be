"""The kernel's account of memory, for the host and for steps."""

from pathlib import Path


def read_meminfo(root: Path) -> dict[str, int]:
    """Reads the amounts of /proc/meminfo below this root, in bytes."""
    lines = (line.split() for line in (root / "proc/meminfo").read_text().splitlines())
    return {words[0].rstrip(":"): int(words[1]) * 1024 for words in lines if words[2:] == ["kB"]}
