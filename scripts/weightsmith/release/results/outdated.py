"""The mark on a result that a later run has set out to rebuild, and has not. It goes when the folder is replaced."""

from contextlib import suppress
from pathlib import Path

from weightsmith.base.errors import UserError
from weightsmith.host.files import drafts_for, save_text
from weightsmith.host.ownership import made_in

OUTDATED = "OUTDATED.txt"
UNFINISHED = "That run was stopped, or is still going."
OPENING = "A later run was to rebuild this result and did not, so it is not what the config now asks for."
CLOSING = f"Build it again. To keep using it as it is, delete {OUTDATED}."


def mark_outdated(folder: Path, reason: str) -> None:
    """Writes the mark, with this reason, into a folder that holds an earlier result."""
    # A folder that is not ours gets no mark, and a full disk is reported by the job that meets it.
    with suppress(UserError, OSError):
        if made_in(folder):
            save_text(folder / OUTDATED, f"{OPENING}\n{reason}\n{CLOSING}\n", drafts_for(folder))


def why_outdated(folder: Path) -> str | None:
    """Returns the text of a folder's mark on one line, if it has one."""
    mark = folder / OUTDATED
    return " ".join(mark.read_text(encoding="utf-8", errors="replace").split())[:2000] if mark.is_file() else None
