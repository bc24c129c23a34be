"""An image with a real vLLM for the CPU, in place of its makers' images for GPUs."""

import tempfile
from pathlib import Path

import pytest

from support.oracles import DOWNLOADS, made_once
from weightsmith.base.jsonfiles import read_json
from weightsmith.host.images import rootfs, sif
from weightsmith.host.images.llamacpp.kernels import CPUINFO
from weightsmith.host.images.recipes import Recipe, recipe
from weightsmith.host.store.digests import hash_file

LOCK = Path(__file__).parents[1] / "vllm_cpu/image.lock.json"
ENVIRONMENT = """\
export PATH=/opt/env/bin LD_LIBRARY_PATH=/opt/env/lib
export VLLM_TARGET_DEVICE=cpu VLLM_CPU_OMP_THREADS_BIND=nobind TORCHDYNAMO_DISABLE=1
"""
NAME = f"vllm-cpu-{hash_file(LOCK)[:8]}{hash_file(Path(__file__))[:8]}"
HAS_KERNELS = "avx512f" in CPUINFO.read_text()
# Where the processor lacks vLLM's kernels, its tests are hardware tests.
needs_kernels = [] if HAS_KERNELS else [pytest.mark.hardware, pytest.mark.skip("needs AVX-512, for vLLM's kernels")]


def vllm_image():
    """Returns the path of a SIF file."""
    with made_once(NAME) as draft, tempfile.TemporaryDirectory(dir=DOWNLOADS) as scratch:
        if draft:
            root = Path(scratch, "root")
            rootfs.lay_out(Recipe("vllm-cpu", read_json(LOCK), recipe("reference").drop, ""), root, 2)
            # Its command line looks its version up under the makers' name.
            (metadata,) = root.glob("opt/env/lib/python3.12/site-packages/vllm_cpu-*.dist-info")
            metadata.rename(metadata.with_name(metadata.name.replace("_cpu", "")))
            (root / "bin").mkdir()
            (root / "bin/sh").symlink_to("../opt/env/bin/bash")
            (root / ".singularity.d/env/90-environment.sh").write_text(ENVIRONMENT)
            sif.pack(root, draft / "image.sif", 2)
    return DOWNLOADS / NAME / "image.sif"
