"""The report of a real run, in Chromium with no network."""

import csv
import json
import shutil
from contextlib import chdir

import msgspec
import pytest
from playwright.sync_api import sync_playwright

from support import miniatures
from support.workspace import SHORT_EVAL, Workspace
from weightsmith.records.evaluation import Evaluation
from weightsmith.records.orders import ReleaseOrder
from weightsmith.records.steps import Origin
from weightsmith.release.pages.card import model_card
from weightsmith.release.pages.report import write_report

pytestmark = pytest.mark.containers

TARGETS = ("gguf-q8_0", "mlc-q4f16_1")
# With a setting that no other test has, so that this conversion is not in the store.
OPTIONS = SHORT_EVAL | {"mlc": {"prefill_chunk": 777}}
MARKUP = '=HYPERLINK("x") <img src=x onerror="document.title=1"><script>document.title=1</script> [a](b)\n# c {{ 7*7 }}'
OFFLINE = ("--host-resolver-rules=MAP * ~NOTFOUND", "--disable-background-networking", "--disable-quic")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    model = miniatures.llama32()
    model.weights = {f"_orig_mod.{name}": values for name, values in model.weights.items()}
    workspace, source = Workspace.create(folder).with_common_store(), model.save(folder / "llama")
    workspace.elsewhere("before").build(source, "hf").ok()
    workspace.build(source, *TARGETS, options=OPTIONS).ok()
    return workspace, source


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium"):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)


def opened(browser, folder, width=1200):
    page, asked = browser.new_context(offline=True, viewport={"width": width, "height": 900}).new_page(), []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(address := (folder / "results/report.html").as_uri())
    assert asked == [address]
    return page


def rows(page, table):
    return [row.locator("td").all_inner_texts() for row in page.locator(f"table.{table} tr:has(td)").all()]


def test_the_page_shows_what_was_measured(built, browser):
    workspace = built[0]
    page, gates = opened(browser, workspace.folder), {target: workspace.record(target) for target in TARGETS}
    for (target, gate), row in zip(gates.items(), rows(page, "artifacts"), strict=True):
        cells = dict(zip(page.locator("table.artifacts th").all_text_contents(), row, strict=True))
        assert [cells["file"], cells["state"], cells["loss"]] == [target, gate["level"], gate["loss"]]
        assert cells["mean KL"] == f"{gate['quality']['mean_kl']:.2g}"
        assert gate["answers"][0]["artifact"] in page.locator("table.answers").first.text_content()
        assert list(gate["layer_errors"]) == ["embedding", "0", "1"]
    assert (
        0.003
        < gates["gguf-q8_0"]["layer_errors"]["0"]
        < 0.008
        < 0.07
        < gates["mlc-q4f16_1"]["layer_errors"]["0"]
        < 0.12
    )

    frame = page.locator("svg.trade-off").bounding_box()
    large, small = (page.locator("svg.trade-off g", has_text=target).bounding_box() for target in TARGETS)
    assert small["y"] < large["y"] and small["x"] < large["x"]
    assert frame["x"] < small["x"] and large["x"] + large["width"] < frame["x"] + frame["width"]
    assert (
        page.locator("svg.trade-off g.recommended").count() == page.locator("table.artifacts .recommended").count() == 1
    )
    assert not page.locator("table.steps").is_visible()
    page.get_by_text("How it was made").click()
    assert page.locator("svg.layers polyline").count() == 2
    assert "_orig_mod" in page.locator(".repairs").inner_text()
    steps = {(row[0], row[1]): row for row in rows(page, "steps")}
    reading, running, writing = (
        steps["Read and repair the source", "all"],
        steps["Run the source", "all"],
        steps["Write the file", TARGETS[1]],
    )
    assert (reading[4], writing[4]) == ("cached", "ran")
    assert 200 < float(running[3].removesuffix(" MB")) > 2 * float(writing[3].removesuffix(" MB"))
    assert opened(browser, workspace.folder, 390).evaluate("document.documentElement.scrollWidth") <= 390


def test_an_exact_artifact_answers_as_its_source_does(built):
    workspace = built[0].elsewhere("exact")
    workspace.build(built[1], "gguf-f32", "onnx-fp32", options=SHORT_EVAL).ok()
    for target in ("gguf-f32", "onnx-fp32"):
        answers = workspace.record(target)["answers"]
        assert len(answers) == 2
        assert all(answer["source"] and answer["artifact"][:12] == answer["source"][:12] for answer in answers)


def test_the_table_is_also_json_and_csv_and_in_snakemakes_report(built):
    workspace, source = built
    table = json.loads((workspace.folder / "results/report.json").read_text())["results"]
    assert [row["mean_kl"] for row in table] == [workspace.record(target)["quality"]["mean_kl"] for target in TARGETS]
    with (workspace.folder / "results/report.csv").open(newline="") as file:
        assert list(csv.DictReader(file)) == [{k: "" if v is None else str(v) for k, v in row.items()} for row in table]
    workspace.build(source, *TARGETS, options=OPTIONS, flags=["--report", "all.html"]).ok()
    assert "report.csv" in (workspace.folder / "all.html").read_text()


def test_a_models_text_stays_text(built, browser, tmp_path):
    gate = built[0].record("gguf-q8_0")
    gate["warnings"], gate["speed"]["hardware"] = [MARKUP], MARKUP
    gate["source"]["notes"] = [{"kind": "repair", "text": MARKUP}]
    gate["answers"] = [{"prompt": MARKUP, "source": MARKUP, "artifact": f"a {MARKUP}"}]
    (tmp_path / "results/m/gguf-q8_0").mkdir(parents=True)
    (tmp_path / "results/m/gguf-q8_0/eval.json").write_text(json.dumps(gate))
    with chdir(tmp_path):
        write_report()
    page = opened(browser, tmp_path)
    assert (page.title(), page.locator("img, script, svg.trade-off").count()) == ("Weightsmith report", 0)
    assert page.locator("body").text_content().count(MARKUP) == 6
    with (tmp_path / "results/report.csv").open(newline="") as file:
        assert next(csv.DictReader(file))["warnings"] == f"'{MARKUP}"

    from markdown_it import MarkdownIt

    order = ReleaseOrder("m", "gguf-q8_0", None, [], {}, {}, {}, "")
    origin = Origin([], [f"https://x/{MARKUP}"])
    card = model_card(order, ["m.gguf"], {"source": origin}, msgspec.convert(gate, Evaluation))
    page.set_content(MarkdownIt().render(card.split("---\n", 2)[2]))
    assert (page.locator("img, script, a").count(), page.locator("h1").count()) == (0, 1)
    *notes, spread, greedy, tools = page.locator("li").all_inner_texts()
    assert notes == [MARKUP.replace("\n", " "), "Its weights are 100% Q8_0."]
    assert spread.startswith("Its mean KL is ") and "greedy answers" in greedy and "ignores tools" in tools
    assert "ollama create m -f Modelfile" in card and "lms import --copy m.gguf" in card
