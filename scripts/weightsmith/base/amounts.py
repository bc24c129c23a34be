"""Sizes and ages as people type them."""

import re
from collections.abc import Mapping

SIZE_UNITS = {"": 1, "b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("", 1000), ("b", 1000), ("ib", 1024))
}
AGE_UNITS = {"s": 1, "h": 3600, "d": 86400, "w": 604800}


def parse_amount(text: str, units: Mapping[str, int]) -> float | None:
    """Reads a number with one of these units, such as `1.5GB`. None if the text is anything else."""
    match = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?([a-z]*)", text.strip().lower())
    return float(match[1]) * units[match[2]] if match and match[2] in units else None
