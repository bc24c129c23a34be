import json
from dataclasses import replace

import pytest

from support.s3 import SECRET, in_s3, running_s3
from support.workspace import cache_with_images, sha256

pytestmark = pytest.mark.containers

STEPS = ["gguf-q8_0 convert", "normalize"]


def colleague(workspace, name, mode="read"):
    other = replace(workspace.elsewhere(name), cache=cache_with_images(workspace.folder.parent / f"{name}-cache"))
    return other.with_environment(WEIGHTSMITH_SHARED_CACHE_MODE=mode)


@pytest.mark.extended
def test_a_team_builds_each_step_once_through_s3(workspace, llama, tmp_path):
    with running_s3(workspace, tmp_path / "s3") as first:
        first = first.with_environment(WEIGHTSMITH_SHARED_CACHE="s3://team/cache")
        assert first.build(llama, "gguf-q8_0").ok().ran == STEPS
        assert in_s3(first, "print(s3.find('team'))").ok().output.strip() == "['team/hello']"
        assert first.with_environment(WEIGHTSMITH_SHARED_CACHE_MODE="write").build(llama, "gguf-q8_0").ok().ran == []

        second = colleague(first, "second")
        assert "steps: 0 ran, 2 cached" in second.build(llama, "gguf-q8_0").ok().output
        digest = sha256(first.gguf("q8_0"))
        assert sha256(second.gguf("q8_0")) == digest

        blob = f"team/cache/v1/blobs/{digest[:2]}/{digest}"
        in_s3(first, f"s3.pipe('{blob}', s3.cat('{blob}')[:-1] + b'x')").ok()
        third = colleague(first, "third", "write")
        run = third.build(llama, "gguf-q8_0").ok()
        assert run.ran == ["gguf-q8_0 convert"]
        assert "warning: the shared cache s3://team/cache has lost or damaged" in run.output.rpartition("tokens/s")[2]
        assert sha256(third.gguf("q8_0")) == digest
        assert colleague(first, "fourth").build(llama, "gguf-q8_0").ok().ran == []
    # A namespace of its own, in which nothing listens.
    alone = replace(colleague(first, "fifth", "write"), prefix=("unshare", "--net"))
    run = alone.build(llama, "gguf-q8_0").ok()
    assert run.ran == STEPS
    assert run.output.count("can't be used") == 2, "once when it shows, and once in the summary"
    assert SECRET not in first.texts() + alone.texts()


def test_a_folder_serves_too_and_its_records_are_not_believed_blindly(workspace, llama, tmp_path):
    shared = tmp_path / "shared"
    first = workspace.with_environment(WEIGHTSMITH_SHARED_CACHE="../shared", WEIGHTSMITH_SHARED_CACHE_MODE="write")
    first.build(llama, "gguf-q8_0").ok()
    assert colleague(first, "second").build(llama, "gguf-q8_0").ok().ran == []

    records = {json.loads(path.read_text())["step"]: path for path in shared.glob("v1/steps/*.json")}
    records["sources.normalize"].write_text("{")
    escaping = json.loads(records["targets.gguf.convert"].read_text())
    escaping["outputs"] = {"../../escaped": escaping["outputs"]["model.gguf"]}
    records["targets.gguf.convert"].write_text(json.dumps(escaping))
    run = colleague(first, "third").build(llama, "gguf-q8_0").ok()
    assert run.ran == STEPS
    assert "has a damaged record" in run.output
    assert records["sources.normalize"].read_text() == "{"
    colleague(first, "fourth", "rw").build(llama, "hf").refused("Set it to read or write")
