"""The model types that Edge-LLM's exporter and its own builder know."""

from experimental.builder.models import registry
from tensorrt_edgellm import AutoModel  # noqa: F401  (registers the models)
from tensorrt_edgellm.model import _MODEL_REGISTRY


def answer():
    return sorted({*_MODEL_REGISTRY, *(name for family in registry.FAMILIES for name in family.variants)})
