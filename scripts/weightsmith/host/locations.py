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
DRAFTS = WORK / "drafts"
RESULTS = Path("results")
REPORTS = {kind: RESULTS / f"report.{kind}" for kind in ("html", "json", "csv")}
HANDOFF = Path("handoff")
IMAGE_SUFFIX = ".image"


def cache_folder() -> Path:
    chosen = os.environ.get("WEIGHTSMITH_CACHE")
    return Path(chosen).expanduser().absolute() if chosen else platformdirs.user_cache_path("weightsmith")


def work(name: str, model: str = "{model}") -> str:
    """The manifest of one of a model's steps. Its stem is the name under which later steps see it."""
    return str(WORK / "models" / model / f"{name}.json")


def image(name: str) -> str:
    return str(WORK / "images" / f"{name}{IMAGE_SUFFIX}")
