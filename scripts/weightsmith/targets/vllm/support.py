"""The architectures that can be written for vLLM. Needs no numpy, so the host can plan with it."""

from pathlib import Path

from weightsmith.model.families import BY_MODEL_TYPE
from weightsmith.model.tables import by_model_type

# Each line of the table has a tested miniature. Other architectures may have linear layers under unknown names.
MODEL_TYPES = (*BY_MODEL_TYPE, *by_model_type(Path(__file__).with_suffix(".jsonl")))
