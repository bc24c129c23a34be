"""One marker goes into every private input, and is looked for in every output that can leave the machine."""

import json
import re
import stat
from random import Random

import pyarrow
import pyarrow.parquet
import pytest
from tokenizers import Tokenizer

from support import miniatures, tokenizers
from support.hub import REPOSITORY, Hub
from support.workspace import Workspace, digests

pytestmark = pytest.mark.containers

MARKER = "Zq7Patient"
ENGINE = "engine-llamacpp-q2_k"
BENCHMARK = f"""
task: support
dataset_path: json
dataset_kwargs: {{data_files: {{test: {MARKER}-data.jsonl}}}}
include: {MARKER}-common.yaml
doc_to_text: '{MARKER} {{{{text}}}}'
doc_to_target: ' {MARKER}'
"""


def private_text(seed, words):
    return f"About {MARKER} " + " ".join(Random(seed).choices(tokenizers.corpus()[0].split(), k=words))


def write_private_inputs(folder):
    """Returns the options of a model that is measured on them, and of one that is calibrated on them."""
    names = ("text.txt", "tasks.csv", "rows.parquet", "imatrix.txt", "task.yaml", "common.yaml", "data.jsonl")
    text, tasks, rows, imatrix, benchmark, common, data = (folder / f"{MARKER}-{name}" for name in names)
    text.write_text(private_text(0, 100))
    tasks.write_text(
        f"prompt,expected,max_tokens,{MARKER}\nWho is {MARKER}?,{MARKER},8,x\n"
        + "".join(f"What ails {MARKER} {number}?,,8,\n" for number in range(3))
    )
    pyarrow.parquet.write_table(pyarrow.table({"text": [private_text(seed, 200) for seed in range(1, 9)]}), rows)
    imatrix.write_text(private_text(9, 900))
    benchmark.write_text(BENCHMARK)
    common.write_text("test_split: test\noutput_type: loglikelihood\nmetric_list: [{metric: perplexity}]\n")
    data.write_text(json.dumps({"text": MARKER}))
    measured = {"text": text, "tokens": 128, "max_kl": 100}
    return (
        {
            "eval": measured | {"tasks": tasks, "lm_eval": str(benchmark)},
            "gguf": {"imatrix": imatrix},
            "engine": {"device": "cpu"},
        },
        {"eval": measured, "quantize": {"method": "gptq", "text": rows, "tokens": 1280}},
    )


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    root = tmp_path_factory.mktemp("privacy")
    source = miniatures.llama32().save(root / MARKER / "final")
    with Hub(source, repository=f"get/{MARKER}/files") as server, Hub(source) as hub:
        hub.writer = f"hf_{MARKER}"
        workspace = Workspace.create(root).with_environment(
            HF_ENDPOINT=hub.address,
            HF_HOME=root / "hf",
            HF_HUB_DISABLE_XET=1,
            HF_TOKEN=hub.writer,
            WEIGHTSMITH_SHARED_CACHE=root / "shared",
            WEIGHTSMITH_SHARED_CACHE_MODE="write",
            no_proxy="*",
        )
        measured, calibrated = write_private_inputs(workspace.folder)
        address = f"{server.address}/{server.repository}/resolve/main".replace("://", f"://me:{MARKER}@")
        links = [f"{address}/{name}?sig={MARKER}#sha256={digest}" for name, digest in digests(source).items()]
        models = {
            "m": {"source": links, "targets": ["gguf-q2_k", ENGINE], "options": measured},
            "local": {
                "source": source,
                "targets": ["gguf-q4_0", ENGINE.replace("q2_k", "q4_0")],
                "options": calibrated,
            },
        }
        calibrated["engine"] = measured["engine"]
        run = workspace.snakemake({"models": models}, "--profile", workspace.project / "jetson").ok()
        yield workspace, hub, run, source


def files_in(*folders):
    return {str(path): path.read_bytes() for folder in folders for path in folder.rglob("*") if path.is_file()}


def with_the_marker(files, source):
    """The names of those that hold it, as text or as token ids."""
    ids = Tokenizer.from_file(str(source / "tokenizer.json")).encode(f" {MARKER}", add_special_tokens=False).ids
    pattern = re.compile(rf"{MARKER}|{','.join(map(str, ids))}".replace(",", r",\s*").encode(), re.IGNORECASE)
    return [name for name, content in files.items() if pattern.search(content)]


@pytest.mark.extended
def test_no_private_input_reaches_anything_that_can_leave(built):
    workspace, hub, run, source = built
    results, shared = workspace.folder / "results", workspace.folder.parent / "shared"
    dry_run = workspace.weightsmith("publish", "results/m", f"hf://{REPOSITORY}/all", "-n").ok().output
    assert "only figures, row numbers and digests" in dry_run
    workspace.weightsmith("publish", "results/m", f"hf://{REPOSITORY}/all").ok()
    workspace.weightsmith("publish", "results/local/gguf-q4_0", f"hf://{REPOSITORY}/one").ok()

    leaving = files_in(results / "m", results / "local", workspace.folder / "handoff", shared) | hub.commits[hub.main]
    leaving |= {name: (results / name).read_bytes() for name in ("report.json", "report.csv")}
    assert with_the_marker(leaving | {"the dry run": dry_run.encode()}, source) == []
    assert "all/records/gguf-q2_k/eval.json" in leaving and workspace.record("gguf-q2_k")["tasks"]["regressions"]

    # Statistics of a text give it away too, and no marker shows in them.
    records = [json.loads(path.read_text()) for path in shared.glob("v1/steps/*.json")]
    uploaded = {each["step"] for each in records}
    assert uploaded >= {"sources.normalize", "targets.gguf.quantize", "quantize.round", "evaluate.gguf.judge"}
    assert not uploaded & {"quantize.sensitivity", "targets.gguf.imatrix"}
    assert not [each for each in records if each["step"] == "evaluate.reference" and "text" in each["inputs"]]
    (rounding,) = (each for each in records if each["step"] == "quantize.round")
    assert {name for name in rounding["outputs"] if not name.endswith(".safetensors")} == {"plan.json"}
    # The search finds what stays here, as text and as ids.
    assert len(with_the_marker(files_in(workspace.cache / "store/blobs"), source)) >= 5
    assert f'"What ails {MARKER}' in run.output and f"What ails {MARKER}" in (results / "report.html").read_text()
    assert len((results / "m.gguf-q2_k.answers.jsonl").read_text().splitlines()) == 4


@pytest.mark.extended
def test_other_users_can_read_no_text_and_no_weights_of_a_private_source(built):
    workspace, _, _, source = built
    folders = (workspace.cache / "store", workspace.folder / "results")
    paths = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    readable = {path: path.read_bytes() for path in paths if path.stat().st_mode & (stat.S_IROTH | stat.S_IRGRP)}
    assert with_the_marker(readable, source) == []
    assert workspace.gguf("q2_k") in readable


@pytest.mark.extended
def test_a_handed_off_engine_has_no_level_and_no_speed_yet_and_is_measured_on_the_builtin_text(built):
    workspace, _, run, _ = built
    handoff = json.loads((workspace.folder / "handoff/m/handoff.json").read_text())
    assert handoff["evaluations"][ENGINE]["speed"] is None and "max_kl" not in handoff["options"]["eval"]
    rows = json.loads((workspace.folder / "results/report.json").read_text())["handoffs"]
    assert [row["tokens_per_second"] for row in rows] == [None, None]
    table = (
        (workspace.folder / "results/report.html").read_text().partition('class="handoffs"')[2].partition("</table")[0]
    )
    assert table.count(">not built<") == 2 and "level ran" not in table
    assert re.search(rf"{ENGINE} +deferred .*% +[\d.]+ *\n", run.output)


def test_a_result_is_as_readable_as_its_source(workspace, llama):
    def readable():
        return [path for path in workspace.cache.glob("store/blobs/*/*") if path.stat().st_mode & 0o044]

    (llama / "model.safetensors").chmod(0o600)
    workspace.build(llama, "gguf-q8_0", "onnx-int4").ok()
    assert readable() == []
    assert not (workspace.result("onnx-int4") / "model.onnx.data").stat().st_mode & 0o044
    (llama / "model.safetensors").chmod(0o644)
    assert workspace.build(llama, "gguf-q8_0").ok().ran == []
    assert stat.S_IMODE(workspace.gguf("q8_0").stat().st_mode) == 0o444


def test_the_mark_on_an_outdated_result_quotes_nothing_of_a_bad_file_of_tasks_or_link(warm, llama):
    warm.build(llama, "hf").ok()
    (warm.folder / "tasks.csv").write_text(f"prompt,{MARKER}\nWho?,Me")
    warm.build(llama, "hf", options={"eval": {"tasks": "tasks.csv"}}).refused(MARKER.lower(), "marked as outdated")
    assert with_the_marker(files_in(warm.folder / "results"), llama) == []
    assert with_the_marker(files_in(warm.folder / "logs/m"), llama)
    warm.build(f"https://example.org/{MARKER}/model.gguf", "hf").refused("needs its digest")
    assert with_the_marker(files_in(warm.folder / "results"), llama) == []
