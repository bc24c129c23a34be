"""A step's inputs go by the names that they have in its rule."""

from pathlib import Path

import pytest
from snakemake.iocontainers import InputFiles

from weightsmith.base.errors import UserError
from weightsmith.host.steps.roles import by_role, read_roles
from weightsmith.host.store.manifest import Manifest
from weightsmith.host.store.privacy import require_own_roles
from weightsmith.records.steps import Origin


def test_a_role_is_the_inputs_name_whatever_its_file_is_called():
    named = {"ours": "a/artifact.json", "theirs": ["b=1/artifact.json"], "base": [], "after": ["x.json", "y.json"]}
    roles = read_roles(by_role(None, InputFiles(fromdict=named)))
    assert roles == {"ours": Path("a/artifact.json"), "theirs": Path("b=1/artifact.json")}


def test_an_input_without_a_name_of_its_own_is_refused():
    with pytest.raises(UserError, match="has no name"):
        by_role(None, InputFiles(["a.json"]))
    with pytest.raises(UserError, match="`both` has several files"):
        by_role(None, InputFiles(fromdict={"both": ["a.json", "b.json"]}))


def test_a_rule_cannot_hide_a_users_text_under_another_role():
    text = Manifest({"rows.jsonl": "0" * 64}, sources={"tasks": Origin([])})
    require_own_roles({"tasks": text})
    with pytest.raises(UserError, match="Name it `tasks`"):
        require_own_roles({"rows": text})
