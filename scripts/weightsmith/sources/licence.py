"""A source's licence: its name on the Hub, and the files that must travel with the weights. Runs on the host."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path

from weightsmith.base.jsonfiles import Json
from weightsmith.model.companions import CARD

LICENCE_FILE = re.compile(
    r"(LICEN[CS]E|NOTICE|COPYING|USE_POLICY|MODEL_LICENSE)([-_][\w-]+)?(\.txt|\.md)?", re.I | re.A
)
LICENCE_NAME = r"[\w.+-]{1,64}"
WEB_LINK = r"https?://[\w./~%?=&#:+-]{1,500}"
OTHER = "other"
LARGEST_FILE = 1 << 20


def licence_of(name: str | None, sizes: Mapping[str, int], read: Callable[[str], bytes]) -> Json:
    """Returns a licence's name, link and files.

    Takes the Hub's name for it, if known, and a source's paths. Of two files with one name, the later counts.
    """
    paths = {path.rpartition("/")[2]: path for path, size in sizes.items() if size <= LARGEST_FILE}
    files = {file: _text(read(path)) for file, path in sorted(paths.items()) if LICENCE_FILE.fullmatch(file)}
    header = _header(_text(read(paths[CARD]))) if name in (None, OTHER) and CARD in paths else {}
    name = _matching(LICENCE_NAME, name or header.get("license"))
    if name != OTHER:
        return {"name": name, "files": files}
    link = str(header.get("license_link")).removeprefix("./")
    return {
        "name": name,
        "files": files,
        "own_name": _matching(LICENCE_NAME, header.get("license_name")),
        "link": link if link in files else _matching(WEB_LINK, link),
    }


def licence_in_folder(folder: Path) -> Json:
    """Returns the licence that a local folder's card and licence files state."""
    paths = (path for path in folder.iterdir() if path.name == CARD or LICENCE_FILE.fullmatch(path.name))
    sizes = {path.name: path.stat().st_size for path in paths if path.is_file()}
    return licence_of(None, sizes, lambda name: (folder / name).read_bytes())


def _header(card: str) -> dict[str, str]:
    """The licence's keys in a model card's YAML header. By their lines, since many headers are not valid YAML."""
    header = re.match(r"\ufeff?---\s*\n(.*?)\n---", card, re.DOTALL)
    lines = re.findall(
        r"^(license\w*):\s*(?:[>|]-?\s+|-\s+)?['\"]?([^\s'\"]+)", header[1] if header else "", re.MULTILINE
    )
    return dict(lines)


def _matching(pattern: str, text: str | None) -> str | None:
    return text if text and re.fullmatch(pattern, text, re.ASCII) else None


def _text(content: bytes) -> str:
    try:
        return content.decode()
    except UnicodeDecodeError:
        return content.decode("latin-1")
