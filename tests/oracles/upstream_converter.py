"""llama.cpp's converter, unchanged, several times in one process since it is slow to import."""

import sys

from convert_hf_to_gguf import main


def answer(conversions):
    for folder, kind, output in conversions:
        sys.argv = ["convert_hf_to_gguf.py", folder, "--outtype", kind, "--outfile", output]
        main()
