"""The reference that a hand-off carries."""

from types import SimpleNamespace

import numpy as np

from support.steps import mean_kl
from weightsmith.base.step import Job
from weightsmith.evaluate.reference import likeliest


def test_the_kl_from_the_likeliest_tokens_is_a_close_lower_bound(tmp_path, monkeypatch):
    generator = np.random.default_rng(0)
    source = generator.normal(0, 3, (16, 8 * likeliest.KEPT)).astype(np.float32)
    found, rows = source + generator.normal(0, 0.5, source.shape).astype(np.float32), list(range(16))
    # Each next token is the least likely one, which must stay for the perplexity.
    window = SimpleNamespace(number=0, ids=[0, *source.argmin(axis=1).tolist()], logits=lambda folder: source)
    monkeypatch.setattr(
        likeliest, "read_expected", lambda folder: SimpleNamespace(has_reference=True, windows=[window])
    )
    (tmp_path / "reference").mkdir()
    (tmp_path / "reference" / likeliest.RECORD).touch()
    likeliest.run(Job({}, 1, tmp_path, tmp_path))

    cut = likeliest.SourceLogits(window, tmp_path).at(rows, found)
    assert 0.9 < mean_kl(cut, found) / mean_kl(source, found) < 1
    logs = [(each - np.logaddexp.reduce(each, axis=1, keepdims=True))[rows, window.ids[1:]] for each in (source, cut)]
    assert np.allclose(*logs, atol=1e-3)
