"""`weightsmith serve`: a result behind its runtime's own OpenAI-compatible server."""

import sys
from argparse import Namespace
from contextlib import suppress
from ipaddress import ip_address

from weightsmith.base.errors import UserError, printable
from weightsmith.evaluate.runtimes.serving import KEY_VARIABLE
from weightsmith.host.serving.server import free_address, offer_of
from weightsmith.records.evaluation import IGNORES_TOOLS
from weightsmith.release.results.served import open_result

HIGHEST_PORT = 65535


def run(arguments: Namespace) -> int:
    """Serves the result until Ctrl-C, and prints the address once the server answers."""
    if not 0 <= arguments.port <= HIGHEST_PORT:
        raise UserError(f"--port is {arguments.port}. Give one from 1 to {HIGHEST_PORT}, or 0 for any that is free.")
    result = open_result(arguments.result, arguments.image)
    address = free_address(arguments.host, arguments.port)
    if not ip_address(address.host).is_loopback and not address.key:
        print(f"warning: everyone who can reach {address.host} can use the model. Set {KEY_VARIABLE}.", file=sys.stderr)
    with suppress(KeyboardInterrupt), result.server(address, arguments.passed_flags, sys.stderr) as server:
        offer, model, gpu = offer_of(result.servable, address), result.servable.model, result.servable.gpu
        if offer.ignores_tools and not (model.embeds or model.ranks):
            print(f"note: {printable(result.name)}: {IGNORES_TOOLS}", file=sys.stderr, flush=True)
        clients = f"each of {offer.clients} clients at once" if offer.clients > 1 else "one client at a time"
        print(
            f"serving {printable(result.name)} at {address.url}, with a context of {offer.context:,} tokens for "
            f"{clients}, on {gpu.device.name if gpu else 'the CPU'}. Ctrl-C stops it.",
            flush=True,
        )
        server.wait()
    return 0
