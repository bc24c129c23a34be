"""Meta's shards, run as they lie: each computes its own share, and rope turns neighbouring pairs.

So nothing here is joined, renamed or permuted as the reader does it. Meta's own code is not in the
image, since it needs fairscale and a process for each shard; the tests compare with it.
"""

from functools import partial
from typing import Any

import torch
from torch.nn import functional

from weightsmith.base.jsonfiles import Json
from weightsmith.evaluate.formats.hf.chat import check_stop_ids
from weightsmith.evaluate.formats.hf.comparison import Case
from weightsmith.evaluate.formats.hf.tokens import check_token_ids
from weightsmith.evaluate.formats.hf.weights import Loaders, file_loaders
from weightsmith.evaluate.metrics.logits import Logits
from weightsmith.evaluate.reference.expected import Window
from weightsmith.sources.source import Source


def check_meta(case: Case, source: Source) -> None:
    """Checks the logits, token ids and stop ids against a source in Meta's format."""
    check_meta_logits(case, source)
    check_token_ids(case, source.folder)
    check_stop_ids(case, [])


def check_meta_logits(case: Case, source: Source) -> None:
    """Requires Meta's shards, run as they lie, to give the checkpoint's logits."""
    shards = [file_loaders(path) for path in source.weight_files]
    with torch.no_grad():
        case.compare_logits(partial(_logits, shards, case.expected.settings), "Meta's layout")


def _logits(shards: list[Loaders], settings: Json, window: Window) -> Logits:
    def normed(state: Any, name: str) -> Any:
        return functional.rms_norm(state, state.shape[-1:], shards[0][f"{name}.weight"]().float(), settings["epsilon"])

    angles = torch.outer(torch.arange(len(window.ids)), torch.tensor(settings["rotary"]["short"]["frequencies"]))
    turns = torch.polar(torch.ones_like(angles), angles)
    state = _embed([shard["tok_embeddings.weight"]() for shard in shards], window.ids, settings["hidden_size"])
    for layer in (f"layers.{number}" for number in range(settings["layers"])):
        given = normed(state, f"{layer}.attention_norm")
        state = state + sum(_attend(partial(_apply, shard, f"{layer}.attention."), given, turns) for shard in shards)
        given = normed(state, f"{layer}.ffn_norm")
        for apply in (partial(_apply, shard, f"{layer}.feed_forward.") for shard in shards):
            state = state + apply("w2", functional.silu(apply("w1", given)) * apply("w3", given))
    head, given = "output" if "output.weight" in shards[0] else "tok_embeddings", normed(state, "norm")
    logits: Logits = torch.cat([_apply(shard, "", head, given) for shard in shards], dim=1).numpy()
    return logits


def _apply(shard: Loaders, prefix: str, name: str, values: Any) -> Any:
    return values @ shard[f"{prefix}{name}.weight"]().float().T


def _embed(tables: list[Any], ids: list[int], hidden_size: int) -> Any:
    if tables[0].shape[1] < hidden_size:
        return torch.cat([table[ids] for table in tables], dim=1).float()
    return torch.stack([tables[id_ // len(tables[0])][id_ % len(tables[0])] for id_ in ids]).float()


def _attend(apply: Any, given: Any, turns: Any) -> Any:
    def heads(name: str) -> Any:
        return apply(name, given).unflatten(1, (-1, 2 * turns.shape[1])).transpose(0, 1)

    def turned(values: Any) -> Any:
        return torch.view_as_real(torch.view_as_complex(values.unflatten(2, (-1, 2))) * turns).flatten(2)

    queries, keys, values = turned(heads("wq")), turned(heads("wk")), heads("wv")
    mixed = functional.scaled_dot_product_attention(queries, keys, values, is_causal=True, enable_gqa=True)
    return apply("wo", mixed.transpose(0, 1).flatten(1))
