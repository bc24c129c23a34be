"""Starts a step in a GPU's or a vendor's container: `python code/weightsmith/launch.py NAME=FOLDERS...`.

The folders go before the image's own in those search paths, which Apptainer could only replace.
"""

import os
import sys
from pathlib import Path

if __name__ == "__main__":
    for argument in sys.argv[1:]:
        name, _, folders = argument.partition("=")
        os.environ[name] = os.pathsep.join(filter(None, (folders, os.environ.get(name))))
    # CUDA and the builders keep their caches there.
    os.environ["HOME"] = str(Path("tmp").absolute())
    os.execv(sys.executable, [sys.executable, "-s", "-m", "weightsmith.step"])
