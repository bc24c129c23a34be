"""What changes a step's code digest or an image's recipe, and what does not."""

import json
import subprocess
import sys

import pytest

from support import oracles
from support.workspace import comment_every_file, copy_of_project, edit
from weightsmith.base.errors import UserError
from weightsmith.host.locations import PACKAGE
from weightsmith.host.steps.program import stage_program
from weightsmith.host.steps.table import INSPECTION_STEP, STEPS, program_of
from weightsmith.host.store.syntax import read_syntax
from weightsmith.records.orders import Program

DIGESTS = """
import json
from weightsmith.host.images.recipes import locked_images, recipe
from weightsmith.host.steps.table import STEPS, program_of
steps, images = {name: program_of(name).digest for name in STEPS}, {n: recipe(n).digest for n in locked_images()}
print(json.dumps(steps | images))
"""


class Project:
    def __init__(self, folder, cache):
        self.folder, self.package, self._cache = copy_of_project(folder), folder / "scripts/weightsmith", cache

    def digests(self):
        environment = {"PYTHONPATH": self.package.parent, "WEIGHTSMITH_CACHE": self._cache}
        return json.loads(subprocess.check_output([sys.executable, "-B", "-c", DIGESTS], env=environment))

    def move(self, old, new):
        """Takes modules' names below the package."""
        (self.package / f"{old.replace('.', '/')}.py").rename(self.package / f"{new.replace('.', '/')}.py")
        for path in self.package.rglob("*.py"):
            text = path.read_text().replace(f"weightsmith.{old} import", f"weightsmith.{new} import")
            path.write_text(text.replace(f'StepCode("{old}"', f'StepCode("{new}"'))


@pytest.fixture(scope="module")
def untouched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("identity")
    return folder / "cache", Project(folder / "project", folder / "cache").digests()


@pytest.fixture
def project(tmp_path, untouched):
    return Project(tmp_path / "project", untouched[0])


@pytest.fixture
def changed(project, untouched):
    return lambda: {name for name, digest in project.digests().items() if digest != untouched[1][name]}


def test_comments_docstrings_and_layout_change_nothing(project, changed):
    comment_every_file(project.folder)
    edit(project.package / "base/errors.py", "The one exception", "The exception")
    edit(project.package / "base/step.py", "100_000", "(\n    100000\n)")
    assert changed() == set()


def test_moving_modules_changes_nothing(project, changed):
    project.move("errors", "records.mistakes")
    project.move("host.programs", "host.images.subprocesses")
    project.move("targets.gguf.quantize", "targets.zipped")
    # `inspect` reads the table that holds the paths, and its output is never stored.
    assert changed() <= {INSPECTION_STEP}


@pytest.mark.parametrize(
    ("file", "old", "new", "expected"),
    [
        ("targets/mlc/shards.py", "params_shard_", "params_part_", {"targets.mlc.convert"}),
        (
            "evaluate/reference/text.jsonl",
            "e",
            "a",
            {"evaluate.reference", "evaluate.embedder.reference", "quantize.text"},
        ),
        ("host/steps/program.py", '"PYTHONHASHSEED": "0"', '"PYTHONHASHSEED": "1"', set(STEPS)),
        ("launch.py", "import os", "import os, re", {name for name, code in STEPS.items() if code.uses_launcher}),
    ],
)
def test_a_change_of_behaviour_changes_the_steps_that_run_it(project, changed, file, old, new, expected):
    edit(project.package / file, old, new)
    assert changed() == expected


def test_taking_a_name_from_another_module_is_a_change(project, changed):
    (project.package / "targets/mlc/other.py").write_text("def read_language_model(*_): ...\n")
    edit(project.package / "targets/mlc/convert.py", "targets.language_model import", "targets.mlc.other import")
    assert changed() == {"targets.mlc.convert"}


def test_laying_images_out_in_another_way_changes_their_recipes(project, changed):
    edit(project.package / "host/images/rootfs.py", "0o644", "0o640")
    assert {"convert", "reference"} <= changed() - STEPS.keys()


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("x = 0", "x = False"),
        ("x = 0", "x = None"),
        ("x = 1", "x = 1.0"),
        ("x = 'a'", "x = b'a'"),
        ("x = []", "x = ()"),
        ("x = y[a:]", "x = y[:a]"),
        ("f(a, b)", "f(a, b=b)"),
        ("x = {**a, b: c}", "x = {b: c, **a}"),
        ("def f(*, a=1, b): ...", "def f(*, a, b=1): ..."),
        ("x = f'{a}'", "x = f'{a!r}'"),
        ("if a:\n  b()\nc()", "if a:\n  b()\n  c()"),
        ("x = ['a']", "x = ['b']"),
        ("import a", "import b as a"),
    ],
)
def test_programs_that_differ_have_different_digests(first, second):
    assert read_syntax(first.encode()).digest != read_syntax(second.encode()).digest


def test_code_that_has_changed_since_the_plan_is_not_run(tmp_path):
    planned = program_of("sources.normalize")
    with pytest.raises(UserError, match="code has changed since this run began"):
        stage_program(Program(planned.step, planned.module, False, "0" * 64), tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.containers
def test_another_version_of_python_computes_the_same_digests():
    script = (
        "import pathlib, runpy, sys; read = runpy.run_path(sys.argv[1])['read_syntax']; print(sys.version_info[1], "
        "*(read(path.read_bytes()).digest for path in sorted(pathlib.Path(sys.argv[2]).rglob('*.py'))))"
    )
    minor, *theirs = oracles.python("-c", script, PACKAGE / "host/store/syntax.py", PACKAGE, image="convert").split()
    assert int(minor) >= 12
    assert theirs == [read_syntax(path.read_bytes()).digest for path in sorted(PACKAGE.rglob("*.py"))]
