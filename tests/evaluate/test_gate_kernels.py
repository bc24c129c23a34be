"""The gate's shortcuts in llama.cpp give what ggml's kernels and the gguf package give."""

import platform

import pytest

from support import oracles
from weightsmith.evaluate.formats.gguf.rounding import ROW_ERRORS

pytestmark = pytest.mark.containers
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="The kernels are compiled for AVX2 alone")


@pytest.fixture(scope="module", params=[True, False], ids=["best kernel", "AVX2"])
def found(request):
    types = ["Q8_0", *ROW_ERRORS]
    return oracles.ask("gate_kernels", image="llamacpp", decoded_types=types, may_use_vnni=request.param)


@on_x86
def test_a_product_has_the_rounding_of_ggmls_kernel(found):
    assert {"Q4_K", "Q6_K", "Q8_0", "F16"} <= found["products"].keys()
    for name, ((usual, unrounded), (extreme, _)) in found["products"].items():
        assert max(usual, extreme) < 1e-5, name
        assert (unrounded > 1e-4) == (name != "F16")


@on_x86
def test_attention_is_ggmls_under_any_mask(found):
    assert found["attention"]
    for name, error in found["attention"].items():
        assert error < 1e-5, name


@on_x86
def test_an_overflow_in_the_cache_shows_in_the_attention(found):
    assert found["shows_overflow"]


def test_other_kinds_of_attention_are_left_to_ggml(found):
    assert found["left_to_ggml"] == {"a soft cap": True, "ALiBi": True, "sinks": True}


def test_ggml_decodes_every_type_as_the_gguf_package_does(found):
    assert found["decoded_otherwise"] == []
