"""The targets that a config can name."""

from weightsmith.engines.builders import ENGINE_TARGETS
from weightsmith.targets.formats import FORMATS

TARGETS = ("hf", *(f"{name}-{kind}" for name, support in FORMATS.items() for kind in support.KINDS), *ENGINE_TARGETS)
