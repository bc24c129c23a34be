"""Downloads in their container. tests/sources/test_hub.py has what needs none."""

import json
import ssl
from pathlib import Path

import numpy as np
import pytest
import trustme
from safetensors.numpy import save_file

from support import meta, miniatures
from support.hub import REPOSITORY, Hub, fill_hub_cache
from support.soundness import assert_nothing_half_written
from support.workspace import sha256

pytestmark = pytest.mark.containers

WEIGHTS = "model.safetensors"
TOKEN = "hf_mockTokenThatMustStaySecret"


@pytest.fixture
def hub(llama):
    (llama / "pytorch_model.bin").write_bytes(b"a second set of weights")
    (llama / "training.log").write_text("not needed")
    with Hub(llama) as running:
        yield running


@pytest.fixture
def user(workspace, hub, tmp_path):
    return workspace.with_environment(
        HF_ENDPOINT=hub.address, HF_HOME=tmp_path / "hf", HF_HUB_CACHE=tmp_path / "hf/hub", HF_TOKEN="", no_proxy="*"
    )


def weights_of(workspace):
    return sha256(workspace.result("hf") / WEIGHTS)


def test_only_needed_files_are_fetched_through_a_proxy_and_the_hub_cache_is_used_but_not_trusted(user, hub, llama):
    snapshot = fill_hub_cache(Path(user.environment["HF_HUB_CACHE"]), hub)
    (snapshot / "tokenizer.json").resolve().write_text("damaged")
    with Hub(llama) as proxy:
        address = proxy.address.replace("//", "//me:proxyPassword@")
        user.with_environment(http_proxy=address, no_proxy="", NO_PROXY="").build(REPOSITORY, "hf").ok()
    assert (proxy.downloads("tokenizer.json"), hub.requests) == ([None], [])
    assert proxy.downloads(WEIGHTS) == proxy.downloads("pytorch_model.bin") == proxy.downloads("training.log") == []
    assert "proxyPassword" not in user.texts()


def test_a_download_with_a_token_and_a_private_authority_is_resumed_by_a_later_run(user, llama, normalize, tmp_path):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    with Hub(llama, tls) as hub:
        hub.token, hub.faults[WEIGHTS] = TOKEN, ["cut", 400]
        user = user.with_environment(HF_ENDPOINT=hub.address, HF_TOKEN=TOKEN, SSL_CERT_FILE=tmp_path / "authority.pem")
        user.build(REPOSITORY, "hf").refused("400")
        assert_nothing_half_written(user.folder, user.cache)
        run = user.build(REPOSITORY, "hf", flags=["-p", "--verbose"]).ok()
    assert weights_of(user) == sha256(normalize(llama).folder / WEIGHTS)
    half = f"bytes={(llama / WEIGHTS).stat().st_size // 2}-"
    assert hub.downloads(WEIGHTS) == [None, half, half]
    assert TOKEN not in run.output + user.texts()


def test_offline_mode_uses_the_hub_cache_and_so_does_a_snapshot_path(user, hub, tmp_path):
    offline = user.with_environment(HF_HUB_OFFLINE=1)
    offline.weightsmith("inspect", REPOSITORY).refused("not in your Hub cache")
    snapshot = fill_hub_cache(tmp_path / "hf/hub", hub)
    offline.build(REPOSITORY, "hf").ok()
    assert "steps: 0 ran, 2 cached" in offline.weightsmith("build", snapshot, "--to=hf", "--no-eval").ok().output
    assert offline.result("hf", "tiny").is_dir()
    assert hub.requests == []


def test_inspect_reads_no_weights_and_locks_nothing(user, hub):
    output = user.weightsmith("inspect", REPOSITORY).ok().output
    assert all(fact in output for fact in (hub.main, "llama3", "factor 32", "1024 rows", "tied", "<|eot_id|>"))
    assert max(int(asked.split("-")[1]) for asked in hub.downloads(WEIGHTS)) < 5000
    assert list(user.folder.iterdir()) == []


def test_one_gguf_of_a_repository_is_inspected_and_built(user, hub, normalize, tmp_path):
    checkpoint = normalize(miniatures.llama32(vocab_size=40960))
    (tmp_path / "files/wide").mkdir(parents=True)
    for kind in ("bf16", "q8_0"):
        checkpoint.gguf(kind).rename(tmp_path / f"files/wide/tiny-{kind}.gguf")
    hub.publish(tmp_path / "files")
    user.weightsmith("inspect", f"hf://{REPOSITORY}/wide").refused("tiny-bf16.gguf, tiny-q8_0.gguf")
    source = f"hf://{REPOSITORY}/wide/tiny-bf16.gguf"
    assert "40960 rows" in user.weightsmith("inspect", source).ok().output
    user.build(source, "hf").ok()
    assert weights_of(user) == sha256(checkpoint.folder / WEIGHTS)
    assert (hub.downloads("tiny-bf16.gguf"), hub.downloads("tiny-q8_0.gguf")) == (["bytes=0-16777215", None], [])


def test_a_large_pickle_is_inspected_by_its_two_ends(user, hub, tmp_path):
    model = miniatures.llama32(vocab_size=40960)
    folder = model.save(tmp_path / "pickled", shards=0)
    meta.save_pickles([meta.pickle_request(model.weights, folder / "pytorch_model.bin")])
    hub.publish(folder)
    assert "40960 rows" in user.weightsmith("inspect", REPOSITORY).ok().output
    assert [asked.startswith("bytes=0-") for asked in hub.downloads("pytorch_model.bin")] == [True, False]


def test_an_adapters_base_comes_from_the_hub_and_into_the_provenance(user, hub, tmp_path):
    adapter, module = tmp_path / "adapter", "base_model.model.model.layers.0.mlp.down_proj"
    adapter.mkdir()
    (adapter / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": REPOSITORY, "r": 1}))
    factors = {f"{module}.lora_A.weight": np.ones((1, 512), "f4"), f"{module}.lora_B.weight": np.ones((256, 1), "f4")}
    save_file(factors, adapter / "adapter_model.safetensors")
    user.build(adapter, "hf").ok()
    sources = user.record("hf", "provenance.json")["predicate"]["buildDefinition"]["externalParameters"]["sources"]
    assert sources == {"source": None, "base": f"hf://{REPOSITORY}@{hub.main}"}
    assert str(tmp_path) not in (user.result("hf") / "provenance.json").read_text()
