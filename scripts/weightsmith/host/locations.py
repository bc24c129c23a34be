"""Where the workflow, the cache and a working folder's private files are."""

import os
from pathlib import Path

import platformdirs

PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the workflow inside the package; in a clone it is the repository.
WORKFLOW = PACKAGE / "workflow" if (PACKAGE / "workflow").is_dir() else PACKAGE.parents[1]

# Inside Snakemake's own folder, so that the manifests never outlive its record of their parameters.
WORK = Path(".snakemake/weightsmith")
RUNS = WORK / "runs"
# Why each result of the last run was not made, by `name/target`, and why each job failed, by its output.
FAILURES = WORK / "failures.json"
DRAFTS = WORK / "drafts"
# No rule makes this, so a job that needs it gives way to another rule, or to the file that is there.
NO_SUCH_FILE = str(WORK / "not-made-by-weightsmith")
RESULTS = Path("results")
# The second is for where the first is a file of the user's.
REPORT_STEMS = ("report", "weightsmith-report")
REPORT_NAMES = [f"{stem}.{kind}" for stem in REPORT_STEMS for kind in ("html", "json", "csv")]
COMPARISON = RESULTS / "weightsmith-comparison.json"
REPRODUCED = Path("reproduced")
HANDOFF = Path("handoff")
IMAGE_SUFFIX = ".image"


def cache_folder() -> Path:
    """Returns WEIGHTSMITH_CACHE, or else our folder in the user's cache."""
    chosen = os.environ.get("WEIGHTSMITH_CACHE")
    return Path(chosen).expanduser().absolute() if chosen else platformdirs.user_cache_path("weightsmith")


def work(name: str, model: str = "{model}") -> str:
    """Returns the path of the manifest of one of a model's steps."""
    return str(WORK / "models" / model / f"{name}.json")


def over_budget(manifest: Path | str) -> Path:
    """Returns where a job that has missed a budget leaves its manifest. Snakemake deletes a failed job's own."""
    return Path(manifest).with_suffix(".over-budget")


def result_folder(name: str, target: str) -> Path:
    """Returns where a model's target is released, relative to the working folder."""
    return RESULTS / name / target


def found_marker(path: str) -> str:
    """Returns the file which says that a rule has asked for this path in a result, and that it was there."""
    return f"{WORK}/found/{path}.found"


def image(name: str) -> str:
    """Returns the path of the small file that stands for an image in the rules."""
    return str(WORK / "images" / f"{name}{IMAGE_SUFFIX}")
