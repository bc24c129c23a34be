"""What a runtime's server is told, and how its step hands over to it. The host reads this too."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.engines.folder import EXAMPLE
from weightsmith.model.gguf.cache import FLOAT_CACHE
from weightsmith.model.gguf.drafting import NO_DRAFT
from weightsmith.model.gguf.projector import PROJECTOR_PREFIX

ROLE = "result"
FOLDER = Path("in") / ROLE
KEY_VARIABLE = "WEIGHTSMITH_API_KEY"
SERVE_LLAMACPP = "An engine-llamacpp-* result can always be served with a key."


@dataclass(frozen=True, kw_only=True)
class Served:
    """A result, as far as its server must know it."""

    file: str
    context: int
    prompt: int
    batch: int = 1
    projector: str | None = None
    draft: str = NO_DRAFT
    kv_cache: str = FLOAT_CACHE
    vllm: Json | None = None
    embeds: bool = False
    ranks: bool = False
    may_add_clients: bool = False
    """Nothing fixes its `batch`, so the server may answer more at once if its machine has the memory."""


@dataclass(frozen=True)
class Offer:
    """What a running server gives its clients."""

    context: int
    """Each client's."""
    clients: int
    ignores_tools: bool = False


@dataclass(frozen=True, kw_only=True)
class Serving(Served):
    """The parameters of a server's step. The result's files are in `FOLDER`, and any API key in `KEY_VARIABLE`."""

    name: str
    """What clients call the model."""
    host: str
    port: int
    flags: list[str] = field(default_factory=list)
    """The user's own."""
    on_gpu: bool = False

    def command(self, *words: object) -> list[str]:
        """Adds the address to a server's command line, and then the user's flags, which so prevail."""
        return [str(word) for word in (*words, "--host", self.host, "--port", self.port, *self.flags)]


def describe_engine(description: Json, files: Sequence[str]) -> Served:
    """Reads what a server must know from the engine.json of any builder's engine."""
    chosen = {key: description[key] for key in ("draft", "kv_cache", "vllm") if key in description}
    return Served(file=description["file"], projector=projector_among(files), **description["limits"], **chosen)


def projector_among(files: Sequence[str]) -> str | None:
    """Returns the name of a result's projector, if it has one. A model's own name may start like that too."""
    found = [name for name in files if name.startswith(PROJECTOR_PREFIX)]
    return max(found, key=len) if found and len(files) > 1 else None


def become(command: Sequence[str], program: Path | None = None, **variables: str) -> NoReturn:
    """Replaces this process with a server, which is the image's own unless `program` is given."""
    print("running:", *command, flush=True)
    found = program or shutil.which(command[0])
    if found is None:
        raise UserError(f"This engine's image has no {command[0]}. The result's {EXAMPLE} loads it and generates.")
    environment = {name: value for name, value in os.environ.items() if name != KEY_VARIABLE}
    os.execve(found, list(command), environment | variables)
