import pytest

from support import meta, miniatures
from support.workspace import SHORT_EVAL, digests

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


def test_every_style_of_pickle_gives_the_checkpoint_of_the_safetensors(workspace, pickles, normalize, llama):
    workspace.build_all({style: pickles[style] for style in STYLES}, "hf").ok()
    expected = digests(normalize(llama).folder)
    for style in STYLES:
        assert digests(workspace.result("hf", style)).items() >= expected.items(), style
        assert ("read into memory whole" in workspace.notes("hf", style)) == (style not in ("plain", "views"))


def test_a_pickle_passes_the_gate(warm, pickles):
    warm.build(pickles["views"], "hf", options=SHORT_EVAL).ok()
    assert warm.record("hf")["passed"]


def test_a_pickle_with_code_or_without_its_end_is_refused(workspace, pickles):
    run = workspace.build_all({style: pickles[style] for style in ("code", "cut")}, "hf")
    run.refused("pytorch_model.bin: loading it would run", "pytorch_model.bin: cut off or damaged")
    assert not (pickles["code"] / "pytorch_model.bin.ran").exists()
