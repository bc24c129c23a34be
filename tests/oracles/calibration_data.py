"""The layer-by-layer runs of calibration, held against transformers' whole model."""

import tempfile
from itertools import cycle
from pathlib import Path

import numpy as np
import torch
import transformers
from weightsmith.quantize.layerwise import Layerwise, workers
from weightsmith.quantize.moments import read_moments

from weightsmith.quantize import sampling

OPENING = [5, 6, 7]


def worst_draw(model, checkpoint):
    """How far a random number lies outside its token's share of the whole model's distribution."""
    decoder = Layerwise(Path(checkpoint))
    with tempfile.TemporaryDirectory() as scratch, workers(2) as pool:
        texts = sampling.write_texts(decoder, cycle([OPENING]), 3 * sampling.TEXT_TOKENS, Path(scratch), pool)
    draws = np.random.default_rng(sampling.SEED).random((len(texts[0]) - 1, len(texts))).T
    misses = []
    for ids, own in zip(texts, draws, strict=True):
        shares = model(torch.tensor([ids])).logits[0].double().softmax(-1).numpy()
        for position in range(len(OPENING), len(ids)):
            if not set(ids[position - len(OPENING) : position]) & set(decoder.model.stop_ids):
                row, draw = shares[position - 1], own[position - 1]
                misses.append(max(row[: ids[position]].sum() - draw, draw - row[: ids[position] + 1].sum()))
    return max(misses), len(misses)


def worst_moment(model, checkpoint, text, moments, window):
    tokenizer, sums = transformers.AutoTokenizer.from_pretrained(checkpoint), {}
    layer = model.model.layers[1]
    projection = getattr(layer.self_attn, "qkv_proj", None) or layer.self_attn.k_proj
    watched = {"1.attention": projection, "1.mixed": layer.self_attn.o_proj, "1.gated": layer.mlp.down_proj}
    watched |= {"1.mlp": getattr(layer.mlp, "gate_up_proj", None) or layer.mlp.up_proj, "head": model.lm_head}
    for name, module in watched.items():
        module.register_forward_pre_hook(
            lambda _, given, name=name: sums.update({name: sums.get(name, 0) + given[0][0].T @ given[0][0]})
        )
    ids, opening = tokenizer.encode(Path(text).read_text(), add_special_tokens=False), tokenizer.encode("")
    step = window - len(opening)
    for start in range(0, len(ids), step):
        model(torch.tensor([opening + ids[start : start + step]]))
    return max(
        float(np.linalg.norm(read_moments(Path(moments), name) - wanted.numpy()) / wanted.norm())
        for name, wanted in sums.items()
    )


def answer(checkpoint, **measured):
    model = transformers.AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)
    with torch.no_grad():
        return *worst_draw(model, checkpoint), worst_moment(model, checkpoint, **measured)
