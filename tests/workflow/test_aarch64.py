"""The images for Jetsons, laid out from their locks and run under QEMU."""

import platform
import shutil
import subprocess

import pytest

from support.gate import lay_out
from support.oracles import DOWNLOADS, made_once
from support.steps import native_params
from support.workspace import digests
from weightsmith.host.images import rootfs
from weightsmith.host.images.images import ensure_image
from weightsmith.host.images.recipes import recipe
from weightsmith.host.locations import PACKAGE, WORKFLOW

pytestmark = [pytest.mark.containers, pytest.mark.release]

QEMU = "qemu-aarch64-static"
ADDED_BY_THE_HOST = ("eval.json", "provenance.json", "README.md", "Modelfile")
TARGETS = (
    *("gguf-f16", "gguf-q8_0", "onnx-fp16", "onnx-int4", "onnx-portable-int4", "onnx-portable-int8"),
    *("trtllm-fp16", "mlc-q0f16", "mlc-q4f16_1", "mlc-q4f32_1"),
    *("trtllm-int4", "vllm-int4", "vllm-fp8", "vllm-nvfp4"),
)


def borrow_bytecode(native, root):
    """Equal sources have equal bytecode on every processor."""
    for compiled in native.rglob("__pycache__/*.pyc"):
        source = compiled.parent.with_name(f"{compiled.name.partition('.')[0]}.py")
        twin = root / source.relative_to(native)
        if twin.is_file() and twin.read_bytes() == source.read_bytes():
            twin.with_name("__pycache__").mkdir(exist_ok=True)
            shutil.copyfile(compiled, root / compiled.relative_to(native))


def root_for_aarch64(name):
    native = ensure_image(name, 2).unpacked()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(platform, "machine", lambda: "aarch64")
        # Compiling all bytecode under QEMU would take minutes.
        patch.setattr(rootfs, "run_program", lambda command, **options: None)
        wanted = recipe(name)
        with made_once(folder := f"aarch64-{wanted.digest[:16]}") as draft:
            if draft:
                rootfs.lay_out(wanted, draft / "root", 2)
                borrow_bytecode(native, draft / "root")
    return DOWNLOADS / folder / "root"


def run_steps(root, jobs):
    """In one process, since importing is most of the time under QEMU."""
    script = (
        "import platform, sys; from support.gate import Path, run_here; assert platform.machine() == 'aarch64'\n"
        "for folder in sys.argv[1:]: run_here(Path(folder))"
    )
    command = [shutil.which(QEMU), "-L", root, root / rootfs.PREFIX / "bin/python", "-s", "-c", script, *jobs]
    environment = {"LANG": "C.UTF-8", "PYTHONPATH": f"{PACKAGE.parent}:{WORKFLOW / 'tests'}"}
    done = subprocess.run(command, env=environment | {"PYTHONDONTWRITEBYTECODE": "1"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_jetson_writes_the_bytes_that_a_pc_does(workspace, llama, tmp_path):
    if not shutil.which(QEMU):
        pytest.skip("needs Debian's qemu-user-static")
    workspace.build(llama, "hf", *TARGETS).ok()
    normalize = lay_out(tmp_path / "normalize", "sources.normalize", source=llama)
    run_steps(root_for_aarch64("convert"), [normalize])
    jobs = {"hf": lay_out(tmp_path / "hf", "targets.hf.convert", checkpoint=normalize / "out")}
    for target in TARGETS:
        name = target.partition("-")[0]
        params = native_params(target)
        jobs[target] = lay_out(tmp_path / target, f"targets.{name}.convert", params, checkpoint=normalize / "out")
    for image in ("convert", "onnx"):
        chosen = [job for target, job in jobs.items() if target.startswith("onnx") == (image == "onnx")]
        run_steps(root_for_aarch64(image), chosen)
    for target, job in jobs.items():
        on_pc = digests(workspace.result(target))
        on_pc = {name: digest for name, digest in on_pc.items() if name not in ADDED_BY_THE_HOST}
        assert digests(job / "out") == {"model.gguf" if name.endswith(".gguf") else name: on_pc[name] for name in on_pc}
