"""Runs the scripts in tests/oracles/, which use other people's code to judge ours.

They run in the reference image's environment, so that the host needs no PyTorch.
"""

import json
import os
import subprocess
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pytest
from uv import find_uv_bin

from support.forks import Forks
from support.workspace import USER_CACHE
from weightsmith.host.files import mutex, scratch_folder
from weightsmith.host.images.images import ensure_image
from weightsmith.host.locations import PACKAGE
from weightsmith.host.store.digests import value_digest

SCRIPTS = Path(__file__).parents[1] / "oracles"
DOWNLOADS = USER_CACHE / "tests"
REFERENCE_IMPORTS = ("transformers.models.auto.tokenization_auto", "transformers.models.llama.modeling_llama", "gguf")
TRANSFORMERS_4 = ("transformers==4.57.6", "tokenizers==0.22.2", "huggingface-hub==0.36.2")
TVM = ("apache-tvm==0.27.0.post1", "apache-tvm-ffi==0.1.16")
QUANTIZERS = (*("autoawq==0.2.9", "mlx==0.32.5", "mlx-cpu==0.32.5", "mlx-lm==0.32.2"),)
# It has no wheel for a later Python, and its layers are plain PyTorch.
AUTO_GPTQ = ("auto-gptq==0.7.1", "--python-version=3.11")
MISTRAL = (
    *("mistral-common==1.13.1", "pillow==12.0.0", "pydantic-extra-types==2.10.6", "pycountry==24.6.1"),
    *("jsonschema==4.17.3", "attrs==25.4.0", "pyrsistent==0.20.0"),
)
MLX_VLM = ("mlx-vlm==0.8.6", "pillow==12.0.0")
SENTENCE_TRANSFORMERS = ("sentence-transformers==6.3.0",)
MODEL_OPTIMIZER = ("nvidia-modelopt==0.49.0",)
MODEL_OPTIMIZER_NEEDS = ("omegaconf==2.4.0", "pulp==3.3.0", "scipy==1.17.1", "nvidia-ml-py==13.580.82")
IMAGE_OF_PROGRAM = {
    "llama-quantize": "llamacpp",
    "llama-gguf-split": "llamacpp-extras",
    "llama-mtmd-cli": "llamacpp-extras",
}
META = ("llama-models==0.3.0", "fairscale==0.4.13")


def program(image, name):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WEIGHTSMITH_CACHE", str(USER_CACHE))
        return ensure_image(image, 2).unpacked() / "opt/env/bin" / name


@contextmanager
def made_once(name):
    """Yields a folder to fill, or None if that has been done."""
    with mutex(DOWNLOADS / f"{name}.lock"), scratch_folder(DOWNLOADS) as draft:
        if (DOWNLOADS / name).exists():
            yield None
        else:
            yield draft
            draft.rename(DOWNLOADS / name)


def packages(requirements):
    name = value_digest(requirements)[:16]
    with made_once(name) as draft:
        if draft:
            version = [] if "--python-version" in requirements[-1] else ["--python-version=3.12"]
            install = [find_uv_bin(), "pip", "install", "--no-deps", *version, "--target", draft]
            _run([*install, *requirements], UV_SYSTEM_CERTS="1")
    return DOWNLOADS / name


def _run(command, *, with_log=False, **variables):
    done = subprocess.run(
        command, env=os.environ | variables, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-6000:]
    return done.stdout + done.stderr if with_log else done.stdout


def _variables(interpreter, path):
    return {
        "LD_LIBRARY_PATH": str(interpreter.parent.with_name("lib")),
        "PYTHONPATH": str(path),
        "PYTHONNOUSERSITE": "1",
        "PATH": f"{interpreter.parent}:{os.environ['PATH']}",
        "HF_HUB_OFFLINE": "1",
    }


def python(*arguments, path="", image="reference"):
    interpreter = program(image, "python")
    return _run([interpreter, *arguments], **_variables(interpreter, path))


@cache
def _reference_forks():
    interpreter = program("reference", "python")
    variables = os.environ | _variables(interpreter, PACKAGE.parent)
    return Forks(interpreter, REFERENCE_IMPORTS, variables), variables


def run_script(script, *arguments, using=(), image="reference"):
    """It sees the packages of `using`, or else ours."""
    path = os.pathsep.join(str(packages(each)) for each in using if each)
    if path or image != "reference":
        python("-P", script, *arguments, path=path or PACKAGE.parent, image=image)
    else:
        forks, variables = _reference_forks()
        status, output = forks.run([script, *arguments], Path.cwd(), variables)
        assert status == 0, output[-8000:]


def ask(script, *using, image="reference", **request):
    """Calls the script's `answer` with the request."""
    with tempfile.TemporaryDirectory() as folder:
        exchange = Path(folder) / "exchange.json"
        exchange.write_text(json.dumps(request, default=str))
        run_script(SCRIPTS / "main.py", script, exchange, using=using, image=image)
        return json.loads(exchange.read_text())


def llama_cpp(name, *arguments, with_log=False):
    """Give a program that runs a model `-t 1`: OpenBLAS hangs on more threads than OMP_NUM_THREADS."""
    return _run([program(IMAGE_OF_PROGRAM[name], name), *map(str, arguments)], with_log=with_log)


def upstream_ggufs(*conversions):
    """Each conversion is a source folder, a type and an output file."""
    ask("upstream_converter", image="upstream", conversions=conversions)


def real_llama3_ranks():
    return packages(META) / "llama_models/llama3/tokenizer.model"


def real_llama3_tokenizer():
    from tokenizers import Tokenizer

    from support.tokenizers import with_llama3_specials

    with made_once("llama3-tokenizer") as draft:
        if draft:
            ask("tiktoken_converter", ranks=real_llama3_ranks(), output=draft / "tokenizer.json")
    plain = Tokenizer.from_file(str(DOWNLOADS / "llama3-tokenizer/tokenizer.json"))
    return json.loads(with_llama3_specials(plain).to_str())
