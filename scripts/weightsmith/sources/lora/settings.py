"""adapter_config.json. Needs no numpy, so the host can refuse an adapter before its base is fetched."""

import math
import re
from dataclasses import dataclass

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.model.fields import Fields
from weightsmith.model.names import EMBEDDING
from weightsmith.sources.layout import ADAPTER_CONFIG
from weightsmith.sources.purpose import refuse_other_classes

TRAINED_TOKENS = "trainable_token_indices"
VARIANTS = {
    "use_qalora": "QA-LoRA",
    "alora_invocation_tokens": "Activated LoRA",
    "layer_replication": "layer replication",
    "target_parameters": "LoRA on parameters",
    "lora_bias": "a LoRA bias",
    "fan_in_fan_out": "transposed factors",
}
# Any other `use_…` or `…_config` is taken for a variant, so that a new one is never merged wrongly.
HARMLESS = ("use_rslora", "use_dora", "eva_config", "runtime_config")
# The others change the base model's weights.
PLAIN_INITIALISATIONS = (True, False, None, "gaussian", "eva", "orthogonal")
REMEDY = "Merge it with PEFT's merge_and_unload, save the model, and name that folder."


@dataclass(frozen=True)
class LoraSettings:
    config: Fields

    def rank(self, module: str) -> int:
        """Returns a module's rank, which `rank_pattern` may set apart."""
        patterns = self.config.section("rank_pattern")
        key = _matching_key(patterns, module)
        return patterns.size(key) if key else self.config.size("r", 8)

    def scale(self, module: str) -> float:
        """Returns what a module's product is multiplied by: alpha over the rank, or in rsLoRA over its root."""
        patterns = self.config.section("alpha_pattern")
        key = _matching_key(patterns, module)
        alpha = patterns.real(key) if key else self.config.real("lora_alpha", 8)
        return alpha / (math.sqrt(self.rank(module)) if self.config.flag("use_rslora", False) else self.rank(module))

    @property
    def uses_dora(self) -> bool:
        """Returns whether each module also has DoRA's magnitudes."""
        return self.config.flag("use_dora", False)

    @property
    def ensures_tying(self) -> bool:
        """Returns whether PEFT has kept the head tied to the adapted embedding."""
        return self.config.flag("ensure_weight_tying", False)

    def trained_tokens(self, module: str) -> list[int]:
        """Returns the rows of a module that the adapter replaces. A plain list means the embedding's."""
        if not isinstance(stated := self.config.values.get(TRAINED_TOKENS), dict):
            return self.config.ids(TRAINED_TOKENS) if module == EMBEDDING.removesuffix(".weight") else []
        return next((self.config.section(TRAINED_TOKENS).ids(key) for key in stated if module.endswith(key)), [])

    def unties_head(self) -> bool:
        """Returns whether the adapter parts a tied head from the embedding.

        PEFT trains a copy of a module that it saves whole, so a tied head keeps the original embedding.
        """
        saved = self.config.values.get("modules_to_save")
        copied = isinstance(saved, list) and "model.embed_tokens".endswith(tuple(map(str, saved)))
        return copied and not self.ensures_tying


def read_lora_settings(values: Json) -> LoraSettings:
    """Checks an adapter's config, and refuses each variant that would be merged wrongly."""
    config = Fields(values, ADAPTER_CONFIG)
    refuse_other_classes(values)
    if (kind := config.text("peft_type", "LORA")).upper() != "LORA":
        raise UserError(f"{ADAPTER_CONFIG}: this adapter is {kind}, and only LoRA is merged. {REMEDY}")
    for key, value in values.items():
        if value and key not in HARMLESS and (key in VARIANTS or key.startswith("use_") or key.endswith("_config")):
            variant = VARIANTS.get(key, "a variant of LoRA")
            raise UserError(f"{ADAPTER_CONFIG}: this adapter uses {variant} (`{key}`), which is not merged. {REMEDY}")
    if (start := values.get("init_lora_weights")) not in PLAIN_INITIALISATIONS:
        raise UserError(f"{ADAPTER_CONFIG}: this adapter began with {start!r:.30}, which changes the base. {REMEDY}")
    return LoraSettings(config)


def _matching_key(patterns: Fields, module: str) -> str | None:
    """As in PEFT: the first key that, as a regular expression, matches the name's last parts."""
    try:
        return next((key for key in patterns.values if re.fullmatch(rf"(?:.*\.)?(?:{key})", module)), None)
    except re.error as error:
        raise UserError(f"{ADAPTER_CONFIG}: a key of a pattern is not valid ({error}). Correct it.") from None
