"""Attention that workers share."""

import pytest

from support import oracles


@pytest.mark.containers
def test_shared_heads_give_pytorchs_own_outputs_and_gradients():
    for name, found in oracles.ask("shared_attention").items():
        assert found["error"] < 1e-6 and found["tasks a head"] == 2, name
