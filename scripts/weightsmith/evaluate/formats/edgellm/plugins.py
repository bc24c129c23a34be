"""What Edge-LLM's TensorRT plugins compute for one whole text, in numpy, and how they lay out their matrices."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from weightsmith.model.slices import cut, made_whole
from weightsmith.model.tensors import F32, Array, Tensor
from weightsmith.records.verdict import CheckFailed

CHECK = "graph"
ATTENTION, INT4_MATMUL = "AttentionPlugin", "Int4GroupwiseGemmPluginV2"
INT4_EXPERTS, FLOAT16_EXPERTS = "Int4MoePlugin", "Fp16MoePlugin"
# The kernels apply one scale to this many weights, whatever the node says.
KERNEL_GROUP = 128
# Each plugin for experts has its own number for a gated SiLU.
SWIGLU = {INT4_EXPERTS: 0, FLOAT16_EXPERTS: 2}
# A float16 expert has so many rows of its up matrix, then as many of its gate, and so on.
INTERLEAVED_ROWS = 64
UNKNOWN_SWITCHES = (
    *("enable_tree_attention", "enable_fp8_kv_cache", "enable_context_mask_selector", "enable_attention_sink"),
    *("skip_softmax_scale_factor", "use_mtp", "use_diffusion_state", "routing_mode"),
)
L2_EPSILON = 1e-6


@dataclass(frozen=True)
class Node:
    """An operator of the graph, with the means to get its inputs."""

    kind: str
    inputs: list[str]
    attributes: Mapping[str, Any]
    constants: Mapping[str, Tensor]
    value: Callable[[str], Array]

    def arrays(self, *positions: int) -> list[Array]:
        """Returns the values of some inputs, with floats in float32."""
        return [self.value(self.inputs[position]) for position in positions]

    def constant(self, position: int) -> Tensor:
        """Returns an input that is a weight, without reading it."""
        if self.inputs[position] not in self.constants:
            raise CheckFailed(CHECK, f"{self.kind} takes {self.inputs[position]} for a weight, which is no constant.")
        return self.constants[self.inputs[position]]


Cache = dict[str, tuple[Array, Array]]
"""Keys and values by the name of the graph's input that stands for them."""


def run_plugin(node: Node, cache: Cache, donors: Mapping[str, str]) -> Array:
    """Returns a plugin's first output. `donors` names the cache that each layer without one of its own reads."""
    if switches := [name for name in UNKNOWN_SWITCHES if node.attributes.get(name)]:
        raise CheckFailed(CHECK, f"{node.kind} has {switches[0]} set, whose effect the gate does not know.")
    if node.kind == ATTENTION:
        return _attention(node, cache, donors)
    if node.kind not in STATELESS:
        raise CheckFailed(CHECK, f"The graph has the plugin {node.kind}, whose effect the gate does not know.")
    return STATELESS[node.kind](node)


def named_matrices(node: Node) -> Iterator[tuple[str, Tensor]]:
    """Yields the matrices that a plugin holds in a layout of its own, by their modules' names in the graph."""
    if node.kind == INT4_MATMUL:
        yield node.inputs[1].removesuffix(".qweight"), _tiled_matrix(node)
    elif node.kind in SWIGLU:
        block = node.inputs[2].rpartition(".")[0]
        for number in range(node.attributes["num_experts"]):
            for part, matrix in zip(("gate", "up", "down"), _expert(node, number), strict=True):
                yield f"{block}.experts.{number}.{part}_proj", matrix


def _attention(node: Node, cache: Cache, donors: Mapping[str, str]) -> Array:
    stated, (stacked, angles) = node.attributes, node.arrays(0, 3)
    heads, kv_heads = stated["num_q_heads"], stated["num_kv_heads"]
    parts = np.split(stacked.reshape(len(stacked), -1, stated["head_size"]), [heads, heads + kv_heads], axis=1)

    def prepared(values: Array, gamma_position: int) -> Array:
        if not stated["enable_qk_norm"]:
            return _rotated(values, angles)
        (gamma,) = node.arrays(gamma_position)
        if stated["qk_norm_post_rope"]:
            return _normed(_rotated(values, angles), stated["rms_norm_eps"]) * gamma
        return _rotated(_normed(values, stated["rms_norm_eps"]) * gamma, angles)

    own = node.inputs[1]
    if not stated["enable_kv_shared"]:
        cache[own] = prepared(parts[1], 7), parts[2]
    keys, values = (np.repeat(each, heads // kv_heads, axis=1) for each in cache[donors.get(own, own)])
    scores = prepared(parts[0], 6).transpose(1, 0, 2) @ keys.transpose(1, 2, 0) * stated["attention_scale"]
    distances = np.subtract.outer(np.arange(len(stacked)), np.arange(len(stacked)))
    window = stated["sliding_window_size"] if stated["sliding_window_size"] > 0 else len(stacked)
    weights = _softmax(np.where((distances >= 0) & (distances < window), scores, -np.inf))
    attended: Array = (weights @ values.transpose(1, 0, 2)).transpose(1, 0, 2)
    return attended


def _rotated(heads: Array, angles: Array) -> Array:
    """`angles` has each token's cosines and then its sines. Dimensions past its width are not rotated."""
    cos, sin = np.split(angles[:, None], 2, axis=2)
    first, second, rest = np.split(heads, [cos.shape[2], angles.shape[1]], axis=2)
    return np.concatenate([first * cos - second * sin, second * cos + first * sin, rest], axis=2)


def _convolution(node: Node) -> Array:
    """Each channel's own filter over its last few tokens."""
    values, filters, bias = node.arrays(0, 1, 2)
    width = filters.shape[2]
    padded = np.pad(values, [(width - 1, 0), (0, 0)])
    convolved: Array = bias + sum(padded[tap : tap + len(values)] * filters[:, 0, tap] for tap in range(width))
    return convolved


def _gated_delta_rule(node: Node) -> Array:
    queries, keys, values, decay_inputs, write_inputs, log_rates, bias = node.arrays(*range(7))
    queries, keys = (
        np.repeat(each / np.sqrt((each * each).sum(2, keepdims=True) + L2_EPSILON), values.shape[1] // each.shape[1], 1)
        for each in (queries, keys)
    )
    decays, strengths = np.exp(-np.exp(log_rates) * _softplus(decay_inputs + bias)), _sigmoid(write_inputs)
    state, outputs = np.zeros((*keys.shape[1:], values.shape[2]), F32), np.empty_like(values)
    for token in range(len(values)):
        state *= decays[token, :, None, None]
        correction = (values[token] - (keys[token, :, None] @ state)[:, 0]) * strengths[token, :, None]
        state += keys[token, :, :, None] * correction[:, None]
        outputs[token] = (queries[token, :, None] @ state)[:, 0]
    scaled: Array = outputs * keys.shape[2] ** -0.5
    return scaled


def _mamba(node: Node) -> Array:
    values, rates, writes, reads, skips, steps, bias = node.arrays(*range(7))
    steps = _softplus(steps + bias) if node.attributes["dt_softplus"] else steps + bias
    writes, reads = (np.repeat(each, values.shape[1] // node.attributes["ngroups"], 1) for each in (writes, reads))
    state, outputs = np.zeros((*values.shape[1:], writes.shape[2]), F32), values * skips[:, None]
    for token in range(len(values)):
        state *= np.exp(steps[token] * rates)[:, None, None]
        state += (steps[token, :, None] * values[token])[:, :, None] * writes[token, :, None]
        outputs[token] += (state @ reads[token, :, :, None])[:, :, 0]
    scanned: Array = outputs
    return scanned


def _experts(node: Node) -> Array:
    if (activation := node.attributes["activation_type"]) != SWIGLU[node.kind]:
        raise CheckFailed(CHECK, f"{node.kind} has the activation {activation}, which the gate does not know.")
    router_logits, tokens = node.arrays(0, 1)
    chosen = np.argsort(-router_logits, axis=1, kind="stable")[:, : node.attributes["top_k"]]
    shares = np.take_along_axis(_softmax(router_logits), chosen, axis=1)
    if node.attributes.get("norm_topk_prob", 1):
        shares /= shares.sum(axis=1, keepdims=True)
    mixed = np.zeros_like(tokens)
    for number in np.unique(chosen).tolist():
        rows, ranks = np.nonzero(chosen == number)
        gate, up, down = (matrix.whole() for matrix in _expert(node, number))
        gates = tokens[rows] @ gate.T
        mixed[rows] += (gates * _sigmoid(gates) * (tokens[rows] @ up.T)) @ down.T * shares[rows, ranks, None]
    return mixed


def _expert(node: Node, number: int) -> list[Tensor]:
    """Returns one expert's gate, up and down matrices."""
    width, inner = node.attributes["hidden_size"], node.attributes["moe_inter_size"]
    if node.kind == INT4_EXPERTS:
        _check_group(node, "quantization_group_size", 2)
        first, second = (partial(_marlin_matrix, node.constant(at), node.constant(at + 1), number) for at in (2, 4))
    else:
        first, second = partial(_gate_above_up, node.constant(2), number), partial(_one_of, node.constant(3), number)
    label = f"Expert {number} of {node.inputs[2].rpartition('.')[0]}"
    gate, up = cut(made_whole((2 * inner, width), first, label), [inner, inner])
    return [gate, up, made_whole((width, inner), second, label)]


def _one_of(stack: Tensor, expert: int) -> Array:
    matrix: Array = stack.read(expert, expert + 1)[0].astype(F32)
    return matrix


def _gate_above_up(stack: Tensor, expert: int) -> Array:
    runs = _one_of(stack, expert).reshape(-1, 2, INTERLEAVED_ROWS, stack.shape[2])
    return np.concatenate([runs[:, 1], runs[:, 0]]).reshape(stack.shape[1:])


def _marlin_matrix(codes: Tensor, scales: Tensor, expert: int) -> Array:
    """Decodes one expert's matrix from the layout of the Marlin kernel."""
    groups, outputs = scales.shape[1:]
    # The axes step by 16 inputs, 64 outputs, 1 output, 2 inputs, 16 outputs, and within a word by 1 input, 8 outputs
    # and 8 inputs.
    tiles = _signed_codes(codes.read(expert, expert + 1)).reshape(-1, outputs // 64, 8, 4, 4, 2, 2, 2)
    steps = tiles.transpose(1, 4, 6, 2, 0, 7, 3, 5).reshape(outputs, groups, KERNEL_GROUP)
    # The scales are transposed in squares, which are smaller where a row has only one.
    squares = scales.read(expert, expert + 1).reshape((-1, 8, 8) if groups > 1 else (-1, 4, 4, 2)).swapaxes(1, 2)
    values: Array = steps * squares.reshape(groups, outputs).T.astype(F32)[..., None]
    return values.reshape(outputs, -1)


def _tiled_matrix(node: Node) -> Tensor:
    outputs, inputs = node.attributes["gemm_n"], node.attributes["gemm_k"]
    codes, scales = node.constant(1), node.constant(2)
    _check_group(node, "group_size", 1)

    def decode() -> Array:
        # The axes step by 128 outputs, 64 inputs, 16 inputs, 64 outputs, 1 output, 2 inputs, and within a word by
        # 1 input, 32 outputs and 8 inputs.
        tiles = _signed_codes(codes.whole()).reshape(-1, inputs // 64, 4, 2, 32, 4, 2, 2, 2)
        steps = tiles.transpose(0, 3, 7, 4, 1, 2, 8, 5, 6).reshape(-1, inputs // KERNEL_GROUP, KERNEL_GROUP)[:outputs]
        values: Array = steps * scales.whole().T.astype(F32)[..., None]
        return values.reshape(outputs, inputs)

    return made_whole((outputs, inputs), decode, node.inputs[1])


def _check_group(node: Node, attribute: str, position: int) -> None:
    if (group := node.attributes[attribute]) != KERNEL_GROUP:
        detail = f"has groups of {group}, and Edge-LLM's kernels read groups of {KERNEL_GROUP}."
        raise CheckFailed(CHECK, f"{node.inputs[position]} {detail}")


def _signed_codes(packed: Array) -> Array:
    pairs = packed.view(np.uint8)
    return np.stack([pairs & 15, pairs >> 4], axis=-1).view(np.int8) - np.int8(8)


def _normed(values: Array, epsilon: float) -> Array:
    normed: Array = values / np.sqrt(np.mean(values * values, axis=-1, keepdims=True) + epsilon)
    return normed


def _softmax(scores: Array) -> Array:
    powers = np.exp(scores - scores.max(axis=-1, keepdims=True))
    shares: Array = powers / powers.sum(axis=-1, keepdims=True)
    return shares


def _softplus(values: Array) -> Array:
    smooth: Array = np.logaddexp(0, values)
    return smooth


def _sigmoid(values: Array) -> Array:
    shares: Array = np.exp(-_softplus(-values))
    return shares


STATELESS: dict[str, Callable[[Node], Array]] = {
    "causal_conv1d": _convolution,
    "gated_delta_net": _gated_delta_rule,
    "update_ssm_state": _mamba,
    "QkvConcatPlugin": lambda node: np.concatenate(node.arrays(0, 1, 2), axis=-1),
    INT4_MATMUL: lambda node: node.arrays(0)[0] @ _tiled_matrix(node).whole().T,
    INT4_EXPERTS: _experts,
    FLOAT16_EXPERTS: _experts,
}
"""The plugins that need nothing from another layer."""
