"""llama.cpp's converter, several times in one process since it is slow to import."""

import sys

from conversion import TextModel
from convert_hf_to_gguf import main

by_fingerprint = TextModel.get_vocab_base_pre


def answer(conversions):
    """A conversion may end with its pre-tokenizer, since no miniature has a known fingerprint, and with flags."""
    for folder, kind, output, *rest in conversions:
        pre, *flags = rest or [None]
        TextModel.get_vocab_base_pre = (lambda *_, pre=pre: pre) if pre else by_fingerprint
        sys.argv = ["convert_hf_to_gguf.py", folder, "--outtype", kind, "--outfile", output, *flags]
        main()
