"""The products of generation."""

import platform

import pytest

from support import oracles


@pytest.mark.containers
def test_weights_of_any_type_and_layout_are_multiplied_in_float32():
    found = oracles.ask("onednn_products", threads=4)
    assert not {case: error for case, error in found["errors"].items() if not error < 1e-6}
    assert found["has_kernel"] == (platform.machine() == "x86_64")
