"""Which code may import which."""

import ast
import re
import subprocess
import sys
from functools import cache

import pytest

from weightsmith.host.locations import PACKAGE, WORKFLOW
from weightsmith.host.steps.program import program_code
from weightsmith.host.steps.table import STEPS

LAYERS = (
    *("base", "records", "model", "running", "sources", "quantize"),
    *("targets", "engines", "evaluate", "host", "release", "cli"),
)
RULE = re.compile(r"^ *rule ?(\w*):\n *(.*)", re.MULTILINE)
IMPORTS = {
    path.relative_to(PACKAGE).as_posix(): [
        node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Import | ast.ImportFrom)
    ]
    for path in PACKAGE.rglob("*.py")
}


@cache
def lines_for_type_checkers(file):
    blocks = [node for node in ast.parse((PACKAGE / file).read_text()).body if isinstance(node, ast.If)]
    return {node.lineno for block in blocks if ast.unparse(block.test) == "TYPE_CHECKING" for node in block.body}


def imported_by(file, *, at_run_time=False):
    for node in IMPORTS[file]:
        if at_run_time and node.lineno in lines_for_type_checkers(file):
            continue
        prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        yield from (prefix + alias.name for alias in node.names)


def importers_of(prefix):
    return {file for file in IMPORTS if any(name.startswith(prefix) for name in imported_by(file))}


def files_of(step):
    return program_code(f"weightsmith.{STEPS[step].module}", STEPS[step].uses_launcher).files


def test_imports_point_one_way():
    assert {file.partition("/")[0] for file in IMPORTS} == {*LAYERS, "__init__.py", "snakefile.py"}
    for place, layer in enumerate(LAYERS):
        earlier = tuple(f"{folder}/" for folder in LAYERS[:place])
        assert not [file for file in importers_of(f"weightsmith.{layer}.") if file.startswith(earlier)], layer


def test_no_module_imports_a_mock():
    assert not importers_of("unittest")


def test_every_rule_says_what_it_does():
    rules = [text for path in WORKFLOW.glob("rules/**/*.smk") for text in re.findall(RULE, path.read_text())]
    assert len(rules) > 40
    assert not [name for name, first_line in rules if not re.match(r'"""[A-Z]', first_line)]


def test_one_module_knows_snakemakes_internals():
    assert importers_of("snakemake.") == {"host/snakemake/internals.py"}
    assert not [path for path in WORKFLOW.glob("rules/**/*.smk") if "workflow.dag" in path.read_text()]


def test_own_imports_have_the_one_form_that_the_keys_follow():
    for file, nodes in IMPORTS.items():
        assert not [node for node in nodes if isinstance(node, ast.ImportFrom) and node.level], file
        plain = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        assert not [name for name in plain if name.startswith("weightsmith")], file


@pytest.mark.parametrize("step", STEPS)
def test_a_step_gets_every_module_that_python_would_import_and_none_of_the_host(step):
    given = {name.removeprefix("weightsmith/") for name in files_of(step)}
    for file in given & IMPORTS.keys():
        imported = imported_by(file, at_run_time=True)
        names = [name.removeprefix("weightsmith.") for name in imported if name.startswith("weightsmith.")]
        modules = {f"{module.replace('.', '/')}.py" for name in names for module in (name, name.rpartition(".")[0])}
        assert modules & IMPORTS.keys() <= given, file
        assert "msgspec" not in {name.partition(".")[0] for name in imported_by(file)}, file
    assert not [file for file in given if file.startswith("host/")]


def test_a_step_gets_its_data_and_no_other_stages_code():
    def stages(step):
        return {name.split("/")[1] for name in files_of(step) if name.count("/") > 1}

    assert stages("sources.normalize") == {"base", "sources", "model", "records"}
    assert stages("targets.gguf.convert") == {"base", "targets", "model", "records", "quantize"}
    assert "weightsmith/base/evaluation_text.jsonl" in files_of("evaluate.reference")


def test_the_host_imports_no_ml_stack():
    modules = [file.removesuffix(".py").replace("/", ".") for file in IMPORTS if file.startswith(("host/", "cli/"))]
    modules = [name for name in modules if not name.endswith("__init__")] + [
        "release.jobs",
        "release.results.conclusion",
    ]
    script = f"import sys, {', '.join(f'weightsmith.{name}' for name in modules)}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "gguf", "tokenizers", "torch"} & set(loaded)


def test_no_job_imports_snakemake():
    script = "import sys, weightsmith.host.steps.jobs, weightsmith.release.jobs; print('snakemake' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["False"]


def test_locks_hold_no_address():
    locks = list(WORKFLOW.glob("envs/*.lock.json"))
    assert len([lock for lock in locks if ".linux-64." in lock.name]) == len(list(WORKFLOW.glob("envs/*.yaml")))
    assert not any("://" in lock.read_text() for lock in locks)
