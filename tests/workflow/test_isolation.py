import json
import socket

import pytest

from support.workspace import edit, sha256
from weightsmith.host.images.tools import apptainer_program

pytestmark = pytest.mark.containers

LOOK_AROUND = """
def run(job):
    import json, os, socket
    from weightsmith.records.notes import StepNotes
    from weightsmith.records.notes import leave_notes

    def works(action):
        try:
            action()
        except OSError:
            return False
        return True

    seen = json.dumps({{
        "server": works(lambda: socket.create_connection(("127.0.0.1", {port}), 2)),
        "interfaces": [name for _, name in socket.if_nameindex()],
        "files": [path for path in {paths!r} if os.path.exists(path)],
        "inputs": sorted(os.listdir("in")),
        "writable input": works(lambda: open("in/checkpoint/config.json", "a")),
        "secret": [name for name, value in os.environ.items() if "hunter2" in value],
    }})
    convert(job)
    leave_notes(StepNotes(artifact=[seen]))


def convert(job: Job) -> None:"""


def test_a_convert_step_has_no_network_and_sees_no_host_file(workspace, llama, tmp_path):
    workspace = workspace.with_sif_files().with_own_code()
    private = tmp_path / "private.txt"
    private.write_text("mine")
    paths = [str(path) for path in (private, llama, workspace.folder, workspace.cache, workspace.project, "/usr/bin")]
    with socket.create_server(("127.0.0.1", 0)) as server:
        spy = LOOK_AROUND.format(port=server.getsockname()[1], paths=paths)
        edit(workspace.code("targets/gguf/convert.py"), "def run(job: Job) -> None:", spy)
        environment = {"HF_TOKEN": "hunter2", "APPTAINERENV_LEAK": "hunter2", "APPTAINER_BIND": tmp_path}
        workspace.with_environment(**environment).build(llama, "gguf-f16").ok()
    seen = json.loads(workspace.record("gguf-f16")["notes"][0])
    assert seen == {
        "server": False,
        "interfaces": ["lo"],
        "files": [],
        "inputs": ["checkpoint"],
        "writable input": False,
        "secret": [],
    }


def with_apptainer_that_refuses(workspace, pattern):
    """Stands in for a machine on which some ways to start a container fail."""
    program = workspace.folder.parent / "bin/apptainer"
    program.parent.mkdir()
    program.write_text(
        f'#!/bin/sh\ncase "$*" in {pattern}) echo "FATAL: not permitted here" >&2; exit 255;; esac\n'
        f'exec "{apptainer_program()}" "$@"\n'
    )
    program.chmod(0o755)
    return workspace.with_programs(program.parent)


def isolation_of(workspace, target):
    parameters = workspace.record(target, "provenance.json")["predicate"]["buildDefinition"]["internalParameters"]
    return parameters["isolated"], {step["isolation"] for step in parameters["steps"]}


def test_a_machine_that_cannot_mount_a_sif_uses_a_sandbox_folder(workspace, llama):
    with_apptainer_that_refuses(workspace.with_sif_files(), "*image.sif*").build(llama, "gguf-f16").ok()
    isolated, (mode,) = isolation_of(workspace, "gguf-f16")
    assert isolated
    assert "sandbox" in mode


def test_without_containers_the_same_bytes_come_with_a_warning_and_a_mark(workspace, llama, tmp_path):
    bare = with_apptainer_that_refuses(workspace, "*")
    run = bare.build(llama, "gguf-q4_k_m", options={"eval": {"tokens": 64}}).ok()
    assert "running without a container" in run.output
    assert isolation_of(bare, "gguf-q4_k_m") == (False, {"none"})
    uncontained = sha256(bare.gguf("q4_k_m"))

    bare.build(llama, "gguf-q4_k_m", isolation="required").refused("isolation: required", "weightsmith doctor")
    bare.weightsmith("doctor").refused("none can start", "not permitted here", "user namespaces")

    assert len(workspace.build(llama, "gguf-q4_k_m", isolation="required").ok().ran) == 3
    assert sha256(workspace.gguf("q4_k_m")) == uncontained
