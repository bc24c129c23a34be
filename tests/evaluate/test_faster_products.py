"""The gate's shortcuts in llama.cpp give what ggml's kernels and the gguf package give."""

import platform

import pytest

from support import oracles
from weightsmith.evaluate.formats.gguf.rounding import ROW_ERRORS

pytestmark = pytest.mark.containers


@pytest.fixture(scope="module", params=[True, False], ids=["best kernel", "AVX2"])
def found(request):
    types = ["Q8_0", *ROW_ERRORS]
    return oracles.ask("faster_products", image="llamacpp", decoded_types=types, may_use_vnni=request.param)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="The kernel is compiled for AVX2 alone")
def test_a_product_has_the_rounding_of_ggmls_kernel(found):
    assert {"Q4_K", "Q6_K", "Q8_0", "F16"} <= found["products"].keys()
    for name, ((usual, unrounded), (extreme, _)) in found["products"].items():
        assert max(usual, extreme) < 1e-5, name
        assert (unrounded > 1e-4) == (name != "F16")


def test_ggml_decodes_every_type_as_the_gguf_package_does(found):
    assert found["decoded_otherwise"] == []
