"""Runs the scripts in tests/oracles/, which use other people's code to judge ours.

They run in the reference image's environment, so that the host needs no PyTorch.
"""

import json
import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from uv import find_uv_bin

from support.workspace import USER_CACHE
from weightsmith.host.files import mutex, scratch_folder
from weightsmith.host.images.images import ensure_image
from weightsmith.host.locations import PACKAGE
from weightsmith.host.store.digests import value_digest

SCRIPTS = Path(__file__).parents[1] / "oracles"
DOWNLOADS = USER_CACHE / "tests"
TRANSFORMERS_4 = ("transformers==4.57.6", "tokenizers==0.22.2", "huggingface-hub==0.36.2")
TVM = ("apache-tvm==0.27.0.post1", "apache-tvm-ffi==0.1.16")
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
            install = [find_uv_bin(), "pip", "install", "--no-deps", "--python-version=3.12", "--target", draft]
            _run([*install, *requirements], UV_SYSTEM_CERTS="1")
    return DOWNLOADS / name


def _run(command, **variables):
    done = subprocess.run(
        command, env=os.environ | variables, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-6000:]
    return done.stdout


def python(*arguments, path="", image="reference"):
    interpreter = program(image, "python")
    libraries = str(interpreter.parent.with_name("lib"))
    paths = {
        "LD_LIBRARY_PATH": libraries,
        "PYTHONPATH": str(path),
        "PATH": f"{interpreter.parent}:{os.environ['PATH']}",
    }
    return _run([interpreter, "-s", *arguments], **paths, HF_HUB_OFFLINE="1")


def ask(script, using=None, image="reference", **request):
    """Calls the script's `answer` with the request."""
    with tempfile.TemporaryDirectory() as folder:
        exchange = Path(folder) / "exchange.json"
        exchange.write_text(json.dumps(request, default=str))
        python(SCRIPTS / "main.py", script, exchange, path=packages(using) if using else PACKAGE.parent, image=image)
        return json.loads(exchange.read_text())


def llama_cpp(name, *arguments):
    return _run([program("llamacpp", name), *map(str, arguments)])


def upstream_ggufs(*conversions):
    """Each conversion is a source folder, a type and an output file."""
    ask("upstream_converter", converter=program("llamacpp", "convert_hf_to_gguf.py"), conversions=conversions)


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
