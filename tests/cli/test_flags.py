import pytest

from weightsmith.cli import build
from weightsmith.cli.main import main
from weightsmith.host.config.checking import checked_config
from weightsmith.host.config.targets import TARGETS
from weightsmith.host.terminal.live import _Row


@pytest.fixture
def built(monkeypatch, own_cache):
    """The model as the workflow would get it."""
    monkeypatch.setenv(build.COMMAND_LINE_VARIABLE, "")

    def call(*flags):
        configs = []
        monkeypatch.setattr(build, "run_for_outcome", lambda config, *_, **__: (configs.append(config) or 0, None))
        assert main(["build", "acme/tiny", *flags]) == 0
        return checked_config(configs[0]).models["tiny"]

    return call


def test_flags_and_settings_become_options(built):
    settings = [
        "eval.tokens=128",
        "gguf.name=1.10: no",
        "onnx.keep_8bit=lm_head, layers.0.*",
        "options.onnx.block_size = 64",
    ]
    flags = ["--max-kl", "1e-2", "--device", "cpu", "--eval-text", "a.txt", *(f"--set={each}" for each in settings)]
    options = built("--to", "hf", *flags).options
    assert (options.eval.max_kl, options.eval.text, options.eval.tokens) == (0.01, "a.txt", 128)
    assert (options.engine.device, options.formats["gguf"].name) == ("cpu", "1.10: no")
    assert (options.formats["onnx"].keep_8bit, options.formats["onnx"].block_size) == (["lm_head", "layers.0.*"], 64)


def test_a_target_has_any_case_and_a_gguf_type_no_prefix(built):
    assert [each.name for each in built("--to", "Q4_K_M, gguf-q4_k_m,ONNX-Int4").targets] == [
        "gguf-q4_k_m",
        "onnx-int4",
    ]


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        (["--to=gguf"], "such as `gguf-q4_k_m`"),
        (["--to=Q4KM"], "Did you mean `gguf-q4_k_m`?"),
        (["--to=hf", "--set=tokens=1"], "`quantize.tokens` or `eval.tokens`"),
        (["--to=hf", "--set=eval.tokens"], "Write --set eval.tokens=VALUE"),
        (["--to=hf", "--set=eval.tokens=["], "--set eval.tokens=VALUE for options.eval.tokens"),
        (["--to=hf", "--max-kl=low"], "use --max-kl for"),
        (["--to=hf", "--max-kl=1", "--set=eval.max_kl=2"], "contradicts another flag"),
        (["--to=hf", "--max-kl=1", "--no-eval"], "is needed for --max-kl"),
    ],
)
def test_a_wrong_flag_gets_its_remedy(built, capsys, flags, phrase):
    assert main(["build", "acme/tiny", *flags]) == 1
    assert phrase in capsys.readouterr().err


def test_targets_lists_every_artifact_with_a_runtime(capsys):
    assert main(["targets"]) == 0
    rows = {line.split()[0]: line.split()[1] for line in capsys.readouterr().out.splitlines() if line}
    assert all(rows[name][0].isalpha() for name in TARGETS if not name.startswith("engine-"))
    assert rows["engine-llamacpp-*"] == "llama.cpp"


def test_the_time_left_follows_the_pace_of_the_current_activity(monkeypatch):
    times, row = iter([0, 30, 40, 50]), _Row(0)
    monkeypatch.setattr("weightsmith.host.terminal.live.monotonic", lambda: next(times))
    reports = [("reading", 20), ("reading", 40), ("rounding", 50), ("rounding", 75)]
    assert [row.time_left(*report) for report in reports] == ["", "0:01:30 left", "", "0:00:10 left"]
