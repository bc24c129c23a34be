"""The table of native families."""

from weightsmith.model.families.llama import LLAMA, MISTRAL
from weightsmith.model.families.phi3 import PHI3
from weightsmith.model.families.qwen2 import QWEN2
from weightsmith.model.families.qwen3 import QWEN3

BY_MODEL_TYPE = {family.model_type: family for family in (LLAMA, MISTRAL, PHI3, QWEN2, QWEN3)}
