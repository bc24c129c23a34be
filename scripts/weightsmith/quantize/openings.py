"""How the texts start that a model writes for its own calibration. Their variety matters more than their length."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random

from weightsmith.base.jsonfiles import Json

OPENINGS = Path(__file__).with_suffix(".jsonl")
SEED = 0


def openings(render_chat: Callable[[list[Json]], str | None]) -> Iterator[tuple[str, bool]]:
    """Yields openings without end, each with whether it is a rendered chat, which brings its own BOS."""
    rows = map(json.loads, OPENINGS.read_text(encoding="utf-8").splitlines())
    starts = []
    for row in rows:
        starts += [(text, False) for text in row.get("texts", ())]
        for question in row.get("questions", ()):
            chat = render_chat([{"role": "user", "content": question}])
            starts.append((chat, True) if chat else (f"Question: {question}\nAnswer:", False))
    random = Random(SEED)
    while True:
        yield from random.sample(starts, len(starts))
