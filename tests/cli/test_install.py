import pytest
from uv import find_uv_bin

from support.workspace import commit_all, copy_of_project
from weightsmith.records.version import VERSION

pytestmark = pytest.mark.containers

USERS_WORKFLOW = """
from weightsmith.snakefile import SNAKEFILE
module ws:
    snakefile: SNAKEFILE
    config: {{"models": {{"m": {{"source": "{source}", "targets": ["gguf-q8_0"]}}}}}}
use rule * from ws as ws_*
"""


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_installed_weightsmith_builds_in_an_unrelated_folder(route, workspace, llama, tmp_path):
    workspace.with_common_store()
    project, uv = copy_of_project(tmp_path / "project"), find_uv_bin()
    commit = commit_all(project)
    if route == "wheel":
        # By way of a source archive, which has no history.
        workspace.run(uv, "build", project).ok()
        (package,) = project.glob("dist/*.whl")
    else:
        package = f"git+file://{project}"
    workspace.run(uv, "venv", tmp_path / "env").ok()
    workspace.run(uv, "pip", "install", "--python", tmp_path / "env", package).ok()
    project.rename(tmp_path / "moved away")
    # Both routes install the same wheel, so one run of the gate shows that its data files are there.
    flags = [] if route == "wheel" else ["--no-eval"]
    run = workspace.run(tmp_path / "env/bin/weightsmith", "build", llama, "--to", "gguf-f16", *flags).ok()
    assert "jobs..." not in run.output
    record = workspace.record("gguf-f16", name="llama")
    assert (record["passed"], record["level"]) == ((None, "skipped") if flags else (True, "ran"))
    assert flags or record["quality"]["tokens"] > 3000
    details = workspace.record("gguf-f16", "provenance.json", "llama")["predicate"]["runDetails"]
    assert details["builder"]["version"] == {"weightsmith": VERSION, "commit": commit}
    (workspace.folder / "Snakefile").write_text(USERS_WORKFLOW.format(source=llama))
    assert "rule ws_convert_gguf" in workspace.run(tmp_path / "env/bin/snakemake", "-n").ok().output
