"""Each family's GGUF in llama.cpp against transformers."""

import numpy as np
import pytest

from support import gate, miniatures, oracles, tokenizers
from support.families import VARIANTS
from support.steps import Normalized, mean_kl, native_params

pytestmark = pytest.mark.containers

LLAMA_CPP_LIMITS = {
    "mistral": ["puts a space before every stretch"],
    "nemo": ["by a simpler pattern"],
    "phi3": [],
    "phi4": ["by a simpler pattern"],
    "qwen2": ["does not normalise to NFC"],
    "qwen3": ["does not normalise to NFC"],
}


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory):
    """On the checkpoint and on its GGUF. Stage by stage, so that PyTorch is imported only twice."""
    root = tmp_path_factory.mktemp("families")
    sources = {name: make().save(root / name / "source") for name, make in VARIANTS.items()}
    checkpoints = {name: Normalized(source, root / name) for name, source in sources.items()}
    references, files = gate.references(checkpoints.values(), activations="float32"), []
    for (name, checkpoint), reference in zip(checkpoints.items(), references, strict=True):
        params = native_params("gguf-bf16")
        conversion = gate.lay_out(root / name / "convert", "targets.gguf.convert", params, checkpoint=checkpoint.folder)
        files.append((gate.output(gate.run_here(conversion)), checkpoint.folder, reference))
    judgements = {
        name: [
            gate.lay_out(root / name / "source.judge", "evaluate.source.judge", source=sources[name], **inputs),
            gate.lay_out(root / name / "judge", "evaluate.gguf.judge", **inputs),
        ]
        for name, inputs in zip(sources, gate.gguf_jobs(files), strict=True)
    }
    gate.run_judges([job for pair in judgements.values() for job in pair])
    measured = gate.with_figures([pair[1] for pair in judgements.values()], ["gguf"] * len(judgements))
    return {name: [gate.verdict(pair[0]), own] for (name, pair), own in zip(judgements.items(), measured, strict=True)}


@pytest.mark.parametrize("name", VARIANTS)
def test_the_gguf_is_the_model(name, verdicts):
    """With llama.cpp#19152: Phi-3 has SentencePiece's tokenizer.json and no tokenizer.model."""
    assert all(isinstance(verdict, dict) for verdict in verdicts[name]), verdicts[name]
    assert verdicts[name][1]["quality"]["mean_kl"] < 1e-6
    checks, limits = [check for verdict in verdicts[name] for check in verdict["checks"]], LLAMA_CPP_LIMITS[name]
    warnings = [check["detail"] for check in checks if check["status"] == "warning"]
    assert len(warnings) == len(limits), warnings
    assert all(limit in warning for limit, warning in zip(limits, warnings, strict=True))


@pytest.mark.parametrize(("words", "context"), [(60, 256), (200, 1024)])
def test_phi3_on_both_sides_of_its_original_context(words, context, normalize, tmp_path):
    """By llama.cpp's own bindings and plain transformers on the source, with no part of the gate."""
    source = miniatures.phi3().save(tmp_path / "phi3")
    text, results = " ".join(tokenizers.corpus()[0].split()[:words]), tmp_path / "results.npy"
    request = {"file": normalize(source).gguf("f32"), "text": text, "context": context, "output": results}
    ids = oracles.ask("llama_cpp_logits", image="llamacpp", **request)
    assert (len(ids) > 256) == (context > 256)
    oracles.ask("load_folders", folders=[source], ids=ids, output=tmp_path)
    assert mean_kl(np.load(tmp_path / "logits-0.npy"), np.load(results)) < 1e-8


def test_transformers_4_reads_each_checkpoint_as_transformers_5_does(normalize, tmp_path):
    folders = [normalize(make()).folder for make in VARIANTS.values()]
    for version, packages in (("4", oracles.TRANSFORMERS_4), ("5", None)):
        (tmp_path / version).mkdir()
        found = oracles.ask("load_folders", packages, folders=folders, ids=list(range(300)), output=tmp_path / version)
        assert [each["unloaded"] for each in found] == [[]] * len(folders)
    for number, name in enumerate(VARIANTS):
        assert mean_kl(*(np.load(tmp_path / f"{version}/logits-{number}.npy") for version in "45")) < 1e-9, name
