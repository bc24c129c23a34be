import pytest
from uv import find_uv_bin

from support.workspace import commit_all, copy_of_project

pytestmark = pytest.mark.containers


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_installed_weightsmith_builds_in_an_unrelated_folder(route, workspace, llama, tmp_path):
    project, uv = copy_of_project(tmp_path / "project"), find_uv_bin()
    if route == "wheel":
        workspace.run(uv, "build", "--wheel", project).ok()
        (package,) = project.glob("dist/*.whl")
    else:
        commit_all(project)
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
