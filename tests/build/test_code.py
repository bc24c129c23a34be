import ast
import subprocess
import sys

from weightsmith.build.code import code_files
from weightsmith.build.locations import PACKAGE, WORKFLOW


def test_a_step_gets_its_own_code_and_data_and_no_other_stages():
    def stages(module):
        return {name.split("/")[1] for name in code_files(f"weightsmith.{module}") if name.count("/") > 1}

    assert stages("sources.normalize") == {"sources", "model"}
    assert stages("targets.gguf.convert") == {"targets", "model"}
    assert "weightsmith/evaluate/text.jsonl" in code_files("weightsmith.evaluate.reference")
    assert "weightsmith/model/families/llama.py" in code_files("weightsmith.sources.normalize")


def test_a_step_gets_every_module_that_python_would_import():
    for path in PACKAGE.rglob("[!_]*.py"):
        given = code_files(".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts))
        for node in ast.walk(ast.parse(path.read_text())):
            members = [alias.name for alias in node.names] if isinstance(node, ast.Import | ast.ImportFrom) else []
            if isinstance(node, ast.ImportFrom):
                assert not node.level, path
                members = [node.module, *(f"{node.module}.{member}" for member in members)]
            files = (f"{member.replace('.', '/')}.py" for member in members)
            assert {file for file in files if (PACKAGE.parent / file).exists()} <= given.keys(), path


def test_the_host_imports_no_ml_stack():
    modules = "build.workflow", "build.placement", "build.jobs", "cli.build", "cli.inspect", "cli.doctor", "cli.cache"
    script = f"import sys, {', '.join(f'weightsmith.{name}' for name in modules)}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "gguf", "tokenizers", "torch"} & set(loaded)


def test_locks_hold_no_address():
    locks = list(WORKFLOW.glob("envs/*.lock.json"))
    assert len([lock for lock in locks if ".linux-64." in lock.name]) == len(list(WORKFLOW.glob("envs/*.yaml")))
    assert not any("://" in lock.read_text() for lock in locks)
