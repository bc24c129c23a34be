"""`weightsmith chat`: a conversation with a result, through a server that lasts as long as it does."""

import sys
import unicodedata
from argparse import Namespace
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import TextIO, cast

import httpx2

from weightsmith.base.errors import UserError, printable
from weightsmith.host.serving.conversation import Conversation
from weightsmith.host.serving.server import LOOPBACK, free_address
from weightsmith.release.results.served import open_result

CLEAR = "/clear"
SECONDS_FOR_A_REASON = 5


def run(arguments: Namespace) -> int:
    """Starts a server on a free port, and talks to it until the input ends."""
    result = open_result(arguments.result, arguments.image)
    if result.servable.model.ranks:
        raise UserError("A reranker can't chat. `weightsmith serve` gives its scores at /v1/rerank.")
    if result.servable.model.embeds:
        raise UserError("An embedding model can't chat. `weightsmith serve` gives its vectors at /v1/embeddings.")
    address = free_address(LOOPBACK, 0)
    with (
        # It stays after a failure, whose message names it.
        NamedTemporaryFile("w", prefix="weightsmith-chat-", suffix=".log", delete=False) as log,
        result.server(address, arguments.passed_flags, cast(TextIO, log)) as server,
        address.client(result.servable) as client,
    ):
        try:
            _talk(Conversation(client))
        except httpx2.HTTPError as error:
            server.wait(SECONDS_FOR_A_REASON)
            raise UserError(f"The server does not answer: {error}") from None
    Path(log.name).unlink()
    return 0


def _talk(conversation: Conversation) -> None:
    for text in _messages():
        if text == CLEAR:
            conversation.forget()
            continue
        try:
            for piece in conversation.answer(text):
                # A model can be made to write a terminal's control sequences.
                print(*(_shown(character) for character in piece), sep="", end="", flush=True)
            print(flush=True)
        except UserError as error:
            if not sys.stdin.isatty():
                raise
            print(f"error: {printable(str(error))}", file=sys.stderr)


def _shown(character: str) -> str:
    return printable(character) if unicodedata.category(character) == "Cc" and character not in "\n\t" else character


def _messages() -> Iterator[str]:
    """One for each line."""
    if sys.stdin.isatty():
        # Importing it gives `input` a history and line editing.
        import readline  # noqa: F401

        print(f"Type a message. {CLEAR} starts anew, and Ctrl-D ends.")
    with suppress(EOFError):
        while True:
            if text := input("> " if sys.stdin.isatty() else "").strip():
                yield text
