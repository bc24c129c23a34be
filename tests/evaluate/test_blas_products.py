"""The gate's shortcuts in llama.cpp give what ggml's kernels and the gguf package give."""

import pytest

from support import oracles
from weightsmith.evaluate.formats.gguf.rounding import ROW_ERRORS

pytestmark = pytest.mark.containers


@pytest.fixture(scope="module")
def found():
    return oracles.ask("blas_products", image="llamacpp", decoded_types=["Q8_0", *ROW_ERRORS])


def test_a_product_in_blas_has_the_rounding_of_ggmls_kernel(found):
    assert found["products"].keys() == {"F16", "BF16", "Q5_0", "Q8_0"}
    for name, (ours, unrounded) in found["products"].items():
        assert ours < 1e-6 and unrounded > 1e-4, name


def test_ggml_decodes_every_type_as_the_gguf_package_does(found):
    assert found["decoded_otherwise"] == []
