"""The name of something in a container registry."""

import re
from dataclasses import dataclass

from weightsmith.base.errors import UserError

NAME = re.compile(
    r"(?:(?P<host>[\w.-]*[.:][\w.-]+|localhost)/)?(?P<repository>[a-z0-9][a-z0-9._/-]*)"
    r"(?::(?P<tag>\w[\w.-]*))?(?:@(?P<digest>sha256:[0-9a-f]{64}))?",
    re.ASCII,
)


@dataclass(frozen=True)
class RegistryName:
    host: str | None
    repository: str
    tag: str | None
    digest: str | None

    @property
    def untagged(self) -> str:
        """The host and the repository, without a tag or a digest."""
        return "/".join(filter(None, (self.host, self.repository)))

    @property
    def is_on_loopback(self) -> bool:
        """Whether the registry is on this machine. Such a one is spoken to without TLS, as Docker does."""
        return (self.host or "").partition(":")[0] in ("localhost", "127.0.0.1")


def parse_registry_name(text: str, advice: str) -> RegistryName:
    """Splits [REGISTRY/]NAME[:TAG][@DIGEST], and refuses anything else with `advice`."""
    if match := NAME.fullmatch(text):
        return RegistryName(**match.groupdict())
    raise UserError(advice)
