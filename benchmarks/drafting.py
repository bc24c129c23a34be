"""Speculative decoding in a `cpu` engine of SmolLM2-1.7B: the 135M as a draft model, and n-grams, beside no draft.

    uv run benchmarks/drafting.py FOLDER [--kind q8_0]

It takes about 3 minutes on two cores, once llama.cpp is compiled.
"""

import argparse
import os
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from tabulate import tabulate

from building import HERE, THREADS, build, smollm2
from weightsmith.base.jsonfiles import Json, read_json
from weightsmith.engines.folder import DESCRIPTION
from weightsmith.evaluate.runtimes.client import Client, running_server
from weightsmith.evaluate.runtimes.llamacpp.drafts import SERVER, greedy_answer, speed
from weightsmith.evaluate.runtimes.llamacpp.serve import model_flags, own_server
from weightsmith.evaluate.runtimes.serving import describe_engine
from weightsmith.model.gguf.drafting import MODEL, NGRAM, NO_DRAFT

TOKENS, ROUNDS = 128, 2
PARAGRAPH = " ".join((HERE / "prose.txt").read_text().split()[:100])
TASKS = {
    "prose": "Describe how a lighthouse works, and why it is built where it is.",
    "code": "Write a Python function that merges two sorted lists, with a docstring.",
    "copying": f"Repeat this text word for word, and add nothing:\n\n{PARAGRAPH}",
}


def _answer(client: Client, request: str) -> Json:
    text = client.ask("/apply-template", {"messages": [{"role": "user", "content": request}]})["prompt"]
    return greedy_answer(client, client.ask("/tokenize", {"content": text, "add_special": True})["tokens"], TOKENS)


def _row(task: str, draft: str, answers: list[Json], plain: list[Json]) -> list[object]:
    drafted, accepted = (answers[0]["timings"].get(key, 0) for key in ("draft_n", "draft_n_accepted"))
    same = len(os.path.commonprefix([answers[0]["tokens"], plain[0]["tokens"]]))
    gain = f"{speed(answers) / speed(plain):.2f}"
    return [task, draft, speed(answers), gain, f"{accepted} of {drafted}", f"{same} of {len(plain[0]['tokens'])}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="to work in")
    parser.add_argument("--kind", default="q8_0", help="the GGUF type of the 1.7B")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    os.chdir(arguments.folder)
    target, engine = f"engine-llamacpp-{arguments.kind}", {"device": "cpu", "context": 1024, "draft": smollm2("135M")}
    build(smollm2("1.7B"), [target], {"m": {"eval": {"enabled": False}, "engine": engine}})
    folder = Path("results/m", target)
    served = describe_engine(read_json(folder / DESCRIPTION), [])
    drafts = (NO_DRAFT, MODEL, NGRAM)
    answers: dict[tuple[str, str], list[Json]] = {(task, draft): [] for task in TASKS for draft in drafts}
    with TemporaryDirectory() as scratch:
        server = [own_server(folder, Path(scratch)), "--threads", THREADS, "--verbosity", 1]
        # In turns, so that a change in the machine's speed meets all alike.
        for draft in drafts * ROUNDS:
            command = [*server, *model_flags(replace(served, draft=draft), folder), "--host"]
            with running_server(SERVER, command, Path(scratch)) as client:
                for task, request in TASKS.items():
                    answers[task, draft].append(_answer(client, request))
    rows = [_row(task, draft, each, answers[task, NO_DRAFT]) for (task, draft), each in answers.items()]
    print(tabulate(rows, ["task", "draft", "tokens/s", "times", "accepted", "same tokens"]))


if __name__ == "__main__":
    main()
