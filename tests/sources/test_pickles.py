import pytest

from support import gate, meta, miniatures
from support.workspace import SHORT_EVAL, digests
from weightsmith.base.step import NOTES_FILE

pytestmark = pytest.mark.containers

STYLES = ("plain", "views", "legacy", "stored", "deflated")


@pytest.fixture(scope="module")
def pickles(tmp_path_factory):
    root, model = tmp_path_factory.mktemp("pickles"), miniatures.llama32()
    weights = model.weights | {"lm_head.weight": model.weights["model.embed_tokens.weight"]}
    folders = {style: model.save(root / style, shards=0) for style in (*STYLES, "code", "cut")}
    meta.save_pickles(
        [meta.pickle_request(weights, path / "pytorch_model.bin", style) for style, path in folders.items()]
    )
    cut = folders["cut"] / "pytorch_model.bin"
    cut.write_bytes(cut.read_bytes()[:-5000])
    return folders


@pytest.fixture(scope="module")
def jobs(pickles):
    """The step normalize on each, where PyTorch is."""
    laid = {
        style: gate.lay_out(path.with_suffix(".job"), "sources.normalize", source=path)
        for style, path in pickles.items()
    }
    gate.run_in("reference", list(laid.values()))
    return laid


def test_every_style_of_pickle_gives_the_checkpoint_of_the_safetensors(jobs, normalize, llama):
    expected = digests(normalize(llama).folder)
    for style in STYLES:
        assert digests(gate.output(jobs[style])) == expected, style
        notes = (jobs[style] / NOTES_FILE).read_text()
        assert ("read into memory whole" in notes) == (style not in ("plain", "views"))


def test_a_pickle_passes_the_gate(warm, pickles):
    warm.build(pickles["views"], "hf", options=SHORT_EVAL).ok()
    assert warm.record("hf")["passed"]


def test_a_pickle_with_code_or_without_its_end_is_refused(pickles, jobs):
    assert "pytorch_model.bin: loading it would run" in gate.verdict(jobs["code"])
    assert "pytorch_model.bin: cut off or damaged" in gate.verdict(jobs["cut"])
    assert not (pickles["code"] / "pytorch_model.bin.ran").exists()
