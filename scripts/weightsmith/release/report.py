"""results/report.html, .json and .csv, of all the results in the working folder."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path

import jinja2

from weightsmith.build.files import drafts_for, load_record, save_text
from weightsmith.build.locations import REPORTS, RESULTS, work
from weightsmith.build.manifest import find_manifest
from weightsmith.build.version import VERSION
from weightsmith.errors import readable_size
from weightsmith.jsonfiles import Json, json_text
from weightsmith.release import plots
from weightsmith.release.card import source_label
from weightsmith.release.evaluation import EVALUATION, EVALUATION_VERSION
from weightsmith.release.figures import COLUMNS, LEVELS, figures, shown_figures, standing
from weightsmith.release.provenance import PROVENANCE

REPORT_VERSION = 1
# A spreadsheet takes a cell that starts so for a formula.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@dataclass(frozen=True)
class Result:
    model: str
    target: str
    gate: Json
    source: str
    steps: list[Json]

    def row(self) -> Json:
        named = {"model": self.model, "target": self.target, **{key: self.gate[key] for key in ("passed", "level")}}
        hardware = (self.gate["speed"] or {}).get("hardware")
        return named | figures(self.gate) | {"hardware": hardware, "warnings": " ".join(self.gate["warnings"])}


def write_report() -> None:
    results = list(filter(None, map(_read_result, sorted(RESULTS.glob(f"[!.]*/[!.]*/{EVALUATION}")))))
    rows = [result.row() for result in results]
    record = json_text({"format_version": REPORT_VERSION, "results": rows})
    drafts = drafts_for(RESULTS)
    for kind, text in (("html", _page(results)), ("json", record), ("csv", _table(rows))):
        save_text(REPORTS[kind], text, drafts)


def _read_result(path: Path) -> Result | None:
    model, target, gate = path.parents[1].name, path.parent.name, load_record(path) or {}
    if gate.get("format_version") != EVALUATION_VERSION:
        return None
    definition = (load_record(path.with_name(PROVENANCE)) or {}).get("predicate", {}).get("buildDefinition", {})
    uri = definition.get("externalParameters", {}).get("sources", {}).get("source")
    manifest = find_manifest(Path(work(f"{target}/result", model)))
    return Result(model, target, gate, source_label(uri), manifest.steps if manifest else [])


def _table(rows: list[Json]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, ["model", "target", "passed", "level", *COLUMNS, "hardware", "warnings"])
    writer.writeheader()
    for row in rows:
        writer.writerow(
            {k: f"'{v}" if isinstance(v, str) and v.startswith(FORMULA_STARTS) else v for k, v in row.items()}
        )
    return text.getvalue()


def _page(results: list[Result]) -> str:
    models: dict[str, list[Result]] = {}
    for result in sorted(results, key=lambda result: (result.model, -result.gate["quality"]["size_bytes"])):
        models.setdefault(result.model, []).append(result)
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"size": readable_size, "figures": shown_figures, "standing": standing}
    template = environment.from_string(Path(__file__).with_suffix(".jinja").read_text(encoding="utf-8"))
    sections = {name: _section(own) for name, own in models.items()}
    return template.render(models=sections, count=len(results), columns=COLUMNS, levels=LEVELS, version=VERSION)


def _section(results: list[Result]) -> Json:
    gates = {result.target: result.gate for result in results}
    answers: dict[tuple[str, str], dict[str, list[str]]] = {}
    for target, gate in gates.items():
        for each in gate.get("answers", ()):
            answers.setdefault((each["prompt"], each["source"]), {}).setdefault(each["artifact"], []).append(target)
    steps: dict[str, Json] = {}
    for result in results:
        for step in result.steps:
            entry = steps.setdefault(step["key"], {"peak_memory_bytes": None, **step, "targets": []})
            entry["targets"].append(result.target)
            entry["cached"] &= step["cached"]
    speeds = {gate["speed"]["hardware"] for gate in gates.values() if gate["speed"]}
    return {
        "results": results,
        "sources": sorted({result.source for result in results}),
        "hardware": sorted(speeds),
        "trade_off": plots.size_against_loss(gates),
        "layers": plots.error_by_layer(gates),
        "answers": [
            {"prompt": prompt, "source": source, "others": [(t, *_parted(source, text)) for text, t in others.items()]}
            for (prompt, source), others in answers.items()
        ],
        "repairs": list({note["text"]: note for gate in gates.values() for note in gate["source"]["notes"]}.values()),
        "remarks": [(target, text) for target, gate in gates.items() for text in (*gate["warnings"], *gate["notes"])],
        "steps": sorted(steps.values(), key=lambda step: -len(step["targets"])),
    }


def _parted(source: str, text: str) -> tuple[str, str]:
    """The words that an answer shares with the source's, and the rest."""
    pairs = enumerate(zip(source, text, strict=False))
    first = next((index for index, (wanted, given) in pairs if wanted != given), min(len(source), len(text)))
    cut = len(text) if first == len(text) else text.rfind(" ", 0, first + 1) + 1
    return text[:cut], text[cut:]
