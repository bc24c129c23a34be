"""Takes MiniCPM-V's weights apart into a language model and its vision part."""

import math
import re
from collections.abc import Mapping

from weightsmith.base.errors import UserError, listing
from weightsmith.base.jsonfiles import Json
from weightsmith.model.checkpoint import Vision
from weightsmith.model.config import MAX_LAYERS
from weightsmith.model.fields import Fields
from weightsmith.model.names import CONFIG
from weightsmith.model.notes import Notes
from weightsmith.model.tensors import Tensor
from weightsmith.model.vision import LAYERS, PATCHES, POSITIONS, RESAMPLER_HEAD, VisionSpec
from weightsmith.sources.architecture import minicpmv_version
from weightsmith.sources.source import Source
from weightsmith.sources.weights import require_shapes

LANGUAGE_PREFIX = "llm."
VISION_PREFIXES = ("vpm.", "resampler.")
LAYER = re.compile(rf"{re.escape(LAYERS)}\.(\d{{1,4}})\.")
# The resampler's table of sinusoids, which some trainers save.
SINUSOIDS = "resampler.pos_embed"


def split_off_vision(tensors: Mapping[str, Tensor], config: Json, source: Source) -> tuple[dict[str, Tensor], Vision]:
    """Returns the language model's tensors, under the names that they have alone, and the vision part."""
    language = {n.removeprefix(LANGUAGE_PREFIX): t for n, t in tensors.items() if not n.startswith(VISION_PREFIXES)}
    own = {name: tensor for name, tensor in tensors.items() if name.startswith(VISION_PREFIXES) and name != SINUSOIDS}
    stated = Fields(config, CONFIG)
    spec = _spec(own, stated, source.notes)
    if stated.flag("drop_vision_last_layer", False):
        own = {name: tensor for name, tensor in own.items() if not name.startswith(f"{LAYERS}.{spec.layers}.")}
    require_shapes(own, spec.shapes(), f"MiniCPM-V {spec.version}", source)
    source.notes.inferred(
        f"This is MiniCPM-V {spec.version}, with {spec.layers} vision layers and {spec.queries} queries. "
        "Only gguf-* and hf hold its vision part."
    )
    return language, Vision(spec, {name: own[name] for name in spec.shapes()})


def _spec(tensors: Mapping[str, Tensor], config: Fields, notes: Notes) -> VisionSpec:
    """Sizes that the config leaves out are the tensors'. Those that it states are held against them later."""
    telling = (f"{PATCHES}.weight", POSITIONS, f"{LAYERS}.0.mlp.fc1.weight", "resampler.query")
    if missing := [name for name in telling if name not in tensors]:
        raise UserError(f"{listing(missing)} is missing from MiniCPM-V's weights. Download the model again.")
    patches, positions, widening, queries = (tensors[name].shape for name in telling)
    tower, output = config.section("vision_config"), config.size("hidden_size")
    layers = 1 + max(int(match[1]) for name in tensors if (match := LAYER.match(name)))
    if tower.has("num_hidden_layers"):
        layers = tower.size("num_hidden_layers", most=MAX_LAYERS) - config.flag("drop_vision_last_layer", False)
    if tower.text("hidden_act", "gelu_pytorch_tanh") != "gelu_pytorch_tanh":
        raise tower.refusal("hidden_act", "gelu_pytorch_tanh in the vision tower")
    if output % RESAMPLER_HEAD:
        raise config.refusal("hidden_size", f"a multiple of the resampler's head size, {RESAMPLER_HEAD}")
    width, heads = tower.size("hidden_size", patches[0]), tower.size("num_attention_heads", 16)
    if width % heads:
        raise tower.refusal("num_attention_heads", f"a divisor of the vision tower's width, {width}")
    return VisionSpec(
        version=minicpmv_version(dict(config.values), notes),
        layers=layers,
        hidden_size=width,
        intermediate_size=tower.size("intermediate_size", widening[0]),
        heads=heads,
        norm_eps=tower.real("layer_norm_eps", 1e-6),
        patch_size=tower.size("patch_size", patches[-1]),
        positions_a_side=math.isqrt(positions[0]),
        # The tower's own `image_size` only sizes its table of positions.
        slice_size=config.section("slice_config").size("scale_resolution", config.size("image_size", 448)),
        queries=config.size("query_num", queries[0]),
        output_size=output,
    )
