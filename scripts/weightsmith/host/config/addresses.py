"""The ways to write a source."""

import re
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from urllib.parse import parse_qs, unquote, urlsplit

from weightsmith.base.errors import UserError

REPOSITORY = r"\w[\w.-]*/\w[\w.-]*"
HUB_ADDRESS = re.compile(rf"hf://({REPOSITORY})(?:@(refs/pr/\d+|[^/@]+))?(?:/(.*))?", re.ASCII)
# As a browser shows it, or as people shorten that.
HUB_PAGE = re.compile(
    rf"(?:https?://)?(?:www\.)?(?:huggingface\.co|hf\.co)/({REPOSITORY})"
    r"(?:/(?:tree|blob|resolve|raw|commit)/(refs/pr/\d+|[^/?#]+)(?:/([^?#]*))?)?/?(?:[?#].*)?",
    re.ASCII,
)
OTHER_HUB_PAGE = re.compile(r"(?:https?://)?(?:www\.)?(?:huggingface\.co|hf\.co)/(?:datasets|spaces|collections)/")
WEB_SCHEMES = ("https://", "http://")
# The Hub and its mirrors, and GitHub's releases, take a token only in a header or the query.
PUBLISHING_FOLDERS = rf"/{REPOSITORY}/(?:resolve|releases/download)/[\w.-]+"
HIDDEN_PATH, PUBLIC_SETTING = "/…", "public=true"


@dataclass(frozen=True)
class HubAddress:
    repository: str
    revision: str = "main"
    path: str = ""
    """A file or a folder in the repository."""

    def __str__(self) -> str:
        return f"hf://{self.repository}@{self.revision}/{self.path}".rstrip("/")


@dataclass(frozen=True)
class Link:
    url: str = field(repr=False)
    sha256: str
    is_public: bool = False
    """The user has said that its path holds no secret."""

    def as_recorded(self, name: str) -> str:
        """Returns the address that a record may hold, which has the digest and nothing that may be a secret."""
        settings = f"sha256={self.sha256}&name={name}"
        if self.is_public:
            return f"{public(self.url)}#{settings}&{PUBLIC_SETTING}"
        address = f"{public(self.url)}#{settings}"
        return address if may_be_recorded(address) else f"{site_of(self.url)}{HIDDEN_PATH}#{settings}"


@dataclass(frozen=True)
class Links:
    files: dict[str, Link]

    def __str__(self) -> str:
        name, link = next(iter(self.files.items()))
        return link.as_recorded(name).partition("#")[0]


Address = HubAddress | Links | Path


def public(url: str) -> str:
    """Returns a URL without its query and its user, either of which may be a secret."""
    return re.sub(r"://[^/]*@", "://", re.split(r"[?#]", url)[0])


def site_of(url: str) -> str:
    """Returns a URL's scheme and host."""
    return "/".join(public(url).split("/")[:3])


def may_be_recorded(address: str) -> bool:
    """Whether a recorded link's path is known to be harmless. Any other may hold a token, which looks like any name."""
    url, _, fragment = address.partition("#")
    path, name = unquote(url.removeprefix(site_of(url))), fragment.partition("&name=")[2]
    is_usual = re.fullmatch(rf"(?:{PUBLISHING_FOLDERS})?/{re.escape(name)}", path, re.ASCII)
    return bool(is_usual) or path == HIDDEN_PATH or fragment.endswith(PUBLIC_SETTING)


def parse_source(source: str | list[str]) -> Address:
    """Parses a config's `source`. What exists on disk is local, even if it looks like `org/name`."""
    texts = [source] if isinstance(source, str) else source
    text = texts[0].strip()
    if len(texts) > 1 or (text.startswith(WEB_SCHEMES) and "sha256=" in text.partition("#")[2]):
        return _parse_links(texts)
    if "://" not in text and (path := Path(texts[0]).expanduser()).exists():
        return path.absolute()
    if address := parse_hub_address(text):
        return address
    if text.startswith(WEB_SCHEMES):
        return _parse_links(texts)
    if "://" in text:
        raise UserError(f"{public(text)} is not a source. For the Hub, write hf://org/name[@revision][/file].")
    # Without a revision, a third part is more likely a mistyped path than a file on the Hub.
    if re.fullmatch(rf"{REPOSITORY}(/?|@.+)", text, re.ASCII) and (address := parse_hub_address(f"hf://{text}")):
        return address
    raise UserError(f"{text}: no such file or folder in {Path.cwd()}. Correct the path, or write hf://org/name.")


def local_folder(address: Address) -> Path | None:
    """Returns the address if it is a folder on this machine."""
    return address if isinstance(address, Path) and address.is_dir() else None


def parse_hub_address(text: str) -> HubAddress | None:
    """Parses an hf:// address, `org/name` or the URL of a model's page on the Hub."""
    if OTHER_HUB_PAGE.match(text):
        raise UserError(f"{public(text)} is not a model's page. Name a model, as in https://huggingface.co/org/name.")
    if match := HUB_ADDRESS.fullmatch(text):
        return HubAddress(match[1], unquote(match[2] or "main"), (match[3] or "").strip("/"))
    if match := HUB_PAGE.fullmatch(text):
        return HubAddress(
            match[1].removesuffix(".git"), unquote(match[2] or "main"), unquote(match[3] or "").strip("/")
        )
    return None


def _parse_links(texts: list[str]) -> Links:
    files = {}
    for text in texts:
        url, _, fragment = text.strip().partition("#")
        if not url.startswith(WEB_SCHEMES) or not url.isprintable() or not _is_url(url):
            raise UserError(f"{public(text)} is not a valid URL. A source is one folder, or the URLs of its files.")
        settings = {key: values[-1] for key, values in parse_qs(fragment).items()}
        if not re.fullmatch(r"[0-9a-fA-F]{64}", settings.get("sha256", "")):
            raise UserError(
                f"{public(url)} needs its digest: end it with #sha256= and 64 hex digits. "
                "For a repository on the Hub, write hf://org/name instead."
            )
        name = settings.get("name") or PurePosixPath(unquote(urlsplit(url).path)).name
        if not re.fullmatch(r"\w[\w .+-]*", name) or name in files:
            raise UserError(f"{public(url)} gives its file no name of its own. Add &name=FILE after the digest.")
        files[name] = Link(url, settings["sha256"].lower(), settings.get("public") == "true")
    return Links(files)


def _is_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
