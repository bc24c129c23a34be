"""Publish, pull, verify and reproduce: against a real registry, and a stand-in for the Hub."""

import json
import shutil
import sys

import oras.client
import pytest
import yaml

from support import miniatures
from support.hub import REPOSITORY, Hub
from support.registry import USERS, running_registry
from support.signing import key_pair
from support.workspace import SHORT_EVAL, Workspace, digests

pytestmark = pytest.mark.containers

LICENCE = "Use it kindly. \N{COPYRIGHT SIGN} Acme\r\n"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("publish")
    model = miniatures.llama32()
    model.files["LICENSE.txt"] = LICENCE
    with Hub(model.save(folder / "llama")) as hub:
        workspace = (
            Workspace.create(folder).with_common_store().with_environment(**hub.writers_environment(folder / "hf"))
        )
        workspace.build(REPOSITORY, "gguf-q8_0", "hf", options=SHORT_EVAL).ok()
        yield workspace, hub


def test_a_result_has_a_card_the_licence_and_a_whole_record(built):
    workspace, hub = built
    folder = workspace.result("gguf-q8_0")
    assert (folder / "LICENSE.txt").read_bytes() == LICENCE.encode()
    _, header, card = (folder / "README.md").read_text().split("---\n", 2)
    assert yaml.safe_load(header).items() >= {"base_model": [REPOSITORY], "license": "mit"}.items()
    kl = workspace.record("gguf-q8_0")["quality"]["mean_kl"]
    assert all(text in card for text in ("llama-cli --model m-q8_0.gguf", f"| {kl:.2g} |", "(LICENSE.txt)"))

    text = (folder / "provenance.json").read_text()
    assert not any(private in text for private in (hub.writer, str(workspace.folder.parent), '"/', "127.0.0.1"))
    definition, details = json.loads(text)["predicate"].values()
    images = {image["annotations"]["recipe"]: image for image in details["builder"]["builderDependencies"]}
    for step in definition["internalParameters"]["steps"]:
        assert images[step["recipe"]]["digest"]["sha256"] == step["image"]["sha256"]
        assert "python" in {package["name"] for package in images[step["recipe"]]["annotations"]["conda"]}


def test_the_record_is_an_in_toto_statement_with_slsas_predicate(built):
    from google.protobuf.json_format import ParseDict
    from in_toto_attestation.predicates.provenance.v1.provenance_pb2 import Provenance
    from in_toto_attestation.v1.statement import Statement
    from in_toto_attestation.v1.statement_pb2 import Statement as Message

    record = built[0].record("gguf-q8_0", "provenance.json")
    Statement.copy_from_pb(ParseDict(record, Message())).validate()
    assert ParseDict(record["predicate"], Provenance()).run_details.builder.builder_dependencies


def test_a_signed_result_is_published_pulled_verified_and_reproduced(built, tmp_path):
    workspace, (key, public), stranger = built[0], key_pair(tmp_path, "ours"), key_pair(tmp_path, "theirs")[1]
    folder, pulled = workspace.result("gguf-q8_0"), tmp_path / "pulled"
    (tmp_path / "users").write_text(USERS)
    with running_registry(
        tmp_path / "registry", auth={"htpasswd": {"realm": "x", "path": str(tmp_path / "users")}}
    ) as registry:
        address = f"oci://{registry.host}/acme/tiny:q8_0"
        assert "model.sig" in workspace.weightsmith("publish", folder, address, "--key", key, "--dry-run").ok().output
        assert "http.request" not in registry.log.read_text()
        workspace.weightsmith("publish", folder, address).refused("answers 401", "ORAS_USER")
        workspace = workspace.with_environment(ORAS_USER="me", ORAS_PASS="secret")
        pinned = workspace.weightsmith("publish", folder, address, "--key", key).ok().output.split()[-1]
        client = oras.client.OrasClient(insecure=True, auth_backend="basic")
        client.auth.set_basic_auth("me", "secret")
        client.pull(address.removeprefix("oci://"), outdir=str(pulled))
        assert "\nverdict: identical\n" in workspace.weightsmith("reproduce", pinned).ok().output
    assert digests(pulled).items() > digests(folder).items()
    assert "signature: made by the owner" in workspace.weightsmith("verify", pulled, "--key", public).ok().output
    assert "signature was not checked" in workspace.weightsmith("verify", pulled).ok().output
    signed = ["verify", "key", pulled, "--signature", pulled / "model.sig", "--public_key", public]
    workspace.run(sys.executable, "-m", "model_signing", *signed).ok()
    workspace.weightsmith("verify", pulled, "--key", stranger).refused("is not this key's signature")
    workspace.weightsmith("verify", folder, "--key", public).refused("model.sig is missing")

    # A forger mends the record to match, which only the signature shows.
    before = digests(pulled)["m-q8_0.gguf"]
    (pulled / "m-q8_0.gguf").write_bytes(b"forged")
    record = (pulled / "provenance.json").read_text()
    (pulled / "provenance.json").write_text(record.replace(before, digests(pulled)["m-q8_0.gguf"]))
    workspace.weightsmith("verify", pulled).ok()
    workspace.weightsmith("verify", pulled, "--key", public).refused("is not this key's signature")


def test_what_is_damaged_or_unchecked_is_named_and_not_published(built, tmp_path):
    workspace, hub = built
    copy = shutil.copytree(workspace.result("gguf-q8_0"), tmp_path / "copy", copy_function=shutil.copyfile)
    (copy / "m-q8_0.gguf").write_bytes((copy / "m-q8_0.gguf").read_bytes()[:-1] + b"x")
    (copy / "LICENSE.txt").unlink()
    (copy / "modeling.py").touch()
    faults = ("m-q8_0.gguf does not have the recorded digest", "LICENSE.txt is missing", "modeling.py is not in the")
    workspace.weightsmith("verify", copy).refused(*faults)
    workspace.weightsmith("publish", copy, f"hf://{REPOSITORY}/x").refused(*faults)

    unchecked = workspace.elsewhere("unchecked")
    unchecked.build(REPOSITORY, "gguf-q8_0").ok()
    publish = ("publish", unchecked.result("gguf-q8_0"), f"hf://{REPOSITORY}/x")
    unchecked.weightsmith(*publish, "--dry-run").refused("has not passed the gate")
    gate = unchecked.result("gguf-q8_0") / "eval.json"
    gate.write_text(gate.read_text().replace('"passed": null', '"passed": true'))
    unchecked.weightsmith(*publish).refused("eval.json does not have the recorded digest")
    assert not any(name.startswith("x/") for name in hub.commits[hub.main])


def test_a_stand_in_for_the_hub_gets_the_whole_result_in_one_commit(built, tmp_path):
    workspace, hub = built
    folder, address, commits = workspace.result("gguf-q8_0"), f"hf://{REPOSITORY}/q8", len(hub.commits)
    workspace.with_environment(HF_TOKEN="hf_reader").weightsmith("publish", folder, address).refused("HF_TOKEN")
    workspace.weightsmith("publish", folder, address, "--key", key_pair(tmp_path, "ours")[0]).ok()
    assert len(hub.commits) == commits + 1
    assert "private" in json.dumps(hub.created) and "public" not in json.dumps(hub.created)
    assert "q8/model.sig" in hub.commits[hub.main]

    pinned = workspace.weightsmith("publish", folder, address).ok().output.split()[-1]
    assert pinned == f"hf://{REPOSITORY}@{hub.main}/q8"
    there = {name[3:]: content for name, content in hub.commits[hub.main].items() if name.startswith("q8/")}
    assert there == {path.name: path.read_bytes() for path in folder.iterdir()}
    workspace.weightsmith("publish", workspace.result("hf"), address).refused("holds a gguf-q8_0")
    hub.commit(hub.commits[hub.main] | {"q8/m-q8_0.gguf": b"One line of text."})
    forged, whole = workspace.weightsmith("reproduce", address, pinned).refused().output.split("\nverdict: ")[1:]
    assert forged.startswith("differs") and "does not have the recorded digest" in forged
    assert whole.startswith("identical")


def test_many_files_go_to_the_hub_in_commits_of_a_hundred_and_the_record_last(built, tmp_path):
    workspace, hub = built
    folder = shutil.copytree(workspace.result("gguf-q8_0"), tmp_path / "many")
    record = json.loads((folder / "provenance.json").read_text())
    for number in range(150):
        (folder / f"shard-{number}.bin").write_text(str(number))
    shards = {name: digest for name, digest in digests(folder).items() if name.startswith("shard-")}
    record["subject"] += [{"name": name, "digest": {"sha256": digest}} for name, digest in shards.items()]
    (folder / "provenance.json").write_text(json.dumps(record))
    before = len(hub.commits)
    workspace.weightsmith("publish", folder, f"hf://{REPOSITORY}/many").ok()
    first, last = (
        {name for name in files if name.startswith("many/")} for files in list(hub.commits.values())[before:]
    )
    assert len(first) == 100 and "many/provenance.json" not in first
    assert last == {f"many/{path.name}" for path in folder.iterdir()}
