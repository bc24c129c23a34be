"""Several sizes for gguf-auto in one run: how they are written, and what is planned for them."""

import pytest

from weightsmith.base.errors import UserError
from weightsmith.host.config.checking import checked_config
from weightsmith.host.config.flags import parse_setting
from weightsmith.host.config.targets import find_target
from weightsmith.release.publish.repository.gathering import gguf_results


def targets_for(fit, targets="gguf-auto", **more):
    options = {"quantize": ({} if fit is None else {"fit": fit}) | more}
    config = {"models": {"m": {"source": "org/name", "targets": targets.split(), "options": options}}}
    return [target.name for target in checked_config(config).models["m"].targets]


@pytest.mark.parametrize(
    ("fit", "sizes"),
    [
        ("71MB,78MB", ["-71mb", "-78mb"]),
        (" 78 MB , 1.5GB,2GiB, ", ["-78mb", "-1.5gb", "-2gib"]),
        (["71MB", 78000000], ["-71mb", "-78000000"]),
        ("900000,1000000", ["-900000", "-1000000"]),
        (parse_setting("quantize.fit=[71MB, '78MB']")[1], ["-71mb", "-78mb"]),
        ("71MB,71000kB,78MB,71mb", ["-71mb", "-78mb"]),
        ("H100,orin-nano-8gb-jp6.2.1,orin-nano-8gb-jp6.2,1GB", ["-h100", "-orin-nano-8gb-jp6.2", "-1gb"]),
        ("71MB", [""]),
        (["71MB"], [""]),
        ("71MB,71mb", [""]),
    ],
)
def test_each_size_gets_a_target_whose_name_says_it(fit, sizes):
    names = targets_for(fit, "gguf-auto gguf-q8_0 engine-llamacpp-auto")
    assert names == [*(f"gguf-auto{n}" for n in sizes), "gguf-q8_0", *(f"engine-llamacpp-auto{n}" for n in sizes)]
    assert [find_target(name).name for name in names] == names


@pytest.mark.parametrize("fit", ["1,5GB", "1,500MB", "71,000,000", "71,78MB", "1.500,5MB", "1GB,2,5GB", [1, "5GB"]])
def test_a_comma_within_a_number_is_refused(fit):
    with pytest.raises(UserError, match=r"a comma separates two.*like 1\.5GB or 1500MB"):
        targets_for(fit)


@pytest.mark.parametrize(
    ("fit", "targets", "more", "phrase"),
    [
        ("71MB 78MB", "gguf-auto", {}, "Put commas between several"),
        ("71MB,7８MB", "gguf-auto", {}, "is not a size"),
        ("71MB,orin", "gguf-auto", {}, "not a known device"),
        (",", "gguf-auto", {}, "names no size"),
        ([], "gguf-auto", {}, "names no size"),
        ("71MB,78MB", "gguf-auto", {"mix": ["output.weight=Q4_K"]}, "a mix is for one size"),
        ("78MB", "gguf-auto-71mb", {}, "only gguf-auto is made to fit"),
        (None, "gguf-auto-small", {}, "Only a size or a device can follow"),
        (None, "gguf-q4_0-71mb", {}, "unknown target"),
    ],
)
def test_a_wrong_list_is_refused_with_the_config(fit, targets, more, phrase):
    with pytest.raises(UserError, match=phrase):
        targets_for(fit, targets, **more)


def test_a_result_can_be_asked_for_by_its_own_name():
    assert targets_for(None, "gguf-auto-71MB") == targets_for("71mb", "gguf-auto-71mb") == ["gguf-auto-71mb"]
    assert targets_for("71MB,78MB", "gguf-auto-78mb gguf-auto") == ["gguf-auto-78mb", "gguf-auto-71mb"]


def test_a_repository_gathers_every_size(tmp_path, monkeypatch):
    monkeypatch.setattr("weightsmith.release.publish.repository.gathering.mixed_sources_in", lambda *_: None)
    for name in ("gguf-auto-78mb", "gguf-auto-71mb", "gguf-q8_0", "gguf-auto-71mb.old", "engine-llamacpp-auto-71mb"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "provenance.json").touch()
    assert [path.name for path in gguf_results(tmp_path)] == ["gguf-q8_0", "gguf-auto-71mb", "gguf-auto-78mb"]
