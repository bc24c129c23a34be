"""Text files as editors save them."""

import codecs
from pathlib import Path

from weightsmith.base.errors import UserError


def read_text(path: Path, origin: str) -> str:
    """Reads UTF-8, or UTF-16 with its byte order mark, with any kind of line end."""
    data = path.read_bytes()
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{origin}: byte {error.start} is not valid UTF-8. Save the file as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")
