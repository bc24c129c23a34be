"""Shows a reference's picture to a projector, as the GGUF judge does, and keeps what libmtmd makes of it."""

from pathlib import Path

from weightsmith.evaluate.runtimes.llamacpp.library import Runtime
from weightsmith.evaluate.runtimes.llamacpp.looking import look


def answer(model, projector, reference, output):
    look(Runtime(Path(model), 1, exact=True), Path(projector), Path(reference)).save(Path(output))
