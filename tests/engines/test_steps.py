"""The engines' steps in the test's own process, with stand-ins for the vendors' parts."""

import importlib.util
import json
import sys
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from support import miniatures
from weightsmith.base.errors import UserError
from weightsmith.base.step import Job
from weightsmith.engines import mlc
from weightsmith.evaluate.reference.expected import Window
from weightsmith.evaluate.runtimes.engines import memory, observe
from weightsmith.evaluate.runtimes.engines.records import Expectation

MLC_MODELS = Path(__file__).parents[1] / "stand_ins/mlc_llm/model.py"


@pytest.fixture
def compile_in_mlc(tmp_path, normalize, monkeypatch):
    """Gives the config that a stand-in for MLC's compiler was handed."""
    spec = importlib.util.spec_from_file_location("mlc_llm.model", MLC_MODELS)
    spec.loader.exec_module(models := importlib.util.module_from_spec(spec))
    monkeypatch.setitem(sys.modules, "mlc_llm", SimpleNamespace(__version__="0.20"))
    monkeypatch.setitem(sys.modules, "mlc_llm.model", models)
    monkeypatch.setattr(mlc, "run_tool", lambda title, command: command[-1].write_text("library"))

    def call(model):
        artifact, job = normalize(model).convert("mlc-q0f16"), tmp_path / "job"
        for name in ("in", "out"):
            (job / name).mkdir(parents=True)
        artifact.rename(job / "in/artifact")
        with chdir(job):
            mlc.run(Job({"limits": {"batch": 1, "context": 256, "prompt": 128}}, threads=1))
        return json.loads((job / "out" / mlc.CHAT_CONFIG).read_text())

    return call


def test_a_mistral_has_an_attention_sink_that_mlc_takes(compile_in_mlc):
    assert compile_in_mlc(miniatures.llama2("mistral", sliding_window=None))["attention_sink_size"] == 0


@pytest.mark.parametrize(("key", "value"), [("tie_word_embeddings", True), ("partial_rotary_factor", 0.75)])
def test_no_key_is_left_to_an_mlc_that_ignores_it(compile_in_mlc, key, value):
    with pytest.raises(UserError, match=f"MLC LLM 0.20 ignores {key} for phi3"):
        compile_in_mlc(miniatures.phi3(**{key: value}))


def test_a_jetsons_peak_memory_leaves_out_the_gates_logits(tmp_path, monkeypatch):
    free, notes, row = {"MemAvailable": 10**9}, [], np.zeros(1000, np.float32)

    def take(size):
        free["MemAvailable"] -= size

    def trial(ids, expectation):
        take(300 + row.nbytes)
        return observe.Trial({observe.PREFILL: {0: row}}, [0.1])

    def load(description):
        take(5000)
        return SimpleNamespace(title="stand-in", trial=trial, activations=str, answer=None)

    monkeypatch.setattr(memory, "read_meminfo", lambda root: free)
    monkeypatch.setattr(observe, "_quality", lambda *arguments: take(10**6))
    monkeypatch.setattr(observe, "read_expected", lambda folder: SimpleNamespace(windows=[Window(0, [1])]))
    monkeypatch.setattr(observe, "leave_notes", notes.append)
    for name in ("in/engine", "in/expectation", "out"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "in/engine/engine.json").write_text(
        json.dumps({"limits": {"prompt": 8}, "precision": "fp16", "device": {"sm": 87}})
    )
    Expectation([1], row[None], []).save(tmp_path / "in/expectation")
    with chdir(tmp_path):
        observe.observe(Job({"device": {"sm": 87, "jetpack": "6.2", "name": "Orin"}}, threads=1), load)
    assert notes[0].speed["peak_memory_bytes"] == 5300
