"""Tells whether transformers would compute the very same from a source as from its checkpoint, without running it."""

import inspect
import re
import sys
from typing import Any

from transformers import masking_utils, modeling_rope_utils
from transformers.utils import generic

from weightsmith.base.jsonfiles import Json
from weightsmith.evaluate.checks.config_keys import leaves
from weightsmith.running.loading import stated_class

# They bear on training, generating or saving, and not on the logits of a text in float32.
NOT_OF_THE_LOGITS = re.compile(
    r"(.+\.)?(_name_or_path|architectures|auto_map|transformers_version|dtype|use_cache|initializer_range"
    r"|attention_dropout|(bos|eos|pad)_token_id)"
)
# Beside a family's own module, these read its config while it runs.
SHARED_CODE = (masking_utils, modeling_rope_utils, generic)


def differing_settings(first: Any, second: Any) -> set[str]:
    """Returns the keys in which two configs differ as transformers has read them, less those that move no logit."""
    one, other = first.to_dict(), second.to_dict()

    def settings(config: Json, key: str) -> Json:
        found = leaves({key: config.get(key)})
        return {path: value for path, value in found if value is not None and not NOT_OF_THE_LOGITS.fullmatch(path)}

    return {key for key in {*one, *other} if settings(one, key) != settings(other, key)}


def family_reads_alike(source: Any, checkpoint: Any) -> bool:
    """Tells whether a family's configs differ only in keys that its code never names, such as a trainer's notes.

    The checkpoint also states `head_dim`, which the check of the hyperparameters compares.
    """
    modules = (sys.modules[stated_class(checkpoint).__module__], *SHARED_CODE)
    named = set(re.findall(r"\w+", "".join(map(inspect.getsource, modules)))) - {"head_dim"}
    return named.isdisjoint(differing_settings(source, checkpoint))
