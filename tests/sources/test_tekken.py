import json

import pytest

from support import gate, miniatures, oracles, tokenizers
from weightsmith.model.gguf.file import read_gguf


def with_tekken(size=None):
    """Mistral's real file, cut to the first tokens."""
    stated = json.loads((oracles.packages(oracles.MISTRAL) / "mistral_common/data/tekken_240911.json").read_text())
    stated["config"]["default_vocab_size"], stated["vocab"] = size or 9000, stated["vocab"][:9000]
    model = miniatures.llama2("mistral", vocab_size=9000)
    model.files = {"tekken.json": stated}
    return model


@pytest.mark.containers
def test_a_mistral_with_only_tekken_has_the_ids_of_mistral_common(normalize, refused, tmp_path):
    source, strings = with_tekken().save(tmp_path / "source"), tokenizers.seeded_strings(2000)
    theirs = oracles.ask("mistrals_tokenizer", oracles.MISTRAL, path=source / "tekken.json", strings=strings)
    checkpoint = normalize(source)
    assert list(map(checkpoint.encode, strings)) == theirs["ids"]
    assert {token["content"]: token["id"] for token in checkpoint.json("tokenizer.json")["added_tokens"]} == theirs[
        "special"
    ]
    assert read_gguf(checkpoint.gguf("f16")).metadata["tokenizer.ggml.pre"] == "tekken"
    inputs = {"source": source, "checkpoint": checkpoint.folder}
    (job,) = gate.run_in("reference", [gate.lay_out(tmp_path / "judge", "evaluate.source.judge", **inputs)])
    assert "Equal to those of tiktoken" in json.dumps(gate.verdict(job))
    refused(with_tekken(20000), "tekken.json: it has 10000 different tokens, and states 20000")
