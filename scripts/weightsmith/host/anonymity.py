"""Retells a text in words that are known to be harmless, for a report that goes to strangers.

A word is kept only if Weightsmith's own public files have it, or if it is a short number, a version or one of the
diagnostics listed here. So an address, a path, a name or a token is left out, whatever it looks like.
"""

import builtins
import getpass
import os
import re
import socket
from functools import cache

from weightsmith.engines.builders import ENGINE_TARGETS
from weightsmith.host.locations import PACKAGE, WORKFLOW
from weightsmith.host.network import PROXY_SETTINGS

LEFT_OUT = "<…>"
PUBLIC_FILES = ((PACKAGE, "**/*.py"), (WORKFLOW, "rules/**/*.smk"), (WORKFLOW, "containers/*.yaml"))
# What compilers, CUDA, the builders and Python say when they fail, and the words in a GPU's name.
DIAGNOSTICS = """
    aborted allocate allocation assertion attribute bad_alloc capability certificate compilation compiler connection
    critical denied deserialize directory dumped exceeded exception executable expected failed failure fatal forbidden
    illegal implementation incompatible info initialization initialize instruction insufficient internal invalid kernel
    killed mismatch module named operation optimization parse permission permitted plugin recent reference refused
    resolve segmentation serialize shared symbol tactic terminated timed timeout traceback unable unauthorized undefined
    unexpected unknown unreachable unrecognized unsupported verify warning nvcc ptxas cicc cc1plus ld errno
    ada agx developer engineering geforce generation gpu hbm3 hbm3e kit laptop nano nvl nx pcie super tesla ti
"""
HARMLESS_FORMS = re.compile(
    r"""[-+]?\d{1,4}(\.\d{1,6})?(e[-+]?\d\d?)?(%|[kMG]i?B|m?s)? | \d{1,3},\d{3} | \d{1,3}(\.\d{1,2}){2}
    | \d{1,4}/\d{1,4} | sm_?\d{2,3} | [ABHLT]\d{1,3}S?(-(SXM\d|PCIE)-\d\dGB)?
    | cudaError[A-Za-z]+ | (CUDA_ERROR|CUBLAS_STATUS|CUDNN_STATUS)_[A-Z_]+ | GLIBC(XX)?_[\d.]+
    | lib(cuda|cudart|cublas|cublasLt|cudnn|nvinfer|nvinfer_plugin|nvonnxparser|nvrtc|stdc\+\+|c)\.so(\.\d{1,2})?""",
    re.VERBOSE | re.ASCII,
)
# What is quoted and has a slash counts as one word, since a path may have spaces.
WORD = re.compile(r"""(\S*[(\[=])?('[^'\n]*/[^'\n]*'|"[^"\n]*/[^"\n]*")\S*|\S+""")
OPENING, CLOSING = "\"'`([{", "\"'`)]}.,:;!?"
SECRET_NAME = re.compile("TOKEN|PASSWORD|SECRET|USERNAME|_KEY", re.IGNORECASE)


def anonymous(text: str) -> str:
    """Replaces this machine's names, and every word that is not known to be harmless."""
    for name in _own_names():
        text = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", LEFT_OUT, text)
    return WORD.sub(_retold, text)


def _retold(match: re.Match[str]) -> str:
    opened = match[0].lstrip(OPENING)
    word = opened.rstrip(CLOSING)
    if not word or word.lower() in _public_words() or HARMLESS_FORMS.fullmatch(word):
        return match[0]
    return match[0].removesuffix(opened) + LEFT_OUT + opened.removeprefix(word)


@cache
def _public_words() -> frozenset[str]:
    words = [*DIAGNOSTICS.split(), *dir(builtins), *ENGINE_TARGETS]
    for folder, pattern in PUBLIC_FILES:
        for path in folder.glob(pattern):
            words += re.split(r"[\s\"`()\[\]{},;]+", path.read_text(encoding="utf-8"))
            # As a step's traceback names it.
            words += [f"{root}/weightsmith/{path.relative_to(folder)}" for root in ("code", "/job/code")]
    return frozenset(word.lstrip(OPENING).rstrip(CLOSING).lower() for word in words)


def _own_names() -> list[str]:
    """A user, a host, a proxy or a password may be an ordinary word."""
    names = [getpass.getuser(), socket.gethostname().partition(".")[0]]
    for variable, value in os.environ.items():
        if SECRET_NAME.search(variable):
            names.append(value)
        elif variable.lower() in PROXY_SETTINGS:
            names += re.split(r"[:@/,\s]+", value.rpartition("://")[2])
    return sorted(filter(None, names), key=len, reverse=True)
