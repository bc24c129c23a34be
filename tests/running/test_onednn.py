"""The products of generation and of long texts."""

import platform

import pytest

from support import oracles

pytestmark = pytest.mark.containers


@pytest.fixture(scope="module")
def found():
    return oracles.ask("onednn_products", threads=4)


def test_no_product_of_a_text_depends_on_the_threads(found):
    assert found["moved_by_threads"] == []


def test_weights_of_any_type_and_layout_are_multiplied_in_float32(found):
    assert not {case: error for case, error in found["errors"].items() if not error < 1e-6}
    assert found["has_kernel"] == (platform.machine() == "x86_64")
