"""Changes each key that we write for MLC and TensorRT-LLM, one at a time. The gate must notice."""

import json
import os
import shutil
from functools import reduce

import pytest

from support import gate, miniatures
from support.steps import Normalized
from weightsmith.evaluate.checks.config_keys import leaves

pytestmark = [pytest.mark.containers, pytest.mark.extended]

FILES = {"mlc-q4f16_1": "mlc-chat-config.json", "trtllm-int4": "config.json"}
MODELS = {
    "llama": miniatures.llama32,
    "mistral": lambda: miniatures.llama2("mistral", sliding_window=None),
    "phi3": miniatures.phi3,
    "qwen2": lambda: miniatures.qwen(2),
}
HARMLESS = {"conv_template.name", "model_config.max_batch_size"}


def another(value):
    match value:
        case bool():
            return not value
        case int() | float():
            return 2 * value or 1
        case str():
            return f"x{value}"
        case [first, *rest]:
            return [another(first), *rest]
    return [1]


def changed_copy(artifact, file, key, value):
    copy = shutil.copytree(artifact, artifact.with_name(f"{artifact.name}-{key}"), copy_function=os.link)
    config, (*parents, last) = json.loads((copy / file).read_text()), key.split(".")
    reduce(dict.get, parents, config)[last] = value
    (copy / file).unlink()
    (copy / file).write_text(json.dumps(config))
    return copy


def test_no_key_can_change_unseen(tmp_path):
    checkpoints = [
        Normalized(make().save(tmp_path / name / "source"), tmp_path / name) for name, make in MODELS.items()
    ]
    right, changed = [], {}
    for checkpoint, reference in zip(checkpoints, gate.references(checkpoints, tokens=64), strict=True):
        for target, file in FILES.items():
            artifact = checkpoint.convert(target)
            right.append((target, artifact, checkpoint, reference))
            stated = leaves(json.loads((artifact / file).read_text()) | {"a_new_key": 1})
            for key, value in stated:
                if (target, key) not in changed and key not in HARMLESS:
                    copy = changed_copy(artifact, file, key, another(value))
                    changed[target, key] = (target, copy, checkpoint, reference)
    outcomes = gate.judge_all([*right, *changed.values()])
    assert [outcome for outcome in outcomes[: len(right)] if isinstance(outcome, str)] == []
    unseen = {
        case: found for case, found in zip(changed, outcomes[len(right) :], strict=True) if isinstance(found, dict)
    }
    # MLC needs a system message where the source has none, so another one is only a warning.
    assert "xYou are" in json.dumps(unseen.pop(("mlc-q4f16_1", "conv_template.system_message"))["checks"])
    assert list(unseen) == []
