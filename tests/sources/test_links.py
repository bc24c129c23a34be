import pytest

from support import miniatures
from support.hub import Hub
from support.workspace import digests, edit
from weightsmith.base.errors import UserError
from weightsmith.cli.build import default_name
from weightsmith.host.config.addresses import may_be_recorded, parse_source
from weightsmith.host.config.checking import checked_config

SIGNATURE = "Policy=eyJTdGF0&Signature=k3yThatMustStaySecret"
DIGEST = "ab" * 32


def signed(server, folder, query=SIGNATURE):
    return [f"{server.url(name)}?{query}#sha256={digest}" for name, digest in digests(folder).items()]


@pytest.mark.parametrize(
    ("source", "phrase"),
    [
        (f"https://example.org/a.gguf?{SIGNATURE}", "needs its digest"),
        (f"https://me:k3y@example.org/a.gguf#sha256={DIGEST[1:]}", "needs its digest"),
        (f"https://example.org/?{SIGNATURE}#sha256={DIGEST}", "&name=FILE"),
        (f"https://example.org/a#sha256={DIGEST}&name=../up", "&name=FILE"),
        ([f"https://example.org/{part}/a#sha256={DIGEST}" for part in "12"], "no name of its own"),
        (f"https://example.org:port/a?{SIGNATURE}#sha256={DIGEST}", "not a valid URL"),
        (f"s3://bucket/a?{SIGNATURE}", "is not a source"),
        ({"url": f"https://example.org/a?{SIGNATURE}"}, "URL#sha256=DIGEST"),
    ],
)
def test_a_bad_link_is_refused_without_its_secret(source, phrase):
    with pytest.raises(UserError) as refusal:
        parse_source(checked_config({"models": {"m": {"source": source, "targets": ["hf"]}}}).models["m"].source)
    assert phrase in str(refusal.value)
    assert "k3y" not in str(refusal.value)


@pytest.mark.parametrize(
    ("path", "settings", "recorded"),
    [
        ("/a.gguf", "", "/a.gguf"),
        ("/org/name/resolve/main/a.gguf", "", "/org/name/resolve/main/a.gguf"),
        ("/org/name/releases/download/v1.0/a.gguf", "", "/org/name/releases/download/v1.0/a.gguf"),
        ("/models/a.gguf", "&public=true", "/models/a.gguf"),
        ("/s/k3y/a.gguf", "", "/…"),
        ("/k3y", "&name=a.gguf", "/…"),
        ("/a.gguf;session=k3y", "&name=a.gguf", "/…"),
    ],
)
def test_a_record_gets_a_links_path_only_where_that_is_known_to_be_harmless(path, settings, recorded):
    links = parse_source(f"https://example.org{path}?{SIGNATURE}#sha256={DIGEST}{settings}")
    address = links.files["a.gguf"].as_recorded("a.gguf")
    assert address.startswith(f"https://example.org{recorded}#") and may_be_recorded(address)
    assert "k3y" not in f"{address} {links} {default_name(links)}"


def test_a_models_name_is_not_taken_from_a_path_that_may_be_a_token():
    assert default_name(parse_source(f"https://example.org/k3y/config.json#sha256={DIGEST}")) == "example.org"


@pytest.mark.containers
def test_signed_links_are_fetched_checked_and_kept_nowhere(workspace, normalize, tmp_path):
    folder = miniatures.llama32().save(tmp_path / "published", shards=2)
    shard = "model-00002-of-00002.safetensors"
    user = workspace.with_environment(no_proxy="*", HF_TOKEN="hf_notForThisServer")
    with Hub(folder) as server:
        shown = user.weightsmith("inspect", *signed(server, folder)).ok()
        assert "factor 32" in shown.output
        server.faults[shard] = [403, "corrupt", "corrupt", "cut"]
        runs = [
            user.build(signed(server, folder), "hf", flags=["-p"]).refused(shard, "403", "expired"),
            user.build(signed(server, folder), "hf").refused(shard, "digest"),
            user.weightsmith(
                "build", *signed(server, folder), "--to=hf", "--name=m", "--no-eval", "--", "--verbose"
            ).ok(),
        ]
        assert all(SIGNATURE in path and "Authorization" not in headers for path, headers in server.requests)
        server.requests.clear()
        assert user.elsewhere().build(signed(server, folder, "Signature=fresh"), "hf").ok().ran == []
        upgraded = user.elsewhere("upgraded").with_own_code()
        edit(upgraded.code("sources/fetch.py"), "\n\ndef run", "\nUNUSED = 1\n\n\ndef run")
        assert upgraded.build(signed(server, folder, "Signature=expired"), "hf").ok().ran == []
        assert server.requests == []
    assert digests(user.result("hf")).items() >= digests(normalize(folder).folder).items()
    written = user.texts() + "".join(run.output for run in (shown, *runs))
    assert server.url(shard) in written
    assert "k3y" not in written
