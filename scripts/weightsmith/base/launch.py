"""Starts a step in a GPU's or a vendor's container: `python code/weightsmith/base/launch.py NAME=FOLDERS...`.

The folders go before the image's own in those search paths, which Apptainer could only replace.
"""

import os
import sys
from pathlib import Path

# Some of TensorRT-LLM's images name this only in a file that bash reads, and no shell starts a step.
TENSORRT_LIBRARIES = Path("/usr/local/tensorrt/lib")

if __name__ == "__main__":
    for argument in sys.argv[1:]:
        name, _, folders = argument.partition("=")
        os.environ[name] = os.pathsep.join(filter(None, (folders, os.environ.get(name))))
    if TENSORRT_LIBRARIES.is_dir():
        os.environ["LD_LIBRARY_PATH"] += f"{os.pathsep}{TENSORRT_LIBRARIES}"
    # CUDA and the builders keep their caches there.
    os.environ["HOME"] = str(Path("tmp").absolute())
    os.execv(sys.executable, [sys.executable, "-s", "-m", "weightsmith.base.step"])
