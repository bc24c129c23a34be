"""The step that runs the calibration text through the model, a layer at a time, and saves the moments."""

import threading
from collections.abc import Sequence
from concurrent.futures import Executor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
import torch

from weightsmith.base.errors import UserError
from weightsmith.base.step import Job, Progress
from weightsmith.evaluate.reference.spelling import opening_ids
from weightsmith.model.checkpoint import TOKENIZER, read_any_checkpoint
from weightsmith.model.native import has_family
from weightsmith.model.tensors import Array
from weightsmith.quantize.foreign import foreign_moments
from weightsmith.quantize.layerwise import Layerwise, workers
from weightsmith.quantize.moments import HEAD_INPUT, READERS, save_moments
from weightsmith.records.notes import leave_notes
from weightsmith.running.device import choose_device

WINDOW_TOKENS = 512
WINDOWS_A_ROUND = 8
TILE_ROWS = 192


def run(job: Job) -> None:
    if not has_family(checkpoint := job.inputs / "checkpoint"):
        model = read_any_checkpoint(checkpoint)
        windows = calibration_windows(job.inputs, min(WINDOW_TOKENS, model.spec.context or WINDOW_TOKENS))
        with workers(job.threads) as pool:
            for name, moments in foreign_moments(model, checkpoint, windows, pool):
                _save(job.output, name, moments)
        return
    device, notes = choose_device("Calibration")
    with workers(job.threads) as pool:
        measure(Layerwise(job.inputs / "checkpoint", device), job.inputs, job.output, pool)
    leave_notes(notes)


def measure(decoder: Layerwise, inputs: Path, output: Path, pool: Executor) -> None:
    states = [decoder.embed(window) for window in calibration_windows(inputs, decoder.longest_text(WINDOW_TOKENS))]
    progress = Progress("measuring the activations", decoder.model.spec.layers)
    for number in range(decoder.model.spec.layers):
        with decoder.held(f"layers.{number}", pool) as layer:
            moments = _measure_layer(decoder, layer, states, pool)
        for name in READERS:
            _save(output, f"{number}.{name}", moments.pop(name))
        progress.advance()
    with decoder.held("norm", pool) as norm:
        for state in states:
            _accumulate(moments, HEAD_INPUT, [norm(state)], pool)
    _save(output, HEAD_INPUT, moments[HEAD_INPUT])


def calibration_windows(inputs: Path, length: int) -> list[Array]:
    tokenizer = tokenizers.Tokenizer.from_file(str(inputs / "checkpoint" / TOKENIZER))
    (text,) = (inputs / "calibration").iterdir()
    ids = tokenizer.encode(text.read_text(encoding="utf-8"), add_special_tokens=False).ids
    opening = opening_ids(tokenizer)
    step = max(length - len(opening), 1)
    return [np.array([opening + ids[start : start + step]]) for start in range(0, len(ids), step)]


def _measure_layer(decoder: Layerwise, layer: Any, states: list[Any], pool: Executor) -> dict[str, Any]:
    """Moves the states on through the layer."""
    inputs: dict[str, dict[int, Any]] = {name: {} for name in READERS}
    working = threading.local()

    def keep(name: str, _: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        inputs[name][working.window] = arguments[0] if arguments else keywords["hidden_states"]

    def forward(window: int, rotation: Any) -> None:
        working.window = window
        states[window] = layer(states[window], position_embeddings=rotation)

    # By the blocks and not their first matrices, which some families fuse.
    modules = (layer.self_attn, layer.self_attn.o_proj, layer.mlp, layer.mlp.down_proj)
    moments: dict[str, Any] = {}
    for name, module in zip(READERS, modules, strict=True):
        module.register_forward_pre_hook(partial(keep, name), with_kwargs=True)
    for first in range(0, len(states), WINDOWS_A_ROUND):
        windows = range(first, min(first + WINDOWS_A_ROUND, len(states)))
        list(pool.map(forward, windows, [decoder.rotation(0, states[window].shape[1]) for window in windows]))
        for name, kept in inputs.items():
            _accumulate(moments, name, [kept.pop(window) for window in windows], pool)
    return moments


def _accumulate(moments: dict[str, Any], name: str, inputs: Sequence[Any], pool: Executor) -> None:
    """Only the upper triangle, in tiles."""
    tokens = torch.cat([each[0] for each in inputs])
    width = tokens.shape[1]
    if name not in moments:
        moments[name] = tokens.new_zeros(width, width)

    def add_tile(start: int) -> None:
        moments[name][start : start + TILE_ROWS, start:] += tokens[:, start : start + TILE_ROWS].T @ tokens[:, start:]

    list(pool.map(add_tile, range(0, width, TILE_ROWS)))


def _save(folder: Path, name: str, moments: Any) -> None:
    if not moments.diagonal().isfinite().all():
        raise UserError("The source itself gives non-finite activations in float32. Use another checkpoint.")
    save_moments(folder, name, moments.cpu().numpy())
