"""Builds models for a benchmark, in the current folder."""

import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from watching import Measured, measure
from weightsmith.base.jsonfiles import Json, write_json
from weightsmith.base.step import Progress
from weightsmith.host.files import scratch_folder, swap_in
from weightsmith.host.images.images import ensure_image
from weightsmith.host.images.packages import run_uv_pip
from weightsmith.host.locations import PACKAGE, WORKFLOW, cache_folder, work
from weightsmith.host.steps.program import step_variables
from weightsmith.host.store.manifest import load_manifest
from weightsmith.model.tensor_list import LIST_FILE, read_shards
from weightsmith.targets.grouped import write_in_order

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


def build(
    source: str, targets: list[str], models: dict[str, Json], cap_mb: int | None = None, roles: Sequence[str] = ()
) -> Measured:
    """Takes each model's options by its name. With `roles` it makes those steps' outputs, and no results."""
    settings = {name: {"source": source, "targets": targets, "options": options} for name, options in models.items()}
    write_json(Path("config.json"), {"models": settings})
    flags = ["--configfile", "config.json", "-s", str(WORKFLOW / "Snakefile"), f"-c{THREADS}"]
    wanted = [work(role, name) for name in models for role in roles]
    return measure([sys.executable, "-m", "snakemake", *flags, *wanted], Path.cwd(), {}, cap_mb=cap_mb)


def use_own_store() -> None:
    """Puts the store into the current folder. The images stay the user's own."""
    if not Path("cache").exists():
        with made_whole(Path("cache")) as draft:
            for part in ("images", "tools", "packages"):
                (cache_folder() / part).mkdir(parents=True, exist_ok=True)
                (draft / part).symlink_to(cache_folder() / part)
    os.environ["WEIGHTSMITH_CACHE"] = str(Path("cache").absolute())


@contextmanager
def made_whole(folder: Path) -> Iterator[Path]:
    """Yields a draft, which takes the folder's place if the block is not stopped."""
    with scratch_folder(folder.absolute().parent) as draft:
        yield draft
        swap_in(draft, folder.absolute())


def linked_folder(role: str, model: str) -> Path:
    """Returns where `as_folder` puts a step's output."""
    return Path("links", model, role).absolute()


def as_folder(role: str, model: str) -> Path:
    """Returns a folder of links to a step's latest output. A checkpoint is written out, for other people's programs."""
    manifest = load_manifest(Path(work(role, model)))
    with made_whole(linked_folder(role, model)) as draft:
        for name in manifest.present:
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            # ONNX Runtime refuses weights behind a symbolic link.
            link = (draft / name).symlink_to if name in manifest.stand_ins else (draft / name).hardlink_to
            link(manifest.path(name))
        for listed in list(draft.rglob(LIST_FILE)):
            for name, tensors in read_shards(listed.parents[1]).items():
                write_in_order(listed.parents[1] / name, tensors, Progress(f"writing {name}", len(tensors)))
            shutil.rmtree(listed.parent)
    return linked_folder(role, model)


def image_program(image: str, name: str, *packages: Path) -> tuple[Path, dict[str, str]]:
    """Returns a program of an image, and its environment. The image's own packages come first."""
    prefix = ensure_image(image, THREADS).unpacked() / "opt/env"
    paths = [next(prefix.glob("lib/python3*/site-packages")), *packages, PACKAGE.parent]
    variables = {"PYTHONPATH": ":".join(map(str, paths)), "LD_LIBRARY_PATH": str(prefix / "lib")}
    return prefix / "bin" / name, step_variables(THREADS) | variables


def install_peer(name: str, requirements: Sequence[str]) -> Path:
    """Installs somebody's quantiser once, for the reference image's Python, and returns its folder."""
    folder = Path("packages", name).absolute()
    if not folder.exists():
        with made_whole(folder) as draft:
            # It asks for these, which the image has.
            (excluded := draft / "excluded.txt").write_text("torch\ntransformers\naccelerate\n")
            flags: list[str | Path] = ["--python-version=3.12", "--target", draft, "--excludes", excluded]
            run_uv_pip(["install", *flags, *requirements], f"{name} can't be installed.")
    return folder
