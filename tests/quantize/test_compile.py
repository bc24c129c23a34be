import ctypes

import pytest

from support.kernel import kernel_folder
from weightsmith.host.images.images import ensure_image
from weightsmith.host.steps.execution import Console, Task, execute
from weightsmith.host.steps.table import program_of
from weightsmith.quantize.compile import LIBRARY, PROCESSORS

pytestmark = pytest.mark.containers


def test_the_kernel_is_the_same_with_and_without_a_container_and_asks_for_no_glibc(tmp_path):
    (output := tmp_path / "out").mkdir()
    with (tmp_path / "log").open("w") as log:
        task = Task(program_of("quantize.compile"), "gcc")
        execute(task, ensure_image(task.image, 2), {}, output, Console("compile", log, 1))
    for name in (LIBRARY.format(lanes=lanes) for lanes in PROCESSORS):
        library = (output / name).read_bytes()
        assert library == (kernel_folder() / name).read_bytes()
        assert b"GLIBC_" not in library
        # Loading binds every symbol, here to this machine's own libraries.
        ctypes.CDLL(str(output / name))
