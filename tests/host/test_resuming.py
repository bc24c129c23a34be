"""What the step runner keeps of a step that was cut off. A stand-in takes the place of its container."""

import io
import stat
from types import SimpleNamespace

import pytest

from weightsmith.host.steps import runner
from weightsmith.host.steps.execution import Console, Outcome, Task
from weightsmith.host.steps.table import program_of
from weightsmith.host.store.digests import hash_file
from weightsmith.host.store.manifest import Manifest
from weightsmith.records.notes import StepNotes
from weightsmith.records.steps import ImageUsed, Origin


@pytest.fixture
def run(own_cache, tmp_path, monkeypatch):
    """Each run writes one file more than it finds. Gives the output's names, or the folder if it is cut off."""
    (text := tmp_path / "text.txt").write_text("A user's text.")
    given = Manifest({text.name: hash_file(text)}, {text.name: str(text)}, {"quantize_text": Origin([])})
    monkeypatch.setattr(runner, "ensure_image", lambda *_: SimpleNamespace(description=lambda: ImageUsed("a", "0")))

    def call(step, *, ends_with=None, force=False):
        folders = []

        def execute(task, image, files, output, console):
            folders.append(output)
            (output / str(len(list(output.iterdir())))).write_text("codes")
            if ends_with:
                raise ends_with
            return Outcome("none", 0, StepNotes(), {})

        monkeypatch.setattr(runner, "execute", execute)
        task, console = Task(program_of(step), "reference"), Console("m", io.StringIO(), 1)
        if ends_with:
            with pytest.raises(ends_with):
                runner.run_step(task, {"quantize_text": given}, console, force=force)
            return folders[0]
        names = sorted(runner.run_step(task, {"quantize_text": given}, console, force=force).manifest.files)
        assert not folders[0].exists()
        return names

    return call


@pytest.mark.parametrize("cause", [KeyboardInterrupt, MemoryError])
def test_rounding_finds_what_it_had_written_and_nobody_else_can_read_that(run, cause):
    folder = run("quantize.round", ends_with=cause)
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert run("quantize.round") == ["0", "1"]


def test_a_forced_run_starts_afresh(run):
    run("quantize.round", ends_with=KeyboardInterrupt)
    assert run("quantize.round", force=True) == ["0"]


def test_any_other_step_leaves_nothing(run):
    assert not run("quantize.sensitivity", ends_with=KeyboardInterrupt).exists()
    assert run("quantize.sensitivity") == ["0"]
