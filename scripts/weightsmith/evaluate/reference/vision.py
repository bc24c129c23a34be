"""MiniCPM-V's vision part in PyTorch: transformers' tower, and a resampler on `nn.MultiheadAttention`."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers.models.idefics2.modeling_idefics2 import Idefics2VisionConfig, Idefics2VisionTransformer

from weightsmith.evaluate.reference.picture import SLICES, Pixels, picture
from weightsmith.evaluate.reference.vision_records import Embeddings, ExpectedVision
from weightsmith.model.checkpoint import VISION_FOLDER
from weightsmith.model.vision import (
    PIXEL_MEAN,
    PIXEL_SPREAD,
    RESAMPLER_EPSILON,
    RESAMPLER_HEAD,
    SINUSOID_BASE,
    VisionSpec,
)
from weightsmith.running.weights import checkpoint_loaders


def expected_vision(checkpoint: Path, spec: VisionSpec) -> ExpectedVision:
    """Returns the gate's picture with the embeddings of its slices."""
    model, pixels = VisionModel(checkpoint, spec), picture(spec.slice_size, spec.patch_size)
    slices = np.split(pixels, SLICES, axis=1)
    return ExpectedVision(pixels, np.stack([model.embed(each) for each in slices]), model.embed(slices[0], own=True))


class VisionModel:
    def __init__(self, checkpoint: Path, spec: VisionSpec) -> None:
        self._spec, width = spec, spec.output_size
        config = Idefics2VisionConfig(
            hidden_size=spec.hidden_size,
            intermediate_size=spec.intermediate_size,
            num_hidden_layers=spec.layers,
            num_attention_heads=spec.heads,
            image_size=spec.positions_a_side * spec.patch_size,
            patch_size=spec.patch_size,
            layer_norm_eps=spec.norm_eps,
        )
        with torch.device("meta"):
            resampler = torch.nn.ModuleDict(
                {
                    "kv_proj": torch.nn.Linear(spec.hidden_size, width, bias=False),
                    "attn": torch.nn.MultiheadAttention(width, width // RESAMPLER_HEAD),
                    **{f"ln_{name}": torch.nn.LayerNorm(width, RESAMPLER_EPSILON) for name in ("q", "kv", "post")},
                }
            )
            self._parts = torch.nn.ModuleDict({"vpm": Idefics2VisionTransformer(config), "resampler": resampler}).eval()
        loaders = checkpoint_loaders(checkpoint / VISION_FOLDER)
        state = {name: load().float() for name, load in loaders.items()}
        self._query, self._projection = state.pop("resampler.query"), state.pop("resampler.proj")
        self._parts.load_state_dict(state, assign=True)

    def embed(self, pixels: Pixels, *, own: bool = False) -> Embeddings:
        """Returns one slice's embeddings. With `own` the patches have the model's positions, else llama.cpp's."""
        image = (torch.tensor(pixels).permute(2, 0, 1)[None] / 255 - PIXEL_MEAN) / PIXEL_SPREAD
        height, width = (side // self._spec.patch_size for side in pixels.shape[:2])
        rows, columns = torch.arange(height).repeat_interleave(width), torch.arange(width).repeat(height)
        tower, side = self._parts.vpm, self._spec.positions_a_side
        with torch.no_grad():
            if own:
                patches = self._own_patches(image, height, width)
            else:
                positions = side * (side * rows // height) + side * columns // width
                patches = tower.embeddings.patch_embedding(image).flatten(2).mT
                patches = patches + tower.embeddings.position_embedding(positions)
            features = tower.post_layernorm(tower.encoder(inputs_embeds=patches).last_hidden_state)[0]
            embeddings: Embeddings = self._resampled(features, rows, columns).numpy()
        return embeddings

    def _own_patches(self, image: Any, height: int, width: int) -> Any:
        if self._spec.version == "2.5":
            # It lays the patches out in one row, and the tower takes that for the image's shape.
            patch = self._spec.patch_size
            image = image.unflatten(2, (height, patch)).transpose(2, 3).flatten(3)
            height, width = 1, height * width
        return self._parts.vpm.embeddings(image, torch.ones(1, height, width, dtype=torch.bool))

    def _resampled(self, features: Any, rows: Any, columns: Any) -> Any:
        layers, quarter = self._parts.resampler, self._spec.output_size // 4
        speeds = SINUSOID_BASE ** -(torch.arange(quarter) / quarter)
        waves = [wave(torch.outer(places, speeds)) for places in (columns, rows) for wave in (torch.sin, torch.cos)]
        values = layers.ln_kv(layers.kv_proj(features))
        attended = layers.attn(layers.ln_q(self._query), values + torch.cat(waves, dim=1), values, need_weights=False)
        return layers.ln_post(attended[0]) @ self._projection
