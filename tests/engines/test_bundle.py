"""Bundles and drafting with real programs, for the device `cpu`. One build of llama.cpp serves all these tests."""

import itertools
import json
import os
import re
import shutil
import socket
import subprocess
import tarfile

import numpy as np
import openai
import pytest

from support import ggufs, miniatures
from support.bundles import Board, capital_of_france, client_at, free_port, sealed_again, version_of
from support.jetsons import JETSONS
from support.recent import save_recent
from support.signing import key_pair
from support.workspace import SHORT_EVAL, SMOLLM2, Workspace, sha256
from weightsmith.host.gpu.tiny_model import write_tiny_model
from weightsmith.model.gguf.file import read_gguf

pytestmark = [pytest.mark.containers, pytest.mark.extended]

ENGINE, TINY_ENGINE = "engine-llamacpp-q4_k_m", "engine-llamacpp-q8_0"
MARKER = "Quillfeather"
ON_GPU = {"gpu_flags": "--device CUDA0 --gpu-layers all"}


def on_cpu(**engine):
    return SHORT_EVAL | {"engine": {"device": "cpu", **engine}}


def bundled(workspace, target, name, model="m"):
    workspace.weightsmith("bundle", workspace.result(target, model), name).ok()
    return workspace.folder / name


def contents(folder):
    return {str(path.relative_to(folder)): sha256(path) for path in folder.rglob("*") if path.is_file()}


def check_named(record, name):
    (check,) = (each for each in record["checks"] if each["name"] == name)
    return check


@pytest.fixture(scope="module")
def pc(tmp_path_factory):
    return Workspace.create(tmp_path_factory.mktemp("pc")).with_common_store()


@pytest.fixture(scope="module")
def smollm2(pc):
    pc.build(SMOLLM2, ENGINE, options=on_cpu(draft="ngram", kv_cache="q8_0", context=512)).ok()
    return bundled(pc, ENGINE, "it's a $bundle")


@pytest.fixture(scope="module")
def drafted(pc):
    """The working folder of a tiny model that drafts for itself, and is measured on a private text."""
    own = pc.elsewhere("tiny")
    (own.folder / "mine.txt").write_text(f"{MARKER} keeps the ward's list of patients at the desk. " * 12)
    source = write_tiny_model(own.folder.parent / "tiny-source")
    options = on_cpu(draft=str(source), context=256) | {"eval": {"tokens": 256, "text": "mine.txt"}}
    own.snakemake({"models": {"tiny": {"source": source, "targets": [TINY_ENGINE], "options": options}}}).ok()
    return own


@pytest.fixture(scope="module")
def tiny(drafted):
    return bundled(drafted, TINY_ENGINE, "bundle", "tiny")


@pytest.fixture
def copy_of(tmp_path):
    numbers = itertools.count()
    ignored = shutil.ignore_patterns("check.json")
    return lambda bundle: shutil.copytree(bundle, tmp_path / f"copy {next(numbers)}", ignore=ignored)


@pytest.fixture
def board(tmp_path):
    yield (board := Board.create(tmp_path / "board"))
    board.run(board.root / "tools/systemctl", "stop", "weightsmith").ok()


@pytest.fixture
def as_root(board):
    return board if os.geteuid() == 0 else pytest.skip("needs root, to add a user below a folder of its own")


def test_it_has_the_same_bytes_twice_as_a_folder_and_as_an_archive(drafted, tiny, tmp_path):
    again = bundled(drafted, TINY_ENGINE, "again", "tiny")
    assert contents(again) == {name: digest for name, digest in contents(tiny).items() if name != "check.json"}
    for ending in (".tar", ".tar.gz"):
        first, second = (bundled(drafted, TINY_ENGINE, name + ending, "tiny") for name in ("one", "two"))
        assert sha256(first) == sha256(second)
        with tarfile.open(first) as archive:
            archive.extractall(tmp_path / ending, filter="data")
        assert contents(tmp_path / ending / "tiny") == contents(again)
        assert os.access(tmp_path / ending / "tiny/check", os.X_OK)


def test_what_cannot_be_bundled_is_refused_and_nothing_is_replaced(drafted, tiny, llama, tmp_path):
    result = drafted.result(TINY_ENGINE, "tiny")
    (tmp_path / "notes.txt").write_text("mine")
    drafted.weightsmith("bundle", result, tmp_path).refused("is there already")
    drafted.weightsmith("bundle", result, "model.zip").refused(".tar or .tar.gz")
    drafted.weightsmith("bundle", result, result / "inside").refused("lies in the result")
    drafted.weightsmith("bundle", tiny, "twice").refused("is a bundle already")
    drafted.build(llama, "gguf-q8_0", TINY_ENGINE, options=on_cpu() | {"eval": {"enabled": False}}).ok()
    drafted.weightsmith("bundle", drafted.result("gguf-q8_0"), "file").refused("--to engine-llamacpp-q4_k_m")
    drafted.weightsmith("bundle", drafted.result(TINY_ENGINE), "unchecked").refused("without --no-eval")
    assert (tmp_path / "notes.txt").read_text() == "mine" and not list(drafted.folder.glob(".tmp*"))


def test_it_holds_nothing_of_the_users_text_or_paths(drafted, tiny):
    for path in filter(lambda path: path.is_file(), tiny.rglob("*")):
        assert MARKER.encode() not in path.read_bytes() and bytes(drafted.folder.parent) not in path.read_bytes(), path
    tokens = read_gguf(tiny / "model.gguf").metadata["tokenizer.ggml.tokens"]
    prompt = json.loads((tiny / "probe.json").read_text())["rows"][0]["prompt"]
    assert "ferry" in "".join(tokens[id_] for id_ in prompt)


def test_its_check_passes_with_no_network_and_verify_takes_its_word(pc, smollm2, tiny, board, tmp_path):
    unplugged = (shutil.which("unshare"), "--net", *(["--map-root-user"] if os.geteuid() else []))
    said = board.run(*unplugged, smollm2 / "check").ok().output
    assert re.search(r"mean KL of [\d.e-]+ .* at 48 tokens.*\nspeed: [\d.]+ tokens a second", said)
    assert "the device's own word" in pc.weightsmith("verify", smollm2).ok().output
    board.run(tiny / "check", "--output", other := tmp_path / "other.json").ok()
    assert json.loads(other.read_text())["figures"]["draft_acceptance"] > 0.5
    pc.weightsmith("verify", other).ok()
    pc.weightsmith("verify", smollm2, other).refused("is of another bundle")


def test_it_is_signed_and_published_like_a_result_and_runs_without_its_modes(pc, tiny, board, tmp_path):
    private, public = key_pair(tmp_path, "publisher")
    pc.weightsmith("publish", tiny, published := tmp_path / "published", "--key", private).ok()
    for path in filter(lambda path: path.is_file(), published.rglob("*")):
        path.chmod(0o644)
    board.run("/bin/sh", published / "check").ok()
    assert "signature: made by" in pc.weightsmith("verify", published, "--key", public).ok().output


def flip_a_matrix(bundle):
    """As a wrong kernel would. The bytes of Q8_0's scales stay."""
    file = ggufs.Editable(bundle / "model.gguf")
    file.tensors["blk.0.attn_v.weight"] = np.flip(file.tensors["blk.0.attn_v.weight"], 0).copy()
    file.save(bundle / "model.gguf")
    return sealed_again(bundle)


def cut_the_list(bundle):
    lines = (bundle / "SHA256SUMS").read_text().splitlines(keepends=True)
    (bundle / "SHA256SUMS").write_text("".join(lines[:-1]))


def lose_a_library(bundle):
    (bundle / "lib/libggml.so").rename(bundle / "lib/other.so")
    (bundle / "SHA256SUMS").write_text((bundle / "SHA256SUMS").read_text().replace("libggml.so", "other.so"))


def claim_a_gpu_and_use_the_cpu(bundle):
    (bundle / "common.sh").write_text((bundle / "common.sh").read_text() + "has_gpu() { true; }\n")
    sealed_again(bundle, gpu_flags="--gpu-layers all")


def spoil_the_model(bundle):
    (bundle / "model.gguf").write_bytes(b"GGUF")
    sealed_again(bundle)


FAULTS = {
    "a cut file": (lambda bundle: os.truncate(bundle / "draft.gguf", 1000), "digests", "draft.gguf: FAILED"),
    "a cut list": (cut_the_list, "digests", "Copy the bundle again"),
    "another processor": (lambda bundle: sealed_again(bundle, machine="riscv64"), "board", "is for riscv64"),
    "an older processor": (lambda bundle: sealed_again(bundle, features="warp"), "board", "lacks warp"),
    "a missing library": (lose_a_library, "libraries", "libggml.so => not found"),
    "little memory": (lambda bundle: sealed_again(bundle, needed_mb=10**8), "memory", "Stop other programs"),
    "no GPU": (lambda bundle: sealed_again(bundle, **ON_GPU), "gpu", "finds no NVIDIA GPU"),
    "an unused GPU": (claim_a_gpu_and_use_the_cpu, "gpu", "ran on the CPU"),
    "a crash": (spoil_the_model, "server", "llama-server ended with"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_its_check_finds_a_planted_fault(pc, tiny, board, copy_of, fault):
    plant, check, phrase = FAULTS[fault]
    plant(bundle := copy_of(tiny))
    board.run(bundle / "check").refused(f"The check `{check}` failed", phrase)
    assert json.loads((bundle / "check.json").read_text())["failed"] == check


def test_a_machine_that_computes_something_else_fails_and_verify_says_so(pc, smollm2, board, copy_of, tmp_path):
    bundle = flip_a_matrix(copy_of(smollm2))
    board.run(bundle / "check", "--output", word := tmp_path / "word.json").refused("The check `probabilities` failed")
    pc.weightsmith("verify", word).refused("`probabilities` failed on")
    word.write_text(word.read_text().replace('"failed": "probabilities"', '"failed": ""'))
    pc.weightsmith("verify", word).refused("its figures do not")


@pytest.mark.parametrize(("jetpack", "phrase"), [("6.1", None), ("6.2", None), ("7.2", "L4T 39.2"), ("7.0", "is none")])
def test_its_check_knows_its_board_and_its_jetpack(tiny, board, copy_of, tmp_path, jetpack, phrase):
    wanted = {"chip": "nvidia,tegra234", "board": "an Orin", "least_l4t": 3604, "most_l4t": 3699, "features": ""}
    system = JETSONS[jetpack].save(tmp_path / "system")
    run = board.run(sealed_again(copy_of(tiny), **wanted) / "check", WEIGHTSMITH_SYSTEM_ROOT=system)
    assert run.refused(phrase) if phrase else "board: NVIDIA Jetson" in run.ok().output


def test_it_serves_an_openai_client_on_loopback(smollm2, board):
    with board.serving(smollm2 / "serve", LLAMA_ARG_HOST="127.0.0.2") as port:
        assert "Paris" in capital_of_france(port)[1]


@pytest.mark.parametrize("saved", [b"s3cret\n", b"\xef\xbb\xbfs3cret \r\n\r\n", "s3cret\r\n".encode("utf-16")])
def test_a_key_is_read_as_people_save_it_and_then_needed(tiny, board, tmp_path, saved):
    (tmp_path / "key").write_bytes(saved)
    with board.serving(tiny / "serve", f"--key-file={tmp_path}/key") as port:
        assert capital_of_france(port, "s3cret")[0] == "tiny"
        with pytest.raises(openai.AuthenticationError):
            capital_of_france(port)


@pytest.mark.parametrize(
    ("flags", "key", "phrase"),
    [
        (["--host", "0.0.0.0"], "", "needs a key"),
        (["--host=127.0.0.1.example"], "", "needs a key"),
        (["--host", "127.0.0.1,0.0.0.0"], "", "takes one address"),
        (["--host", "127.0.0.1\n0.0.0.0"], "", "takes one address"),
        (["--", "--host", "0.0.0.0"], "", "to serve itself"),
        (["--host", "0.0.0.0"], ",", "An API key is"),
        (["--host", "0.0.0.0"], '""', "An API key is"),
        (["--host", "0.0.0.0", "--key-file", "/dev/null"], "", "is empty"),
        (["--port", "80800"], "", "from 1 to 65535"),
        (["--port"], "", "needs a value"),
    ],
)
def test_serve_refuses_an_open_address_and_bad_flags(tiny, board, copy_of, flags, key, phrase):
    # So that nothing would listen if a guard failed.
    (bundle := copy_of(tiny)).joinpath("bin/llama-server").write_text("#!/bin/sh\n")
    board.run(bundle / "serve", *flags, WEIGHTSMITH_API_KEY=key).refused(phrase)


def test_an_install_an_update_refused_updates_and_a_rollback(as_root, smollm2, tiny, copy_of, tmp_path):
    board, port = as_root, free_port()
    (tmp_path / "key").write_text("s3cret\n")
    board.install(tiny, "--rollback").refused("is not installed")
    board.install(smollm2, "--port", port, "--key-file", tmp_path / "key").ok()
    assert "Paris" in capital_of_france(port, "s3cret")[1]
    board.install(smollm2, "--rollback").refused("no earlier version")

    board.install(tiny).ok()
    assert capital_of_france(port, "s3cret")[0] == "tiny"
    with pytest.raises(openai.AuthenticationError):
        capital_of_france(port)

    os.truncate((damaged := copy_of(smollm2)) / "model.gguf", 1000)
    board.install(damaged).refused("nothing was changed")
    board.install(flip_a_matrix(copy_of(smollm2))).refused("`probabilities` failed", "stays in use")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        board.install(tiny, "--port", taken.getsockname()[1]).refused("Another program listens", "stays in use")
    (crashing := copy_of(tiny)).joinpath("serve").write_text("#!/bin/sh\nexit 1\n")
    board.install(sealed_again(crashing), "--port", free_port()).refused("does not start", "stays in use")
    assert capital_of_france(port, "s3cret")[0] == "tiny"
    assert {path.name for path in board.root.glob("opt/weightsmith/versions/*")} == set(
        map(version_of, [tiny, smollm2])
    )

    board.install(board.root / "opt/weightsmith/current", "--rollback").ok()
    assert "Paris" in capital_of_france(port, "s3cret")[1]
    assert (board.version("current"), board.version("previous")) == (version_of(smollm2), version_of(tiny))


def test_systemd_accepts_the_unit_and_only_its_user_can_read_the_model_and_the_key(as_root, tiny):
    root = as_root.root
    shutil.rmtree(root / "run/systemd")
    assert "with the next boot" in as_root.install(tiny, "--name", "second").ok().output
    unit = root / "etc/systemd/system/weightsmith-second.service"
    assert (root / "etc/systemd/system/multi-user.target.wants" / unit.name).resolve() == unit
    assert "\nUser=weightsmith-second\nSupplementaryGroups=video\n" in unit.read_text()
    group = re.search(r"^weightsmith-second:x:\d+:(\d+):", (root / "etc/passwd").read_text(), re.MULTILINE)[1]
    home, key = (root / "opt/weightsmith-second").stat(), (root / "etc/weightsmith/weightsmith-second.env").stat()
    assert (home.st_gid, home.st_mode & 0o777, key.st_mode & 0o777) == (int(group), 0o750, 0o600)
    shutil.copytree("/lib/systemd/system", root / "usr/lib/systemd/system", symlinks=True)
    analysed = subprocess.run(
        ["systemd-analyze", "verify", f"--root={root}", unit.name], capture_output=True, text=True
    )
    assert (analysed.returncode, unit.name in analysed.stderr) == (0, False), analysed.stderr


def test_an_update_that_is_cut_off_at_any_step_leaves_a_version_that_starts(as_root, tiny, copy_of):
    board, port, newer = as_root, free_port(), sealed_again(copy_of(tiny), needed_mb=1)
    shutil.rmtree(board.root / "run/systemd")
    board.install(tiny, "--port", port).ok()
    count = board.root / "count"
    for tool in ("cp", "ln", "mv", "rm", "chmod"):
        cutting = f'echo >>{count}; [ "$(wc -l <{count})" -ne "${{CUT:-0}}" ] || {{ kill -KILL "$INSTALL"; exit 1; }}'
        board.replace_tool(tool, f'{cutting}\nexec {shutil.which(tool)} "$@"')
    seen = set()
    for cut in itertools.count(1):
        count.write_text("")
        script = 'INSTALL=$$ exec "$0" "$@"'
        run = board.run("/bin/sh", "-c", script, newer / "install", "--root", board.root, CUT=cut)
        board.run(board.root / "tools/systemctl", "restart", "weightsmith").ok()
        with client_at(port) as client:
            assert client.models.list().data[0].id == "tiny"
        seen.add(board.version("current"))
        if run.status == 0:
            break
    assert cut > 8 and seen == {version_of(tiny), version_of(newer)} and board.version("previous") == version_of(tiny)


def test_the_gate_measures_n_grams_and_the_kv_cache(pc, smollm2):
    record = pc.record(ENGINE)
    assert check_named(record, "drafting")["status"] == "passed"
    assert record["drafting"]["kind"] == "ngram" and record["drafting"]["tokens_per_second_without"] > 0
    assert 0 < record["quality"]["kv_cache_kl"] < 0.01
    assert "--cache-type-v q8_0 --spec-type ngram-simple" in (smollm2 / "settings.sh").read_text()


def test_a_draft_model_is_recorded_as_a_source_of_its_own(drafted):
    figures = drafted.record(TINY_ENGINE, name="tiny")["drafting"]
    assert figures["kind"] == "model" and drafted.record(TINY_ENGINE, name="tiny")["speed"]["draft_acceptance"] > 0.5
    asked = drafted.record(TINY_ENGINE, "provenance.json", "tiny")["predicate"]["buildDefinition"]["externalParameters"]
    assert asked["sources"].keys() >= {"source", "draft"} and "draft" not in asked["options"]["engine"]


@pytest.mark.release
def test_a_bundle_with_a_draft_model_is_reproduced(drafted, tiny):
    run = drafted.weightsmith("reproduce", tiny, "--source", drafted.folder.parent / "tiny-source").ok()
    assert "verdict: identical" in run.output


def test_a_draft_with_other_tokens_is_refused(pc, llama, tmp_path):
    own, other = pc.elsewhere("vocabulary"), miniatures.llama32().save(tmp_path / "other")
    tokenizer = json.loads((other / "tokenizer.json").read_text())
    ids = tokenizer["model"]["vocab"]
    ids["a"], ids["b"] = ids["b"], ids["a"]
    (other / "tokenizer.json").write_text(json.dumps(tokenizer))
    own.build(llama, TINY_ENGINE, options=on_cpu(draft=str(other))).refused("another vocabulary: its token")


def test_a_models_own_mtp_layers_draft_by_default_and_its_bundle_passes(pc, board, tmp_path):
    own, source = pc.elsewhere("mtp"), save_recent(tmp_path, "qwen3_5")["qwen3_5"]
    own.build(source, "engine-int8", options=on_cpu()).ok()
    record = own.record("engine-int8")
    assert record["drafting"]["kind"] == "mtp" and record["drafting"]["drafted_tokens"] > 0
    assert check_named(record, "drafting")["status"] == "passed" and "multi-token" not in " ".join(record["warnings"])
    assert "drafted tokens accepted" in board.run(bundled(own, "engine-int8", "bundle") / "check").ok().output
