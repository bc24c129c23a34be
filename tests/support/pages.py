"""The commands and the examples in the manual's pages."""

import re

SHORTER = ["--set", "eval.tokens=256", "--set", "quantize.tokens=1280"]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    return [line.partition(" #")[0].strip() for block in blocks(page, "sh") for line in block.splitlines()]
