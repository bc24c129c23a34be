"""A result's server, from its start until the end of a `with` block."""

import socket
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from http import HTTPStatus
from pathlib import Path

import httpx2

from weightsmith.base.errors import UserError
from weightsmith.evaluate.runtimes.serving import KEY_VARIABLE, ROLE, SERVE_LLAMACPP, Offer, Serving
from weightsmith.host.files import scratch_folder
from weightsmith.host.images.images import ensure_image
from weightsmith.host.locations import cache_folder
from weightsmith.host.serving.keys import given_key
from weightsmith.host.serving.result import Servable
from weightsmith.host.steps.execution import Console, Running, Task, started
from weightsmith.host.steps.table import program_of

LOOPBACK = "127.0.0.1"
POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    key: str | None = field(default=None, repr=False)
    """What a client must send, if anything."""

    @property
    def url(self) -> str:
        """Returns the API's address for a client on this machine."""
        host = {"0.0.0.0": LOOPBACK, "::": "::1"}.get(self.host, self.host)
        return str(httpx2.URL(scheme="http", host=host, port=self.port, path="/v1"))

    def client(self, result: Servable) -> httpx2.Client:
        """Returns a client that ignores the environment's proxy, which should not see a chat."""
        headers = {"Authorization": f"Bearer {result.server.client_key(self.key)}"} if self.key else {}
        return httpx2.Client(base_url=self.url, headers=headers, trust_env=False, timeout=None)


def free_address(host: str, port: int) -> Address:
    """Tries the port, or finds one for port 0, since another program on the port would pass for the server."""
    try:
        family, kind, _, _, wanted = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        with socket.socket(family, kind) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(wanted)
            bound_host, bound_port = probe.getsockname()[:2]
            return Address(bound_host, bound_port, given_key())
    except (OSError, UnicodeError) as error:
        raise UserError(f"Can't listen on port {port} of {host}: {error}. Change --port or --host.") from None


class Server:
    def __init__(self, running: Running) -> None:
        self._ended, self._error = threading.Event(), UserError("The server has stopped unexpectedly.")
        threading.Thread(target=self._watch, args=(running,), daemon=True).start()

    def _watch(self, running: Running) -> None:
        try:
            # Once we have stopped it, its pipe is closed and its folders are gone.
            with suppress(ValueError, OSError):
                running.finish()
        except UserError as error:
            self._error = error
        finally:
            self._ended.set()

    def wait(self, seconds: float | None = None) -> None:
        """Raises the reason if the server ends in that time."""
        if self._ended.wait(seconds):
            raise self._error


@contextmanager
def serving(
    result: Servable, name: str, files: Mapping[str, Path], address: Address, flags: Sequence[str], console: Console
) -> Iterator[Server]:
    """Runs a result's server for the length of the block, which starts once it answers."""
    if address.key and not result.server.takes_key:
        raise UserError(
            f"The server of {result.runtime.title} takes no API key. Leave out --api-key and {KEY_VARIABLE}. "
            + SERVE_LLAMACPP
        )
    params = Serving(
        **asdict(result.model),
        name=name,
        flags=list(flags),
        on_gpu=bool(result.gpu),
        host=address.host,
        port=address.port,
    )
    secrets = {KEY_VARIABLE: address.key} if address.key else {}
    program = program_of(result.runtime.serving_step)
    task = Task(program, result.image, asdict(params), gpu=result.gpu, listens=True, secrets=secrets)
    image, inputs = ensure_image(result.image, console.threads), {f"{ROLE}/{n}": path for n, path in files.items()}
    with scratch_folder(cache_folder() / "tmp") as output, started(task, image, inputs, output, console) as running:
        server = Server(running)
        with address.client(result) as client:
            while not _answers(client):
                server.wait(POLL_SECONDS)
        yield server


def offer_of(result: Servable, address: Address) -> Offer:
    """Returns what a server that has started gives its clients."""
    if result.server.offer:
        # A flag of the user's may have moved or closed the page.
        with address.client(result) as client, suppress(httpx2.HTTPError, ValueError, KeyError):
            return result.server.offer(lambda path: client.get(client.base_url.join(path)).json())
    return Offer(result.model.context, result.model.batch)


def _answers(client: httpx2.Client) -> bool:
    try:
        return client.get("/models", timeout=1).status_code != HTTPStatus.SERVICE_UNAVAILABLE
    except httpx2.TransportError:
        return False
