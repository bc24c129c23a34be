import json

import pytest

from weightsmith.base.errors import UserError
from weightsmith.engines.builders import ENGINE_TARGETS
from weightsmith.host.plan.handoff import handed_models, read_handoffs

PART = {"files": {"config.json": "0" * 64}, "sources": {}, "steps": []}
RECORD = {
    "format_version": 1,
    "engines": {"engine-fp16": "trtllm"},
    "options": {"engine": {"context": 512, "batch": 2}},
    "licences": {},
    "images": {},
    "parts": {"checkpoint": PART},
}


def saved(folder, **changes):
    (folder / "m").mkdir()
    (folder / "m/handoff.json").write_text(json.dumps(RECORD | changes))
    return folder


def test_the_users_options_go_over_those_of_the_handoff(tmp_path):
    given = {"m": {"source": "org/name", "targets": ["hf"], "options": {"engine": {"context": 256}}}}
    (model,) = handed_models(read_handoffs(saved(tmp_path) / "m"), given).values()
    assert (model["targets"], model["options"]["engine"]) == (["engine-fp16"], {"context": 256, "batch": 2})
    with pytest.raises(UserError, match=r"models\.n is not in the hand-off"):
        handed_models(read_handoffs(tmp_path), {"n": {}})


@pytest.mark.parametrize(
    "changes",
    [
        {"format_version": 2},
        {"engines": {}},
        {"parts": {"../checkpoint": PART}},
        {"parts": {"checkpoint": PART | {"files": {"../../secret": "0" * 64}}}},
        {"parts": {"checkpoint": PART | {"outside": {}}}},
        {"parts": {"checkpoint": PART | {"steps": [{}]}}},
    ],
)
def test_a_damaged_record_is_refused(tmp_path, changes):
    with pytest.raises(UserError, match=r"handoff\.json: damaged, or from a later release"):
        read_handoffs(saved(tmp_path, **changes))


def test_a_missing_folder_or_file_is_named(tmp_path):
    with pytest.raises(UserError, match=r"holds no handoff\.json"):
        read_handoffs(tmp_path)
    with pytest.raises(UserError, match=r"checkpoint/config\.json is missing"):
        read_handoffs(saved(tmp_path))["m"].spec()


def test_an_edgellm_export_in_an_earlier_releases_groups_is_not_built(tmp_path):
    engines = dict.fromkeys(["engine-int4", "engine-fp16"], "edgellm")
    handoff = read_handoffs(saved(tmp_path, engines=engines, parts={"edgellm-int4/artifact": PART}))["m"]
    assert handoff.builder(ENGINE_TARGETS["engine-fp16"]).name == "edgellm"
    with pytest.raises(UserError, match=r"Edge-LLM misreads\. Make the hand-off again"):
        handoff.builder(ENGINE_TARGETS["engine-int4"])
