import pytest

from weightsmith.base.errors import UserError
from weightsmith.evaluate.options import EvalOptions
from weightsmith.host.config.checking import checked_config, own_part, refuse_duplicate_keys


def config(**changes):
    return {"models": {"m": {"source": "a/b", "targets": ["hf"]} | changes}}


def test_the_users_models_replace_the_default_ones():
    assert list(checked_config({}).models) == list(checked_config({"isolation": "required"}).models)
    assert list(checked_config(config()).models) == ["m"]


def test_a_shared_config_keeps_the_users_keys_and_loses_no_misspelling_of_ours():
    theirs = {"model": "large", "models_dir": "x", "targets": ["a"], "isolation_level": 2, 7: None}
    assert own_part(config() | theirs) == config()
    slips = [{"model": "a/b"}, {"Models": {}}, config() | {"modles": config()["models"]}, config() | {"hand_off": "h"}]
    assert list(map(own_part, slips)) == slips


def test_values_that_snakemake_hands_over_as_strings_are_read():
    given = {"eval": {"enabled": "false", "tokens": "128", "max_kl": "1e-3"}, "gguf": None}
    options = checked_config(config(options=given)).models["m"].options
    assert options.eval == EvalOptions(enabled=False, tokens=128, max_kl=0.001)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"modles": {}}, "top level: unknown key `modles`. Did you mean `models`?"),
        ({"models": {}}, "at least one model"),
        ({"models": {"a/b": {"source": "x", "targets": ["hf"]}}}, "`a/b` is not valid"),
        ({"models": {"m": {"targets": ["hf"]}}}, "models.m: 'source' is missing"),
        (config() | {"isolation": "require"}, "Did you mean `required`?"),
        (config(target=["hf"]), "models.m: unknown key `target`. Did you mean `targets`?"),
        (config(targets="hf"), "Write a list"),
        (config(targets=["gguf-Q4KM"]), "Did you mean `gguf-q4_k_m`?"),
        (config(targets=["gguf-iq1_s"]), "needs an importance matrix"),
        (config(options={"eval": {"max_kl": float("nan")}}), "'nan' is not of type 'number'"),
        (config(options={"eval": {"min_top1": 95}}), "models.m.options.eval.min_top1"),
    ],
)
def test_a_fault_is_named_with_its_place(given, message):
    with pytest.raises(UserError) as refusal:
        checked_config(given)
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "models:\n  m:\n    options:\n      eval: {max_kl: 0.001}\n      eval: {tokens: 128}\n",
            "line 5: the key `eval`",
        ),
        ('{\n\t"models": {\n\t\t"m": {},\n\t\t"m": {}\n\t}\n}', "line 4: the key `m` is given again, after line 3"),
    ],
)
def test_a_key_that_is_given_twice_stops_the_run(workspace, text, message):
    (workspace.folder / "twice.yaml").write_text(text)
    workspace.snakemake({}, "-n", "--configfile", "twice.yaml").refused("twice.yaml", message)


def test_anchors_and_merges_are_no_duplicates():
    text = "a: &shared {tokens: 64, again: *shared}\nb: {<<: *shared, tokens: 128}"
    assert refuse_duplicate_keys(text, "config") is None
