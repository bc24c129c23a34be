"""Builds models for a benchmark, in the current folder."""

import os
import sys
from pathlib import Path

from watching import Measured, measure
from weightsmith.base.jsonfiles import Json, write_json
from weightsmith.host.images.images import ensure_image
from weightsmith.host.locations import PACKAGE, WORKFLOW, cache_folder, work
from weightsmith.host.store.manifest import load_manifest

HERE = Path(__file__).absolute().parent
COMMITS = {
    "135M": "12fd25f77366fa6b3b4b768ec3050bf629380bac",
    "360M": "a10cc1512eabd3dde888204e902eca88bddb4951",
    "1.7B": "31b70e2e869a7173562077fd711b654946d38674",
}
SIZES = tuple(COMMITS)
TEXTS: dict[str, Json] = {"built-in": {}, "prose": {"text": str(HERE / "prose.txt")}}
"""options.eval for two texts that played no part in tuning."""
THREADS = 2


def smollm2(size: str) -> str:
    return f"hf://HuggingFaceTB/SmolLM2-{size}-Instruct@{COMMITS[size]}"


def build(source: str, targets: list[str], models: dict[str, Json], cap_mb: int | None = None) -> Measured:
    """Takes each model's options by its name."""
    settings = {name: {"source": source, "targets": targets, "options": options} for name, options in models.items()}
    write_json(Path("config.json"), {"models": settings})
    flags = ["--configfile", "config.json", "-s", str(WORKFLOW / "Snakefile"), f"-c{THREADS}"]
    return measure([sys.executable, "-m", "snakemake", *flags], Path.cwd(), {}, cap_mb=cap_mb)


def use_empty_store() -> None:
    """The images stay the user's own."""
    for part in ("images", "tools", "packages"):
        (cache_folder() / part).mkdir(parents=True, exist_ok=True)
        Path("cache").mkdir(exist_ok=True)
        Path("cache", part).symlink_to(cache_folder() / part)
    os.environ["WEIGHTSMITH_CACHE"] = str(Path("cache").absolute())


def as_folder(role: str, model: str) -> Path:
    manifest, folder = load_manifest(Path(work(role, model))), Path("links", model, role)
    folder.mkdir(parents=True)
    for name in manifest.files:
        (folder / name).symlink_to(manifest.path(name))
    return folder


def reference_python(*packages: str) -> tuple[Path, dict[str, str]]:
    """The Python of the reference's image, and its environment. The image's own packages come first."""
    prefix = ensure_image("reference", THREADS).unpacked() / "opt/env"
    paths = [next(prefix.glob("lib/python3*/site-packages")), *packages, PACKAGE.parent]
    variables = {"PYTHONPATH": ":".join(map(str, paths)), "LD_LIBRARY_PATH": str(prefix / "lib")}
    return prefix / "bin/python", variables | {"OMP_NUM_THREADS": str(THREADS)}
