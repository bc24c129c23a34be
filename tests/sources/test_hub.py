"""The Hub's listings and limits, against a stand-in and with no container."""

import json
import ssl
import threading
import time
from contextlib import chdir

import pytest
import trustme
from huggingface_hub import constants

from support import miniatures, rerankers
from support.hub import REPOSITORY, Hub
from support.workspace import digests, sha256
from weightsmith.base.errors import UserError
from weightsmith.base.step import Job
from weightsmith.host.config.addresses import HubAddress, Links, parse_source
from weightsmith.host.plan.survey import survey_source
from weightsmith.sources import fetch
from weightsmith.sources.options import NormalizeOptions


@pytest.fixture
def hub(llama, tmp_path, monkeypatch):
    with Hub(llama) as running, chdir(tmp_path):
        monkeypatch.setattr(constants, "ENDPOINT", running.address)
        template = running.address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setenv("no_proxy", "*")
        yield running


@pytest.fixture
def pauses(monkeypatch):
    waited = []
    monkeypatch.setattr(time, "sleep", waited.append)
    return waited


def planned_download(source=REPOSITORY):
    return survey_source(source, NormalizeOptions()).inputs["source"].order.params


def download(params, folder):
    folder.mkdir()
    fetch.run(Job(params, 1, output=folder))
    return folder


@pytest.mark.parametrize(
    ("text", "revision", "path"),
    [
        ("https://huggingface.co/acme/tiny", "main", ""),
        (" https://huggingface.co/acme/tiny/?library=gguf#usage\n", "main", ""),
        ("huggingface.co/acme/tiny/tree/main", "main", ""),
        ("https://hf.co/acme/tiny/tree/refs%2Fpr%2F3/merged/", "refs/pr/3", "merged"),
        ("https://huggingface.co/acme/tiny/blob/v2/q4/my%20model.gguf", "v2", "q4/my model.gguf"),
        ("https://huggingface.co/acme/tiny/resolve/v2/m.gguf?download=true", "v2", "m.gguf"),
        ("acme/tiny@v2", "v2", ""),
        ("acme/tiny/", "main", ""),
        ("hf://acme/tiny@v2/", "v2", ""),
    ],
)
def test_a_source_is_taken_as_people_paste_it(text, revision, path):
    assert parse_source(text) == HubAddress(REPOSITORY, revision, path)


def test_a_link_with_its_digest_stays_a_link_and_other_pages_are_refused():
    assert isinstance(parse_source(f"https://huggingface.co/acme/tiny/resolve/main/m.gguf#sha256={'0' * 64}"), Links)
    for text, phrase in (
        ("https://huggingface.co/datasets/acme/tiny", "not a model's page"),
        ("a/b/c", "no such file"),
    ):
        with pytest.raises(UserError, match=phrase):
            parse_source(text)


def test_asterisks_are_never_pinned_as_a_digest(hub, llama, tmp_path, monkeypatch):
    hub.hides_digests, hub.token, lock = True, "hf_reader", tmp_path / "weightsmith.lock.json"
    with pytest.raises(UserError, match="is gated"):
        planned_download()
    assert not lock.exists()
    monkeypatch.setenv("HF_TOKEN", hub.token)
    digest = sha256(llama / "model.safetensors")
    assert planned_download()["files"]["model.safetensors"]["sha256"] == digest
    lock.write_text(lock.read_text().replace(digest, "*" * 64))
    assert planned_download()["files"]["model.safetensors"]["sha256"] == digest
    assert "*" not in json.dumps(json.loads(lock.read_text())["sources"])


def test_a_card_is_fetched_only_for_a_reranker_and_read_once(hub, tmp_path):
    hub.publish(rerankers.with_card(tmp_path / "reranker"))
    assert [survey_source(REPOSITORY, NormalizeOptions()).layouts["source"].ranks for _ in range(2)] == [True, True]
    assert ("README.md" in planned_download()["files"], len(hub.downloads("README.md"))) == (True, 1)
    hub.publish(rerankers.with_card(tmp_path / "generator", "---\npipeline_tag: text-generation\n---\n"))
    assert "README.md" not in planned_download(f"{REPOSITORY}@{hub.main}")["files"]


def test_a_branch_stays_at_its_commit_until_the_lock_file_is_deleted(hub, tmp_path):
    first, lock = planned_download(), tmp_path / "weightsmith.lock.json"
    assert json.loads(lock.read_text())["sources"][f"hf://{REPOSITORY}@main"]["commit"] == first["commit"] == hub.main
    hub.publish(miniatures.llama32(seed=1).save(tmp_path / "newer"))
    hub.requests.clear()
    assert (planned_download(), hub.requests) == (first, [])
    lock.unlink()
    assert planned_download()["commit"] == hub.main != first["commit"]


@pytest.mark.parametrize(
    ("source", "phrase"),
    [
        ("acme/absent", "is not on the Hub, or is private"),
        (f"hf://{REPOSITORY}@v9", "no such branch"),
        (f"hf://{REPOSITORY}/absent.gguf", "has no `absent.gguf`"),
        (REPOSITORY, f"is gated.*https://huggingface.co/{REPOSITORY}.*HF_TOKEN"),
    ],
)
def test_what_is_missing_or_gated_is_named(hub, source, phrase):
    hub.token = "hf_reader"
    with pytest.raises(UserError, match=phrase):
        planned_download(source)


def test_a_mirror_that_lacks_the_newest_commit_is_not_taken_for_a_wrong_name(hub):
    older = hub.main
    hub.commit(hub.commits[older] | {"NOTES.md": b"Newer."})
    hub.unlisted.add(hub.main)
    with pytest.raises(UserError, match=f"`main` is commit {hub.main}.*{REPOSITORY}@COMMIT"):
        planned_download()
    assert planned_download(f"{REPOSITORY}@{older}")["commit"] == older


def test_a_certificate_that_is_not_trusted_is_named(hub, llama, pauses, monkeypatch):
    trustme.CA().issue_cert("127.0.0.1").configure_cert(tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    with Hub(llama, tls) as private, pytest.raises(UserError, match=r"certificate is not trusted.*SSL_CERT_FILE"):
        monkeypatch.setattr(constants, "ENDPOINT", private.address)
        planned_download()
    assert pauses == [1, 2]


def test_a_file_with_the_wrong_digest_is_never_used(hub, llama, tmp_path):
    params, hub.faults["model.safetensors"] = planned_download(), ["corrupt"] * 3
    with pytest.raises(UserError, match=r"model\.safetensors: downloaded twice.*digest"):
        download(params, tmp_path / "first")
    assert not list((tmp_path / "first").glob("model.*"))
    assert digests(download(params, tmp_path / "second")) == digests(llama)
    assert len(hub.downloads("model.safetensors")) == 4


def test_it_waits_as_long_as_the_rate_limit_says(hub, llama, pauses, tmp_path):
    hub.quota_seconds = [200]
    params = planned_download()
    hub.quota_seconds = [280]
    assert digests(download(params, tmp_path / "out")) == digests(llama)
    assert pauses == [201, 281]


def test_pauses_double_and_start_again_after_progress_and_then_it_gives_up(hub, pauses, tmp_path):
    params = planned_download()
    hub.faults["model.safetensors"] = [503, 429, "cut", *[503] * 5]
    with pytest.raises(UserError, match="the server answered 503"):
        download(params, tmp_path / "out")
    assert pauses == [1, 2, 1, 2, 4, 8, 16]


def test_several_files_come_at_once_and_named_templates_among_them(hub, llama, tmp_path):
    (llama / "additional_chat_templates").mkdir()
    (llama / "additional_chat_templates/rag.jinja").write_text("{{ documents }}")
    hub.publish(llama)
    params, together = planned_download(), threading.Barrier(3, timeout=20)
    hub.before_download = lambda name: together.wait()
    assert len(params["files"]) == 6
    assert (download(params, tmp_path / "out") / "additional_chat_templates/rag.jinja").read_text() == "{{ documents }}"


def test_packed_weights_that_are_not_read_are_refused_before_their_download(hub, tmp_path):
    model = miniatures.llama32(quantization_config={"quant_method": "bitsandbytes"})
    model.weights = {name: values[: len(values) // 2] for name, values in model.weights.items()}
    hub.publish(model.save(tmp_path / "packed"))
    with pytest.raises(UserError, match="quantised with bitsandbytes"):
        planned_download()
    hub.publish(miniatures.llama32(quantization_config={"quant_method": "bitsandbytes"}).save(tmp_path / "floats"))
    assert "model.safetensors" in planned_download()["files"]


def test_the_checkpoints_of_a_repository_are_listed(hub):
    hub.commit({f"checkpoint-{n}/{name}": data for n in (9, 10) for name, data in hub.commits[hub.main].items()})
    latest = f"hf://{REPOSITORY}@main/checkpoint-10"
    with pytest.raises(UserError, match=f"`{latest}`"):
        planned_download()
    assert planned_download(latest)["folder"] == "checkpoint-10"
