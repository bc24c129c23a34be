"""What changes a step's code digest or an image's recipe, and what does not."""

import json
import subprocess
import sys

import pytest

from support import oracles
from support.workspace import comment_every_file, copy_of_project, edit
from weightsmith.base.errors import UserError
from weightsmith.host.locations import PACKAGE
from weightsmith.host.steps.program import for_own_model, program_code, stage_program
from weightsmith.host.steps.table import INSPECTION_STEP, STEPS, program_of
from weightsmith.host.store.manifest import Manifest
from weightsmith.host.store.syntax import read_syntax
from weightsmith.model.families import BY_MODEL_TYPE
from weightsmith.records.orders import Program

DIGESTS = """
import json, pathlib, sys
from weightsmith.host.images.recipes import locked_images, recipe
from weightsmith.host.steps.program import for_own_model
from weightsmith.host.steps.table import STEPS, program_of
from weightsmith.host.store.manifest import Manifest
digests = {name: program_of(name).digest for name in STEPS} | {name: recipe(name).digest for name in locked_images()}
for config in pathlib.Path(sys.argv[1]).glob("*.json"):
    model = Manifest({"config.json": ""}, outside={"config.json": str(config)})
    for name in STEPS:
        inputs = {"source" if name == "sources.normalize" else "checkpoint": model}
        digests[f"{config.stem}:{name}"] = for_own_model(program_of(name), inputs).digest
print(json.dumps(digests))
"""
CONFIGS = {
    "llama": {"model_type": "llama", "architectures": ["LlamaForCausalLM"]},
    "phi3": {"model_type": "phi3", "architectures": ["Phi3ForCausalLM"]},
    "gemma4": {
        "model_type": "gemma4",
        "architectures": ["Gemma4ForConditionalGeneration"],
        "text_config": {"model_type": "gemma4_text"},
    },
}
CALIBRATION = {"quantize.text", "quantize.sensitivity"}


def with_config(path, config):
    path.write_text(json.dumps(config))
    return Manifest({"config.json": ""}, outside={"config.json": str(path)})


class Project:
    def __init__(self, folder, shared):
        self.folder, self.package, self._shared = copy_of_project(folder), folder / "scripts/weightsmith", shared

    def digests(self):
        """Of each image, of each step as planned, and under `model:step` of each step as it runs on a model."""
        environment = {"PYTHONPATH": self.package.parent, "WEIGHTSMITH_CACHE": self._shared / "cache"}
        return json.loads(subprocess.check_output([sys.executable, "-B", "-c", DIGESTS, self._shared], env=environment))

    def add_line(self, table, line):
        with (self.package / table).open("a") as file:
            print(json.dumps(line), file=file)

    def move(self, old, new):
        """Takes modules' names below the package."""
        (self.package / f"{old.replace('.', '/')}.py").rename(self.package / f"{new.replace('.', '/')}.py")
        for path in self.package.rglob("*.py"):
            text = path.read_text().replace(f"weightsmith.{old} import", f"weightsmith.{new} import")
            path.write_text(text.replace(f'StepCode("{old}"', f'StepCode("{new}"'))


@pytest.fixture(scope="module")
def untouched(tmp_path_factory):
    folder = tmp_path_factory.mktemp("identity")
    for name, config in CONFIGS.items():
        (folder / f"{name}.json").write_text(json.dumps(config))
    return folder, Project(folder / "project", folder).digests()


@pytest.fixture
def project(tmp_path, untouched):
    return Project(tmp_path / "project", untouched[0])


@pytest.fixture
def changes(project, untouched):
    """Gives the names whose digests differ, by model. Those of the plan are under an empty name."""

    def compare():
        found = {model: set() for model in ("", *CONFIGS)}
        for name, digest in project.digests().items():
            if digest != untouched[1][name]:
                model, _, step = name.rpartition(":")
                found[model].add(step)
        return found

    return compare


@pytest.fixture
def changed(changes):
    return lambda: set().union(*changes().values())


def test_the_kernels_source_is_in_the_key_of_its_compile_alone(project, changed):
    with (project.package / "quantize/search.c").open("a") as source:
        source.write("int added;\n")
    assert changed() == {"quantize.compile"}


def test_another_architecture_changes_no_step_of_a_model(project, changes):
    family = (project.package / "model/families/qwen3.py").read_text()
    (project.package / "model/families/novel.py").write_text(family.replace("qwen3", "novel"))
    edit(project.package / "model/families/qwen2.py", "32768", "65536")
    edit(project.package / "model/foreign.jsonl", '["afmoe"]', '["afmoe", "afmoe2"]')
    tables = [path for path in project.package.rglob("*.jsonl") if "model_types" in path.read_text()]
    assert len(tables) >= 5
    for table in tables:
        first = json.loads(table.read_text().splitlines()[0])
        project.add_line(table, first | {"model_types": ["novel"], "architecture": "NovelForCausalLM"})
    found = changes()
    # The order changes, so that Snakemake starts the job, which then finds its key in the store.
    assert {"sources.normalize", "targets.mlc.convert"} <= found.pop("")
    assert found == {model: set() for model in CONFIGS}


def test_a_family_changes_only_those_steps_of_its_own_models_that_read_it(project, changes):
    edit(project.package / "model/families/phi3.py", "4096", "8192")
    found = changes()
    assert {"sources.normalize", "targets.gguf.convert", "targets.onnx.convert"} <= found["phi3"]
    assert not found["phi3"] & CALIBRATION
    assert found["llama"] == found["gemma4"] == set()


def test_a_line_changes_only_those_steps_of_its_own_models_that_read_it(project, changes):
    project.add_line("model/foreign.jsonl", {"architecture": "Other", "formats": [], "model_types": ["gemma4_text"]})
    edit(project.package / "targets/mlc/support.jsonl", '"mixer"', '"blender"')
    edit(project.package / "targets/gguf/ollama_renderers.jsonl", "gemma4-small", "gemma4-tiny")
    found = changes()
    assert {"sources.normalize", "targets.gguf.upstream", "targets.gguf.convert"} <= found["gemma4"]
    assert not found["gemma4"] & CALIBRATION
    assert found["phi3"] - {INSPECTION_STEP} == {"targets.mlc.convert"}
    assert found["llama"] == set()


def test_the_long_steps_have_no_family_code_and_no_judges():
    long_steps = (*CALIBRATION, "quantize.round", "targets.gguf.imatrix", "targets.gguf.quantize")
    unrelated = ("model/family.py", "model/spec.py", "model/tables.py", "records/speed.py", "records/verdict.py")
    for step in long_steps:
        files = program_code(program_of(step).module, uses_launcher=True).files
        assert not [name for name in files if name.endswith(unrelated)], step


def test_formats_records_and_help_texts_are_in_no_key(project, changed):
    edit(project.package / "targets/hf/format.py", "Once upon a time", "At first")
    edit(project.package / "targets/formats.py", "(HF, GGUF,", "(GGUF, HF,")
    edit(project.package / "sources/options.py", "Whether a model in Meta's format chats.", "Whether it chats.")
    edit(project.package / "targets/mlc/support.py", "The most tokens in a chat.", "A chat's length.")
    assert changed() == {INSPECTION_STEP}


@pytest.mark.parametrize(
    ("config", "needed"),
    [
        ({"model_type": "minicpmv", "version": 2.6}, "model/families/qwen2.py"),
        ({"model_type": "mistral"}, "model/families/llama.py"),
        (
            {"model_type": "qwen3_vl", "architectures": ["Qwen3VLForConditionalGeneration"], "vision_config": {"a": 1}},
            "model/families/qwen3.py",
        ),
    ],
)
def test_a_source_is_read_with_the_family_that_it_may_turn_out_to_have(tmp_path, config, needed):
    inputs = {"source": with_config(tmp_path / "config.json", config)}
    stage_program(for_own_model(program_of("sources.normalize"), inputs), tmp_path)
    staged = tmp_path / "code/weightsmith"
    assert (staged / needed).exists()
    assert not (staged / "model/families/phi3.py").exists()
    assert "GPT2" not in (staged / "model/foreign.jsonl").read_text()


@pytest.mark.parametrize("role", ["source", "base"])
def test_the_sources_judge_gets_the_line_of_a_vision_model_that_became_its_decoder(tmp_path, role):
    vision = {"model_type": "qwen3_vl", "architectures": ["Qwen3VLForConditionalGeneration"]}
    inputs = {
        role: with_config(tmp_path / "a", vision),
        "checkpoint": with_config(tmp_path / "b", {"model_type": "qwen3"}),
    }
    stage_program(for_own_model(program_of("evaluate.source.judge"), inputs), tmp_path)
    assert "Qwen3VLForConditionalGeneration" in (tmp_path / "code/weightsmith/model/foreign.jsonl").read_text()


@pytest.mark.parametrize("config", [[], {"model_type": "minicpmv"}])
def test_a_source_that_will_be_refused_gets_all_tables(tmp_path, config):
    planned = program_of("sources.normalize")
    assert for_own_model(planned, {"source": with_config(tmp_path / "config.json", config)}) == planned


def test_each_family_is_in_the_file_of_its_model_type():
    assert [family.model_type for family in BY_MODEL_TYPE.values()] == list(BY_MODEL_TYPE)


def test_comments_docstrings_and_layout_change_nothing(project, changed):
    comment_every_file(project.folder)
    edit(project.package / "base/errors.py", "The one exception", "The exception")
    edit(project.package / "base/step.py", "100_000", "(\n    100000\n)")
    assert changed() == set()


def test_moving_modules_changes_nothing(project, changed):
    project.move("base.errors", "records.mistakes")
    project.move("host.programs", "host.images.subprocesses")
    project.move("targets.gguf.quantize", "targets.zipped")
    # `inspect` reads the table that holds the paths, and its output is never stored.
    assert changed() <= {INSPECTION_STEP}


@pytest.mark.parametrize(
    ("file", "old", "new", "expected"),
    [
        ("targets/mlc/shards.py", "params_shard_", "params_part_", {"targets.mlc.convert"}),
        (
            "base/evaluation_text.jsonl",
            "e",
            "a",
            {"evaluate.reference", "evaluate.reference.long", "evaluate.embedder.reference", "quantize.text"}
            | {"evaluate.engine.known_answers", "evaluate.source.judge"},
        ),
        ("host/steps/program.py", '"PYTHONHASHSEED": "0"', '"PYTHONHASHSEED": "1"', set(STEPS)),
        ("base/launch.py", "import os", "import os, re", {name for name, code in STEPS.items() if code.uses_launcher}),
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
        ("option('a')", "option('b')"),
        ("from weightsmith.a import option\noption('a', 1)", "from weightsmith.a import option\noption('a', 2)"),
        ("if TYPE_CHECKING: a\nelse: b", "if TYPE_CHECKING: a\nelse: c"),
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
