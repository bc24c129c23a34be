"""Starts steps as forks of a container that has done their imports.

PyTorch's imports take six seconds, and a miniature's step less than one. Each fork gets the mounts and variables that
its own container would have had. Anything else, such as a SIF file, a GPU or a network, goes to the real Apptainer.
"""

import os
import shlex
import sys
from functools import cache
from pathlib import Path

from weightsmith.host.files import mutex
from weightsmith.host.images.tools import apptainer_program
from weightsmith.host.steps.apptainer import PYTHON
from weightsmith.host.steps.execution import START_STEP

# Names the session's folder for sockets. The preloaded containers end when it is removed.
FOLDER_VARIABLE = "WEIGHTSMITH_TEST_PRELOADED"


@cache
def stand_in_folder():
    """Returns a folder for PATH, with an `apptainer` in it."""
    folder, real = Path(os.environ[FOLDER_VARIABLE]), apptainer_program()
    step = shlex.quote(" ".join(("/root", PYTHON, *START_STEP)))
    client = shlex.join(map(str, (sys.executable, "-IS", Path(__file__).with_name("client.py"), folder, real)))
    with mutex(folder / "apptainer.lock"):
        if not (script := folder / "apptainer").exists():
            script.write_text(
                f'#!/bin/sh\nPATH={shlex.quote(str(real.parent))}:"$PATH"\n'
                f'case "$*" in *--network=none*{step}) exec {client} "$@";; esac\n'
                f'exec {shlex.quote(str(real))} "$@"\n'
            )
            script.chmod(0o755)
    return folder
