"""The toy runtime's line in the table of runtimes."""

from weightsmith.evaluate.runtimes.runtime import Runtime, Server
from weightsmith.evaluate.runtimes.serving import Served

TOY = Runtime(
    name="toy",
    title="Toy",
    image="reference",
    adapter="evaluate.runtimes.toy.adapter",
    server=Server(
        "evaluate.runtimes.toy.serve",
        describe=lambda files, context: Served(file="model.toy", context=256, prompt=256),
        takes_key=False,
    ),
)
