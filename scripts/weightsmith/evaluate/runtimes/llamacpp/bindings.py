"""Makes `import llama_cpp` give a llama.cpp that was compiled for a device, and not an image's."""

import os
import sys
from pathlib import Path

from weightsmith.engines.llamacpp import layout


def use_compiled(programs: Path, libraries: Path) -> None:
    """Takes the output of the compiling step, and the folder of its libraries. Call it before the first import."""
    os.environ |= dict.fromkeys(["LLAMA_CPP_LIB_PATH", "MTMD_CPP_LIB"], str(libraries.absolute()))
    sys.path.insert(0, str(programs / layout.BINDINGS))
