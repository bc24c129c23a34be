"""Finds out, by running a few tokens, which matrices read one input and which add to the residual stream."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from weightsmith.running.lockstep import PROBE_TOKENS, expert_number, layer_input
from weightsmith.running.products import Weight
from weightsmith.running.runner import Runner


@dataclass(frozen=True)
class Dataflow:
    """By the parameters' names. Routed experts are left out."""

    readers: dict[str, list[str]] = field(default_factory=dict)
    """The matrices that read the same input one after the other, as q, k and v do, each itself included."""
    residual_factors: dict[str, float] = field(default_factory=dict)
    """For a matrix whose output is added straight to the residual stream, as most o_proj are: with what factor."""


def trace_dataflow(runner: Runner, ids: Sequence[int]) -> Dataflow:
    """Runs the start of a text, with every product cut out of the autograd graph.

    A layer then passes a gradient back unchanged, but for a factor, to just its own input and to the outputs that are
    added to that. A norm in between, as in Gemma, changes its direction.
    """
    found = Dataflow()
    cuts: list[tuple[str, Any]] = []
    last_inputs: Any = None
    readers: list[str] = []

    def cut(weight: Weight, inputs: Any, is_transposed: bool) -> Any:
        nonlocal last_inputs, readers
        outputs = weight.products.multiply(inputs.detach(), weight.rows(is_transposed))
        if expert_number(weight) is not None:
            return outputs
        if last_inputs is None or not torch.equal(last_inputs, inputs):
            last_inputs, readers = inputs.detach().clone(), []
        readers.append(weight.origin.parameter)
        found.readers[weight.origin.parameter] = readers
        cuts.append((weight.origin.parameter, outputs.requires_grad_()))
        return outputs.clone()

    def probe(layer: Any, /, *arguments: Any, **keywords: Any) -> Any:
        cuts.clear()
        entering = layer_input(arguments, keywords).detach().requires_grad_()
        with torch.enable_grad():
            given = (entering.clone(), *arguments[1:]) if arguments else ()
            output = type(layer).forward(layer, *given, **keywords | ({} if given else {"hidden_states": entering}))
        leaving = output if torch.is_tensor(output) else output[0]
        sent = torch.randn(leaving.shape, generator=torch.Generator().manual_seed(0))
        ends = [entering, *(outputs for _, outputs in cuts)]
        gradients = torch.autograd.grad(leaving, ends, runner.placed(sent), allow_unused=True, retain_graph=True)
        of_input, *of_outputs = (_factor(each, sent) for each in gradients)
        for (name, _), factor in zip(cuts, of_outputs, strict=True):
            if of_input and factor:
                found.residual_factors[name] = factor / of_input
        return output

    with ExitStack() as stack, runner.products.taken_over(cut), torch.no_grad():
        for layer in runner.layers:
            layer.forward = partial(probe, layer)
            stack.callback(delattr, layer, "forward")
        runner.forward(ids[:PROBE_TOKENS])
    return found


def _factor(gradient: Any, sent: Any) -> float:
    """Returns the number that the gradient is `sent` times, or 0 if there is none."""
    if gradient is None or gradient.numel() != sent.numel():
        return 0.0
    gradient, sent = gradient.cpu().flatten(), sent.flatten()
    factor = float(gradient @ sent / (sent @ sent))
    return factor if (gradient - factor * sent).norm() <= 1e-3 * gradient.norm() else 0.0
