"""A folder in which benchmarks calibrate one model, and which keeps all that need not be paid for twice.

It has its own store, so deleting the folder frees all its space.

    text.txt      the calibration text. The model writes it, unless one has been put there
    results.json  each file's size, quality and cost
    links/        the checkpoint, the source's logits on each evaluation text, and our artifacts
"""

import argparse
import os
import sys
from collections import defaultdict
from pathlib import Path

from building import (
    SIZES,
    TEXTS,
    THREADS,
    as_folder,
    build,
    image_program,
    linked_folder,
    made_whole,
    smollm2,
    use_own_store,
)
from watching import Measured, measure
from weightsmith.base.jsonfiles import Json, read_json, write_json
from weightsmith.base.step import JOB_FILE
from weightsmith.base.textfiles import read_text
from weightsmith.evaluate.reference.expected import RECORD
from weightsmith.evaluate.runtimes.table import RUNTIMES
from weightsmith.host.files import files_below, save_record, save_text, scratch_folder
from weightsmith.host.locations import work
from weightsmith.host.store.digests import file_digest, value_digest
from weightsmith.host.store.manifest import load_manifest
from weightsmith.quantize.options import QuantizeOptions
from weightsmith.records.codec import from_json
from weightsmith.records.steps import FETCH_STEP
from weightsmith.records.verdict import VERDICT_FILE, Verdict, joint_failure
from weightsmith.targets.formats import ARTIFACTS

PADDED = "135M-padded"
SOURCES = {size: smollm2(size) for size in SIZES} | {
    "gpt2": "hf://openai-community/gpt2@607a30d783dfa663caf39e06633721c8d4cfcd7e"
}
CAP_MB = 4000
NO_GATE: Json = {"eval": {"enabled": False}}
# More than the text has, so that the workflow takes all of it.
WHOLE_TEXT = 1 << 20
RESULTS_FILE = "results.json"
PADDING = Path(__file__).absolute().with_name("padding.py")


def add_folder_arguments(parser: argparse.ArgumentParser, model: str) -> None:
    parser.add_argument("folder", type=Path, help="to work in; a run goes on from what is there")
    names = ", ".join([PADDED, *SOURCES])
    parser.add_argument("--model", default=model, help=f"{names} or a model's folder (default: {model})")
    parser.add_argument("--tokens", type=int, default=QuantizeOptions().tokens, help="for the model to write")


def cost_of(run: Measured) -> Json:
    return {"seconds": round(run.seconds), "cpu_seconds": round(run.cpu_seconds), "memory_mb": round(run.anonymous_mb)}


def in_words(cost: Json) -> str:
    return f"{cost['seconds']} s, {cost['cpu_seconds']} s of CPU time, {cost['memory_mb']} MB"


class WorkFolder:
    """Making one changes the current folder to it."""

    def __init__(self, folder: Path, model: str, tokens: int) -> None:
        if model not in (PADDED, *SOURCES):
            if not Path(model).is_dir():
                sys.exit(f"{model} is no folder, nor one of {', '.join([PADDED, *SOURCES])}.")
            model = str(Path(model).resolve())
        folder.mkdir(parents=True, exist_ok=True)
        os.chdir(folder)
        use_own_store()
        self.results: Json = {"model": model, "tokens": tokens, "files": {}}
        if Path(RESULTS_FILE).exists():
            self.results = read_json(Path(RESULTS_FILE))
        if (held := (self.results["model"], self.results["tokens"])) != (model, tokens):
            sys.exit(f"{folder} is for --model {held[0]} --tokens {held[1]}. Pass those, or name another folder.")
        self.files: dict[str, Json] = self.results["files"]
        """By their names: the `digest`, the `quality` on each text, and what the benchmarks add."""
        self.save()

    def save(self) -> None:
        save_record(Path(RESULTS_FILE), self.results)

    @property
    def source(self) -> str:
        model: str = self.results["model"]
        if model != PADDED:
            return SOURCES.get(model, model)
        if not (padded := Path("padded").absolute()).exists():
            build(smollm2("135M"), ["hf"], {"unpadded": NO_GATE}, roles=["checkpoint"])
            python, variables = image_program("reference", "python")
            with made_whole(padded) as draft:
                measure([python, PADDING, as_folder("checkpoint", "unpadded"), draft], Path("logs"), variables)
            print(Path("logs/output.txt").read_text().splitlines()[-1], flush=True)
        return str(padded)

    def output(self, role: str, target: str = "hf", model: str = "source", options: Json = NO_GATE) -> Path:
        """Returns a step's output as a folder. It is made once, whatever becomes of the step's code."""
        if not linked_folder(role, model).exists():
            build(self.source, [target], {model: options}, roles=[role])
            as_folder(role, model)
        return linked_folder(role, model)

    def reference(self, text: str) -> Path:
        """Returns the source's logits on an evaluation text."""
        folder = self.output("reference", model=text, options={"eval": TEXTS[text]})
        # Without the questions, which every runtime would otherwise answer.
        save_record(folder / RECORD, read_json(folder / RECORD) | {"questions": []})
        return folder

    def text(self) -> Path:
        """Returns the calibration text. Every quantiser is given this file, ours too."""
        path = Path("text.txt").absolute()
        if not path.exists():
            self.output("checkpoint")
            options = NO_GATE | {"quantize": {"method": "gptq", "tokens": self.results["tokens"]}}
            run = build(self.source, ["gguf-q4_0"], {"writer": options}, CAP_MB, ["quantize/calibration"])
            self.results["text"] = cost_of(run)
            self.save()
            print(f"writing the text: {in_words(cost_of(run))}", flush=True)
            save_text(path, (as_folder("quantize/calibration", "writer") / path.name).read_text(encoding="utf-8"))
        # The workflow changes the line ends of a given text, and may drop the space at its end.
        if (plain := read_text(path, path.name).rstrip()).encode() != path.read_bytes():
            save_text(path, plain)
        return path

    def peer_folder(self) -> Path:
        """Returns where other quantisers' files for the present text are kept."""
        return Path("peers", file_digest(self.text())[:12]).absolute()

    def calibrated(self, **options: object) -> Json:
        """Returns the options that calibrate on the text."""
        return {"quantize": {"method": "gptq", "text": str(self.text()), "tokens": WHOLE_TEXT, **options}}

    def build(self, name: str, target: str, options: Json) -> Json:
        """Builds results/NAME/TARGET with today's code and no gate, measures it if it is new, and returns its entry."""
        self.output("checkpoint")
        run = build(self.source, [target], {name: NO_GATE | options}, CAP_MB)
        steps = load_manifest(Path(work(f"{target}/artifact", name))).steps
        texts = {digest for step in steps if step.step == "quantize.text" for digest in step.outputs.values()}
        if texts and file_digest(self.text()) not in texts:
            sys.exit(f"{name} was calibrated on another text than text.txt, which its peers get.")
        seconds: dict[str, float] = defaultdict(float)
        for step in steps:
            if step.step != FETCH_STEP:
                seconds[step.step] += step.seconds
        entry = self.files.setdefault(name, {})
        # A run that took every step from the store says nothing of their memory.
        if entry.get("steps") != seconds:
            entry |= {"steps": dict(seconds), "cost": cost_of(run)}
            self.save()
        return self.measure(name, target, as_folder(f"{target}/artifact", name))

    def measure(self, name: str, target: str, artifact: Path) -> Json:
        """Measures a folder of the target's format on both texts unless that has been done, and returns its entry."""
        entry = self.files.setdefault(name, {})
        digest = value_digest({file: file_digest(path) for file, path in files_below(artifact).items()})
        if entry.get("digest") != digest:
            entry |= {"digest": digest, "quality": {}, "checks": {}}
        for text in TEXTS:
            if text not in entry["quality"]:
                entry["quality"][text] = quality = self._quality(target, artifact, text)
                self.save()
                print(f"{name}: {quality['size_bytes'] / 1e6:.1f} MB, KL {quality['mean_kl']:.3g} ({text})", flush=True)
        return entry

    def _quality(self, target: str, artifact: Path, text: str) -> Json:
        """Runs the gate's measuring step alone, which takes anyone's file."""
        runtime = RUNTIMES[ARTIFACTS[target].format.runtime]
        inputs = {"artifact": artifact, "checkpoint": self.output("checkpoint"), "reference": self.reference(text)}
        python, variables = image_program(runtime.image, "python")
        with scratch_folder(Path.cwd()) as job:
            for part in ("in", "out", "tmp"):
                (job / part).mkdir()
            for role, folder in inputs.items():
                (job / "in" / role).symlink_to(folder)
            write_json(job / JOB_FILE, {"module": f"weightsmith.{runtime.adapter}", "params": {}, "threads": THREADS})
            measure([python, "-s", "-m", "weightsmith.base.step"], job, variables)
            verdict = from_json(read_json(job / "out" / VERDICT_FILE), Verdict, "not a verdict", "")
        if verdict.failures:
            sys.exit(f"{artifact}: {joint_failure(verdict.failures)}")
        return dict(verdict.quality)

    def print_cost(self, name: str) -> None:
        """Prints what one of our files takes from the download on, with the steps that it shares with others."""
        entry = self.files[name]
        steps = dict(entry["steps"])
        if "quantize.text" in steps and "text" in self.results:
            steps["quantize.text"] = self.results["text"]["seconds"]
        longest = ", ".join(f"{step} {seconds:.0f} s" for step, seconds in steps.items() if seconds >= 1)
        print(f"{name}: {sum(steps.values()):.0f} s in all ({longest}); its own run took {in_words(entry['cost'])}")
