"""Our calibrated k-quants and IQ types in builds of llama.cpp that are not ours."""

import pytest

from conda_forge import llama_bench, running_ollama
from support import miniatures
from support.workspace import NO_EVAL
from weightsmith.base.errors import UserError

pytestmark = [pytest.mark.containers, pytest.mark.release]

KINDS = ("q3_k_m", "iq3_xxs")
FEW_TOKENS = ("-p", "0", "-n", "4", "-r", "1", "-t", "1")


def test_conda_forges_llama_cpp_and_ollama_run_them_as_the_stock_types(warm, tmp_path):
    options = NO_EVAL | {"quantize": {"method": "gptq", "tokens": 1280}}
    source = miniatures.qwen(2).save(tmp_path / "source")
    warm.build(source, *(f"gguf-{kind}" for kind in KINDS), options=options).ok()
    medium, smallest = llama_bench([warm.gguf(kind) for kind in KINDS], *FEW_TOKENS)
    assert "Q3_K - Medium" in medium["model_type"] and "IQ3_XXS" in smallest["model_type"]
    (cut := tmp_path / "cut.gguf").write_bytes(warm.gguf(KINDS[0]).read_bytes()[:-1024])
    with pytest.raises(UserError, match="failed to load model"):
        llama_bench([cut], *FEW_TOKENS)
    greedy = {"temperature": 0, "num_predict": 4, "num_thread": 1, "num_ctx": 256}
    with running_ollama(tmp_path) as ollama:
        for kind in KINDS:
            ollama.create(kind, warm.result(f"gguf-{kind}"))
            assert ollama.ask("generate", model=kind, prompt="Hello", options=greedy)["eval_count"] == 4
