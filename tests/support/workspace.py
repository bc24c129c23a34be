"""Runs Weightsmith as a user does: as a program, in a folder of its own."""

import compileall
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import pytest

from support import preloaded
from support.forks import Forks
from weightsmith.host.images.images import ensure_image
from weightsmith.host.images.tools import apptainer_program
from weightsmith.host.images.unpacking import UNPACK_VARIABLE
from weightsmith.host.locations import WORKFLOW, cache_folder

USER_CACHE = cache_folder()
SHARED_PARTS = ("images", "tools", "packages", "stamps")
PROGRAMS = Path(sys.executable).parent
PROFILES = ("jetson", "cuda", "slurm")
SMOLLM2 = "hf://HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac"
NO_EVAL = {"eval": {"enabled": False}}
SHORT_EVAL = {"eval": {"tokens": 256}}
SNAKEMAKES_IMPORTS = (
    *("snakemake.cli", "snakemake.report.html_reporter", "smart_open"),
    *("weightsmith.host.snakemake.result_paths", "weightsmith.release.results.conclusion"),
)
COMMON_STORE_VARIABLE = "WEIGHTSMITH_TEST_STORE"


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def digests(folder):
    return {path.name: sha256(path) for path in sorted(folder.iterdir()) if path.is_file()}


def cache_with_images(folder, parts=SHARED_PARTS):
    folder.mkdir(parents=True)
    for part in parts:
        (USER_CACHE / part).mkdir(parents=True, exist_ok=True)
        (folder / part).symlink_to(USER_CACHE / part)
    return folder


def copy_of_project(folder):
    for name in ("config", "containers", "envs", "rules", "scripts"):
        shutil.copytree(WORKFLOW / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in (".gitignore", "LICENSE", "README.md", "Snakefile", "hatch_build.py", "pyproject.toml"):
        shutil.copy(WORKFLOW / name, folder)
    for name in PROFILES:
        shutil.copy(WORKFLOW / name, folder, follow_symlinks=False)
    return folder


def commit_all(folder):
    if not shutil.which("git"):
        pytest.skip("needs git")
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for arguments in (["init", "-q"], ["add", "-A"], [*identity, "commit", "-qm", "Copy"]):
        subprocess.run(["git", *arguments], cwd=folder, check=True)
    return subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=folder, text=True).strip()


def comment_every_file(project):
    for pattern in ("scripts/**/*.py", "rules/**/*.smk", "Snakefile", "containers/*.yaml"):
        for path in project.glob(pattern):
            path.write_text(f"# A remark.\n{path.read_text()}")


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


@dataclass(frozen=True)
class Run:
    status: int
    output: str

    def ok(self):
        assert self.status == 0, self.output
        return self

    def refused(self, *phrases):
        assert self.status != 0, self.output
        assert "Traceback" not in self.output, self.output
        assert all(phrase in self.output for phrase in phrases), self.output
        return self

    @property
    def ran(self):
        """The labels of the steps that ran, less the model's name."""
        labels = re.findall(r"^\S+ (.+): ran in ", self.output, re.MULTILINE)
        counted = re.search(r"^steps: (\d+) ran", self.output, re.MULTILINE)
        assert len(labels) == (int(counted[1]) if counted else 0)
        return sorted(labels)


def one_model(source, targets, options=NO_EVAL, **settings):
    return {"models": {"m": {"source": source, "targets": targets, "options": options}}, **settings}


@cache
def snakemake_forks():
    return Forks(sys.executable, SNAKEMAKES_IMPORTS, os.environ)


def finish(process):
    try:
        output = process.communicate()[0]
    finally:
        process.kill()
    return Run(process.returncode, output)


@dataclass(frozen=True)
class Workspace:
    folder: Path
    cache: Path
    project: Path = WORKFLOW
    environment: dict = field(default_factory=dict)
    prefix: tuple = ()
    """Goes before every command."""

    @classmethod
    def create(cls, root):
        (root / "work").mkdir()
        return cls(root / "work", cache_with_images(root / "cache"))

    def elsewhere(self, name="second"):
        (self.folder.parent / name).mkdir()
        return replace(self, folder=self.folder.parent / name)

    def with_environment(self, **variables):
        return replace(self, environment=self.environment | {name: str(v) for name, v in variables.items()})

    def after(self, *prefix):
        return replace(self, prefix=(*self.prefix, *prefix))

    def with_programs(self, folder):
        return self.with_environment(PATH=f"{folder}:{self.environment.get('PATH', os.environ['PATH'])}")

    def with_sif_files(self):
        """As on a cluster. Most tests take the sandbox folders, which start faster."""
        return self.with_environment(**{UNPACK_VARIABLE: "none"})

    def with_common_store(self):
        """That of the whole session, for a test that neither counts steps nor harms the store."""
        common = Path(os.environ[COMMON_STORE_VARIABLE])
        common.mkdir(exist_ok=True)
        (self.cache / "store").symlink_to(common)
        return self

    def with_own_images(self, *built):
        """In a cache that the test may damage or clear. It borrows only the tools, and the images named."""
        for part in ("images", "stamps"):
            (self.cache / part).unlink()
            (self.cache / part).mkdir()
        for name in built:
            folder = ensure_image(name, 2).unpacked().parent
            (self.cache / "images" / folder.name).symlink_to(folder)
        apptainer_program()
        return self

    def with_own_code(self):
        """On a copy of the project, which the test may edit."""
        project = copy_of_project(self.folder.parent / "project")
        compileall.compile_dir(project / "scripts", quiet=1)
        return replace(self, project=project).with_environment(PYTHONPATH=project / "scripts")

    def code(self, name):
        return self.project / "scripts/weightsmith" / name

    def start(self, *command):
        """In a session of its own, as from a terminal."""
        return subprocess.Popen(
            [str(word) for word in (*self.prefix, *command)],
            cwd=self.folder,
            env=self.variables(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def run(self, *command):
        return finish(self.start(*command))

    def weightsmith(self, *arguments):
        return self._run_quickly(PROGRAMS / "weightsmith", *arguments)

    def snakemake(self, config, *flags):
        return self._run_quickly(*self._snakemake_command(config, flags))

    def _run_quickly(self, *command):
        """Runs the command and its steps as forks of processes that have done their imports, where that can be."""
        if self.prefix:
            return self.run(*command)
        path = self.variables()["PATH"].replace(
            os.environ["PATH"], f"{preloaded.stand_in_folder()}:{os.environ['PATH']}"
        )
        quick = self.with_environment(PATH=path)
        if any(name.startswith(("PYTHON", "LD_", "LC_")) for name in self.environment):
            return quick.run(*command)
        return Run(*snakemake_forks().run(command, self.folder, quick.variables()))

    def start_snakemake(self, config, *flags):
        return self.start(*self._snakemake_command(config, flags))

    def _snakemake_command(self, config, flags):
        (self.folder / "config.json").write_text(json.dumps(config, default=str))
        # One core, since other tests hold the rest, and llama.cpp's threads spin while they wait for one.
        return [PROGRAMS / "snakemake", "--configfile", "config.json", "-s", self.project / "Snakefile", "-c1", *flags]

    def variables(self):
        return os.environ | {"WEIGHTSMITH_CACHE": str(self.cache)} | self.environment

    def build(self, source, *targets, flags=(), **settings):
        return self.snakemake(one_model(source, targets, **settings), *flags)

    def start_build(self, source, *targets, flags=(), **settings):
        return self.start_snakemake(one_model(source, targets, **settings), *flags)

    def build_all(self, sources, *targets, options=NO_EVAL):
        """Takes the sources by the names of their models."""
        models = {name: {"source": source, "targets": targets, "options": options} for name, source in sources.items()}
        return self.snakemake({"models": models}, "--keep-going")

    def notes(self, target, name="m"):
        return "\n".join(
            f"{note['kind']}: {note['text']}" for note in self.record(target, name=name)["source"]["notes"]
        )

    def result(self, target, name="m"):
        return self.folder / "results" / name / target

    def gguf(self, kind, name="m"):
        return self.result(f"gguf-{kind}", name) / f"{name}-{kind}.gguf"

    def record(self, target, file="eval.json", name="m"):
        return json.loads((self.result(target, name) / file).read_text())

    def texts(self):
        """All that the runs here have written, but for weights."""
        folders = (self.folder / name for name in ("logs", "results", ".snakemake"))
        paths = [path for folder in (*folders, self.cache / "store/steps") for path in folder.rglob("*")]
        paths += self.folder.glob("*.lock.json")
        return "\n".join(f"{path}\n{path.read_text(errors='replace')}" for path in paths if path.is_file())
