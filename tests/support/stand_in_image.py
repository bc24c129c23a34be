"""An image in place of NVIDIA's: Python 3.10 as on JetPack 6, with the programs in tests/stand_ins/."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from support.oracles import DOWNLOADS, made_once
from support.registry import layer
from weightsmith.base.jsonfiles import read_json
from weightsmith.host.images import rootfs
from weightsmith.host.images.recipes import Recipe, recipe
from weightsmith.host.store.digests import hash_file

STAND_INS = Path(__file__).parents[1] / "stand_ins"
LOCK = STAND_INS / "image.lock.json"
NAME = f"stand-in-{hash_file(LOCK)[:16]}"
ENVIRONMENT = ("PATH=/opt/env/bin:/stand_ins", "PYTHONPATH=/stand_ins", "LD_LIBRARY_PATH=/stand_ins:/opt/env/lib")


def push_stand_in_image(registry):
    """Returns its name, with a tag."""
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    with made_once(NAME) as draft, tempfile.TemporaryDirectory() as scratch:
        if draft:
            rootfs.lay_out(Recipe("stand-in", read_json(LOCK), recipe("onnx").drop, ""), Path(scratch, "root"), 2)
            shutil.rmtree(Path(scratch, "root/.singularity.d"))
            (draft / "base.tar.gz").write_bytes(layer(Path(scratch, "root")))
        programs = shutil.copytree(STAND_INS, Path(scratch, "top/stand_ins"), ignore=shutil.ignore_patterns("__pyc*"))
        compile_driver(programs)
        Path(scratch, "top/usr/local/tensorrt/lib").mkdir(parents=True)
        top = layer(programs.parent)
    registry.push("nvidia/stand-in:1", [(DOWNLOADS / NAME / "base.tar.gz").read_bytes(), top], ENVIRONMENT)
    return f"{registry.host}/nvidia/stand-in:1"


def python_of_jetpack_6(folder):
    """That of the image, once it has been pushed."""
    shutil.unpack_archive(DOWNLOADS / NAME / "base.tar.gz", folder, filter="fully_trusted")
    return folder / rootfs.PREFIX / "bin/python"


def compile_driver(folder):
    subprocess.run(["cc", "-shared", "-fPIC", "-o", folder / "libcuda.so.1", STAND_INS / "cuda.c"], check=True)


def install_model(root, jetson, graph):
    """The stand-ins compute with the graph that they find among the driver's libraries."""
    shutil.rmtree(root / jetson.driver / "model", ignore_errors=True)
    shutil.copytree(graph, root / jetson.driver / "model")
