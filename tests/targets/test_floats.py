import numpy as np
import pytest

from weightsmith.base.errors import UserError
from weightsmith.model.tensors import BF16, F16
from weightsmith.targets.floats import narrowed_block


def test_every_bfloat16_becomes_the_float16_that_numpy_makes_of_it():
    values = np.arange(1 << 16, dtype=np.uint16).view(BF16)
    with np.errstate(over="ignore", invalid="ignore"):
        wanted = values.astype(np.float32).astype(F16)
    fits = np.isfinite(wanted)
    assert narrowed_block(values[fits], F16, "", "").tobytes() == wanted[fits].tobytes()
    with pytest.raises(UserError, match="65536, which float16 can't hold"):
        narrowed_block(np.array([1, -65536], BF16), F16, "", "")
