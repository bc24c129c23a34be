"""Which Weightsmith this is. No step imports it, so a new version changes no key."""

import subprocess
from pathlib import Path

VERSION = "0.3.0"
# Written into a wheel or a source archive by hatch_build.py.
COMMIT_FILE = Path(__file__).with_name("commit.txt")
CLONE = Path(__file__).resolve().parents[3]


def commit() -> str | None:
    """Returns this code's commit, with `-dirty` if tracked files were edited. None in a copy without its history."""
    if COMMIT_FILE.exists():
        return COMMIT_FILE.read_text().strip()
    if not (CLONE / ".git").exists():
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.run(command, cwd=CLONE, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None
