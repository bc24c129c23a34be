"""Three quants in one repository: published, pulled, verified and reproduced."""

import json
import shutil
from contextlib import chdir
from xml.etree import ElementTree

import oras.client
import pytest
import yaml

from support import miniatures, oracles
from support.hub import REPOSITORY, Hub
from support.registry import running_registry
from support.signing import key_pair
from support.workspace import SHORT_EVAL, Workspace, digests
from weightsmith.base.errors import UserError
from weightsmith.model.gguf.shards import joined, split
from weightsmith.release.pages.report import write_report
from weightsmith.targets.formats import ARTIFACTS
from weightsmith.targets.sizes import weights_of

pytestmark = pytest.mark.containers

KINDS = ("f16", "q8_0", "q2_k")
SPLIT = ("--split", "1500kB")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    with Hub(miniatures.llama32().save(folder / "llama")) as hub:
        workspace = Workspace.create(folder).with_common_store()
        workspace = workspace.with_environment(**hub.writers_environment(folder / "hf"))
        workspace.build(REPOSITORY, *(f"gguf-{kind}" for kind in KINDS), options=SHORT_EVAL).ok()
        yield workspace, hub


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    return key_pair(tmp_path_factory.mktemp("keys"), "ours")


def pull_from(hub, prefix, folder):
    for name, content in hub.commits[hub.main].items():
        if name.startswith(prefix):
            (path := folder / name.removeprefix(prefix)).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    return folder


@pytest.fixture(scope="module")
def published(built, keys, tmp_path_factory):
    workspace, hub = built
    (workspace.folder / "about.md").write_bytes("Trained on *my* café.\r\n".encode("utf-16"))
    flags = ["--card-text", "about.md", "--license", "Apache-2.0", "--base-model", "acme/base", "--key", keys[0]]
    # First whole, so that the shards have to replace a file.
    workspace.weightsmith("publish", "results/m", f"hf://{REPOSITORY}/all").ok()
    workspace.weightsmith("publish", "results/m", f"hf://{REPOSITORY}/all", *flags, *SPLIT).ok()
    return pull_from(hub, "all/", tmp_path_factory.mktemp("pulled"))


def test_one_card_compares_the_quants_and_recommends_one(built, published):
    _, header, card = (published / "README.md").read_text().split("---\n", 2)
    assert yaml.safe_load(header).items() >= {"license": "apache-2.0", "base_model": ["acme/base"]}.items()
    records = {kind: built[0].record(f"gguf-{kind}") for kind in KINDS}
    for kind, record in records.items():
        (row,) = [line for line in card.splitlines() if line.startswith(f"| [m-{kind}")]
        assert f"| {record['loss']} | {record['quality']['mean_kl']:.2g} |" in row.lower()
        assert (published / row.partition("](")[2].partition(")")[0]).is_file()
    good = [kind for kind in KINDS if records[kind]["loss"] in ("negligible", "small")]
    assert good[-1] != KINDS[-1] and f"**Take m-{good[-1]}" in card
    perplexity = f"the source's perplexity is {records['f16']['quality']['source_perplexity']:.2f}"
    for text in ("Trained on *my* café.", "{system}<|eot_id|>", "built-in text", "No file was calibrated", perplexity):
        assert text in card
    assert len(ElementTree.parse(published / "quality.svg").findall(".//{*}g")) == 3


def test_ollama_finds_the_template_and_the_parameters_at_the_top(published):
    modelfile = (published / "records/gguf-f16/Modelfile").read_text()
    assert f'TEMPLATE """{(published / "template").read_text()}"""' in modelfile
    params = json.loads((published / "params").read_text())
    assert params.items() >= {"temperature": 0.6, "top_p": 0.9, "repeat_penalty": 1}.items()
    assert "<|eot_id|>" in params["stop"]


def test_a_download_from_the_hubs_stand_in_is_verified_and_reproduced(built, published, keys):
    workspace = built[0]
    assert not (published / "m-f16.gguf").exists() and list(published.glob("m-f16-00002-of-*.gguf"))
    assert workspace.weightsmith("verify", published, "--key", keys[1]).ok().output.count("made by the owner") == len(
        KINDS
    )
    assert workspace.weightsmith("reproduce", f"hf://{REPOSITORY}/all").ok().output.count("verdict: identical") == len(
        KINDS
    )
    workspace.weightsmith("publish", "results/m/gguf-f16", f"hf://{REPOSITORY}/all").refused("whose card would be lost")


@pytest.mark.release
def test_a_pull_from_a_registry_is_verified_and_reproduced(built, tmp_path):
    workspace = built[0]
    with running_registry(tmp_path / "registry") as registry:
        address = f"{registry.host}/acme/tiny:gguf"
        pinned = workspace.weightsmith("publish", "results/m", f"oci://{address}").ok().output.split()[-1]
        oras.client.OrasClient(insecure=True).pull(address, outdir=str(tmp_path / "pulled"))
        assert workspace.weightsmith("reproduce", pinned).ok().output.count("verdict: identical") == 3
    assert workspace.weightsmith("verify", tmp_path / "pulled").ok().output.count("verified:") == 3


def test_one_file_is_enough_and_a_changed_or_strange_one_is_named(built, published, tmp_path):
    workspace, copy = built[0], shutil.copytree(published, tmp_path / "copy")
    shard = next(copy.glob("m-f16-00002-*"))
    shard.write_bytes(shard.read_bytes()[:-1] + b"x")
    (copy / "m-q5_0.gguf").touch()
    workspace.weightsmith("verify", copy).refused(
        "m-f16.gguf does not have the recorded", "m-q5_0.gguf is in no record"
    )
    workspace.weightsmith("verify", copy / "m-q5_0.gguf").refused("is none of the files")
    workspace.weightsmith("verify", copy / "m-q2_k.gguf").ok()
    shutil.copyfile(workspace.gguf("f16"), copy / "m-f16.gguf")
    workspace.weightsmith("verify", copy).refused("has m-f16.gguf twice")
    for path in set(copy.glob("*.gguf")) - {copy / "m-q2_k.gguf"}:
        path.unlink()
    assert "not here, and so not checked: gguf-f16, gguf-q8_0" in workspace.weightsmith("verify", copy).ok().output


def test_shards_are_those_of_llama_cpps_own_tool_and_join_exactly(built, tmp_path):
    whole = built[0].gguf("f16")
    for name in ("ours", "theirs"):
        (tmp_path / name).mkdir()
    shards = split(whole, 1_000_000, tmp_path / "ours")
    oracles.llama_cpp("llama-gguf-split", "--split-max-size", "1M", whole, tmp_path / "theirs/m-f16")
    assert len(shards) > 2 and digests(tmp_path / "ours") == digests(tmp_path / "theirs")
    assert b"".join(joined(shards)) == whole.read_bytes()
    with pytest.raises(UserError, match="Download all its shards again"):
        joined(shards[:-1])


def test_quants_that_were_measured_on_different_texts_get_no_common_card(built, tmp_path):
    workspace = built[0].elsewhere()
    shutil.copytree(built[0].result("gguf-f16"), workspace.result("gguf-f16"))
    other = shutil.copytree(built[0].result("gguf-q8_0"), workspace.result("gguf-q8_0"))
    record = json.loads((other / "provenance.json").read_text())
    record["predicate"]["buildDefinition"]["externalParameters"]["options"]["eval"]["tokens"] *= 2
    (other / "provenance.json").write_text(json.dumps(record))
    workspace.weightsmith("publish", "results/m", "hf://a/b", "-n").refused("measured on different texts")
    workspace.weightsmith("publish", "results/m/gguf-f16", "hf://a/b", "--license=mit").refused("Publish results/m in")


def test_the_report_has_one_chart_for_the_variants_of_a_source(built):
    workspace = built[0].elsewhere("variants")
    for name, kind in (("a", "f16"), ("b", "q2_k")):
        shutil.copytree(built[0].result(f"gguf-{kind}"), workspace.result(f"gguf-{kind}", name))
    with chdir(workspace.folder):
        write_report()
    chart = (
        (workspace.folder / "results/report.html").read_text().partition('class="trade-off"')[2].partition("</svg>")[0]
    )
    assert "a gguf-f16" in chart and "b gguf-q2_k" in chart


@pytest.mark.parametrize("kind", [*KINDS, "q6_k", "q4_k_m"])
def test_a_predicted_size_is_near_the_real_one(built, kind, tmp_path):
    file = built[0].gguf(kind)
    if kind not in KINDS:
        oracles.llama_cpp("llama-quantize", built[0].gguf("f16"), file := tmp_path / "m.gguf", kind, "1")
    model = miniatures.llama32()
    weights = weights_of({name: each.shape for name, each in model.weights.items()}, model.config["vocab_size"])
    assert ARTIFACTS[f"gguf-{kind}"].predicted_bytes(weights) == pytest.approx(file.stat().st_size, rel=0.05)
