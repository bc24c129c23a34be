"""The head's type, where llama.cpp's rounding of its inputs would do harm."""

import pytest

from support import gate, miniatures, tokenizers
from support.packing import plan_for
from support.steps import Normalized
from weightsmith.targets.gguf.file_types import read_types

pytestmark = pytest.mark.containers

HEAD = "token_embd.weight"


def with_loud_input(loudness):
    """One input of the head is that much larger, and adds the same to every logit."""
    model = miniatures.llama32(num_hidden_layers=1)
    model.weights["model.norm.weight"][5] = loudness
    model.weights["model.embed_tokens.weight"][:, 5] = model.weights["model.embed_tokens.weight"].max()
    return model


@pytest.mark.parametrize(("loudness", "wanted"), [(1, "Q6_K"), (300, "Q5_1")])
def test_only_a_head_with_huge_inputs_gets_short_blocks(tmp_path, loudness, wanted):
    checkpoint = Normalized(with_loud_input(loudness).save(tmp_path / "source"), tmp_path)
    (text := tmp_path / "text").mkdir()
    (text / "text.txt").write_text("\n".join(tokenizers.corpus())[:2000])
    job = gate.lay_out(tmp_path / "noise", "targets.gguf.head_noise", checkpoint=checkpoint.folder, calibration=text)
    (noise,) = map(gate.output, gate.run_in("reference", [job]))
    lossless, stock = plan_for(checkpoint, "q4_k_m")
    inputs = {"artifact": lossless, "map": gate.gguf_map(checkpoint.folder), "head_noise": noise}
    job = gate.lay_out(tmp_path / "plan", "targets.gguf.plan", {"kind": "q4_k_m"}, **inputs)
    (plan,) = map(gate.output, gate.run_in("llamacpp", [job]))
    assert read_types(plan).tensors == read_types(stock).tensors | {HEAD: wanted}
