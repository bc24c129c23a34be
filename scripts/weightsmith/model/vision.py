"""The vision part of MiniCPM-V: a SigLIP tower, and a resampler that turns each slice of an image into tokens."""

from dataclasses import dataclass

from weightsmith.model.names import Shape

PATCHES = "vpm.embeddings.patch_embedding"
POSITIONS = "vpm.embeddings.position_embedding.weight"
LAYERS = "vpm.encoder.layers"
RESAMPLER_HEAD = 128
RESAMPLER_EPSILON = 1e-6
SINUSOID_BASE = 10000
PIXEL_MEAN = PIXEL_SPREAD = 0.5


@dataclass(frozen=True)
class VisionSpec:
    version: str
    layers: int
    hidden_size: int
    intermediate_size: int
    heads: int
    norm_eps: float
    patch_size: int
    positions_a_side: int
    slice_size: int
    """A slice has about the square of this in pixels."""
    queries: int
    output_size: int

    def shapes(self) -> dict[str, Shape]:
        """Returns the shape of each tensor of the vision part, under the publisher's names."""
        width, inner, output = self.hidden_size, self.intermediate_size, self.output_size
        in_a_layer: dict[str, Shape] = {
            **{f"self_attn.{name}_proj": (width, width) for name in ("q", "k", "v", "out")},
            **{f"layer_norm{number}": (width,) for number in (1, 2)},
            "mlp.fc1": (inner, width),
            "mlp.fc2": (width, inner),
        }
        modules: dict[str, Shape] = {
            PATCHES: (width, 3, self.patch_size, self.patch_size),
            **{f"{LAYERS}.{n}.{name}": shape for n in range(self.layers) for name, shape in in_a_layer.items()},
            "vpm.post_layernorm": (width,),
            "resampler.attn.out_proj": (output, output),
            **{f"resampler.ln_{name}": (output,) for name in ("q", "kv", "post")},
        }
        return {
            **{f"{module}.weight": shape for module, shape in modules.items()},
            **{f"{module}.bias": shape[:1] for module, shape in modules.items()},
            POSITIONS: (self.positions_a_side**2, width),
            "resampler.query": (self.queries, output),
            "resampler.kv_proj.weight": (output, width),
            "resampler.attn.in_proj_weight": (3 * output, output),
            "resampler.attn.in_proj_bias": (3 * output,),
            "resampler.proj": (output, output),
        }
