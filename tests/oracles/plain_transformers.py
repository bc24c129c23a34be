"""The runner and all that is written on it, held against a model that transformers has loaded whole.

Each figure is a relative error. The whole model is watched with ordinary hooks, and its parameters get their names
from the code with which transformers saves them.
"""

import tempfile
from itertools import cycle
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from transformers.core_model_loading import revert_weight_conversion
from transformers.pytorch_utils import Conv1D

from weightsmith.evaluate.reference.answers import Question
from weightsmith.evaluate.reference.expected import Window
from weightsmith.quantize import sampling, sensitivity
from weightsmith.running.dataflow import trace_dataflow
from weightsmith.running.lockstep import Lockstep, Text, next_weight
from weightsmith.running.products import product
from weightsmith.running.runner import load_runner
from weightsmith.running.workers import Workers

OPENING = [5, 6, 7]
# Past the miniatures' sliding windows.
TOKENS = 72


def error(found, wanted):
    wanted = np.asarray(wanted)
    return float(np.linalg.norm(found - wanted) / np.linalg.norm(wanted))


def logits_error(runner, model, texts):
    windows, wanted = [Window(0, ids) for ids in texts], [model(torch.tensor([ids])).logits[0] for ids in texts]
    errors = list(map(error, runner.all_logits(windows), wanted))
    return max(*errors, error(runner.logits(windows[0], [9, 3]), wanted[0][[9, 3]]))


def answers(runner, model, texts):
    """Ours in one padded batch, of which the first ends at a stop id. Theirs one at a time, with no cache."""
    prompts, wanted = [texts[0][:9], texts[1][:4]], []
    for prompt in prompts:
        ids = list(prompt)
        for _ in range(5):
            ids.append(int(model(torch.tensor([ids])).logits[0, -1].argmax()))
        wanted.append(ids[len(prompt) :])
    stop = wanted[0][3]
    found = runner.answers([Question("", prompts[0], 5, [stop], []), Question("", prompts[1], 5, [], [])])
    return found, [wanted[0][: wanted[0].index(stop)], wanted[1]]


def draw_error(runner, model, pool):
    """How far a random number lies outside its token's share of the whole model's distribution."""
    sampling.TEXT_TOKENS = TOKENS
    texts = sampling.write_texts(runner, cycle([OPENING]), 2 * TOKENS, [], pool)
    draws = np.random.default_rng(sampling.SEED).random((TOKENS - 1, len(texts))).T
    misses = []
    for ids, own in zip(texts, draws, strict=True):
        shares = model(torch.tensor([ids])).logits[0].double().softmax(-1).numpy()
        for position in range(len(OPENING), len(ids)):
            row, draw = shares[position - 1], own[position - 1]
            misses.append(max(row[: ids[position]].sum() - draw, draw - row[: ids[position] + 1].sum()))
    return max(misses)


def stored_names(model, parameter, stored):
    """What transformers would save the parameter as."""
    values = model.get_parameter(parameter)
    aliases = [name for name, each in model.named_parameters(remove_duplicate=False) if each is values]
    saved = [name for alias in aliases for name in revert_weight_conversion(model, {alias: values})]
    names = [name for each in (*saved, *aliases) for name in (each, f"{each}_blocks") if name in stored]
    assert names, parameter
    return list(dict.fromkeys(names))


def watch_inputs(model, stored):
    """Returns a dictionary that fills with each matrix's inputs, by its name and its number in a stack."""
    seen = {}

    def note(name, expert, inputs):
        seen.setdefault((name, expert), []).append(inputs.flatten(0, -2).clone())

    def note_linear(path, given):
        # Parts of one stored matrix all read its input.
        (name,) = stored_names(model, f"{path}.weight", stored)
        if not any(torch.equal(given[0].flatten(0, -2), each) for each in seen.get((name, None), ())):
            note(name, None, given[0])

    def note_experts(path, block, given):
        states, chosen = given[0].flatten(0, -2), given[1]
        first = "gate_up_proj" if hasattr(block, "gate_up_proj") else "up_proj"
        for expert in range(len(block.down_proj)):
            own, weight = states[(chosen == expert).any(dim=-1)], getattr(block, first)[expert]
            inner = own @ weight + block.gate_up_proj_bias[expert] if block.is_transposed else own @ weight.T
            inner = block._apply_gate(inner) if first == "gate_up_proj" else block.act_fn(inner)
            for part, inputs in ((first, own), ("down_proj", inner)):
                names = stored_names(model, f"{path}.{part}", stored)
                apart = [name for name in names if f"experts.{expert}." in name]
                for name in apart or names:
                    note(name, None if apart else expert, inputs)

    for path, module in model.named_modules():
        if isinstance(module, torch.nn.Linear | Conv1D):
            module.register_forward_pre_hook(lambda _, given, path=path: note_linear(path, given))
        elif path.endswith(".experts"):
            module.register_forward_pre_hook(lambda block, given, path=path: note_experts(path, block, given))
    return seen


def lockstep_inputs(runner, texts, pool):
    """Returns each matrix's inputs at its one turn, as `watch_inputs` names them."""
    found, turns = {}, []
    with Lockstep(runner, pool) as lockstep:
        started = [lockstep.start(Text(number), ids) for number, ids in enumerate(texts)]
        while (weight := next_weight(started)) is not None:
            assert not any(weight is each for each in turns), weight.origin.parameter
            turns.append(weight)
            waiting = [text for text in started if text.product and text.product.weight is weight]
            for matrix in weight.matrices:
                found[matrix.name, matrix.expert] = torch.cat([text.product.inputs for text in waiting])
            lockstep.go_on(waiting, lambda text: product(*vars(text.product).values()))
    return found


def input_errors(runner, model, texts, stored, pool):
    """By their Hessians, since an expert may get its tokens in any order."""
    seen, found, errors = watch_inputs(model, stored), lockstep_inputs(runner, texts, pool), {}
    for ids in texts:
        model(torch.tensor([ids]))
    for key, pieces in seen.items():
        if len(inputs := torch.cat(pieces)):
            errors[str(key)] = error((found[key].T @ found[key]).numpy(), inputs.T @ inputs)
        else:
            assert key not in found, key
    return errors


def dataflow(runner, model, ids):
    """The first layer's, by the names within it, and any readers whose inputs differ in the whole model."""
    found, seen = trace_dataflow(runner, ids), {}
    for path, module in model.named_modules():
        if f"{path}.weight" in found.readers:
            module.register_forward_pre_hook(lambda _, given, path=path: seen.update({f"{path}.weight": given[0]}))
    model(torch.tensor([ids]))
    groups = sorted({tuple(each) for each in found.readers.values() if len(each) > 1})
    inputs = {group: [seen[name].flatten() for name in group if name in seen] for group in groups}
    layer = next(f"{path}." for path, module in runner.module.named_modules() if module is runner.layers[0])

    def within(name):
        return name.removeprefix(layer).removesuffix(".weight")

    return {
        "readers": [list(map(within, group)) for group in groups if group[0].startswith(layer)],
        "unlike readers": [group for group, own in inputs.items() if not all(map(torch.equal, own, own[1:]))],
        "residual factors": {within(n): each for n, each in found.residual_factors.items() if n.startswith(layer)},
    }


def send_gradients_back(model, ids):
    """From tokens that are drawn with the random numbers of ours."""
    logits = model.requires_grad_()(torch.tensor([ids]), use_cache=False).logits[0]
    draws = torch.rand(len(ids), 1, generator=torch.Generator().manual_seed(sensitivity.SEED))
    drawn = torch.searchsorted(logits.detach().softmax(-1).cumsum(-1), draws)[:, 0]
    torch.nn.functional.cross_entropy(logits, drawn, reduction="sum").backward()


def measured(runner, ids, folder, pool):
    folder = Path(tempfile.mkdtemp(dir=folder))
    sensitivity.measure_sensitivities(runner, [ids], folder, pool)
    return sensitivity.Sensitivities(folder)


def weighted_sum(vectors, weights):
    return (vectors.T * weights) @ vectors


def sensitivity_errors(runner, model, ids, scratch, pool):
    """Against autograd's gradient at the output of each linear layer, and of the embedding."""
    found, seen, errors = measured(runner, ids, scratch, pool), {}, {}

    def note(path, given, output):
        inputs = given[0].detach().flatten(0, -2)
        output.register_hook(lambda gradients: seen.update({path: (inputs, gradients.flatten(0, -2))}))

    head, table = model.get_output_embeddings(), model.get_input_embeddings()
    for path, module in model.named_modules():
        if isinstance(module, torch.nn.Linear | Conv1D) or module is table:
            module.register_forward_hook(lambda _, given, output, path=path: note(path, given, output))
    send_gradients_back(model, ids)
    uses_of_table = []
    for path, (inputs, gradients) in seen.items():
        module, weight = model.get_submodule(path), runner.module.get_submodule(path).weight
        # Gemma scales the rows inside its embedding.
        gradients = gradients * getattr(module, "embed_scale", 1)
        sizes = gradients.norm(dim=1)
        if not sizes.any():
            continue
        if module is table:
            uses_of_table.append((weighted_sum(gradients, 1 / sizes), sizes.square().sum()))
            continue
        rows = (gradients.square().T @ inputs.square()).sum(dim=1)
        errors[f"{path} tokens"] = error(found.of_tokens(weight.origin.parameter).numpy(), sizes.square())
        if module.weight is table.weight:
            uses_of_table.append((weighted_sum(inputs, sizes), rows.sum()))
            continue
        errors[f"{path} rows"] = error(found.of_rows(weight).numpy(), rows / len(ids))
        blocks = list(found.of_outputs(weight, np.arange(len(rows))))
        assert sum(len(places) for places, _ in blocks) == (0 if module is head else len(rows)), path
        for places, hessian in blocks:
            wanted = weighted_sum(gradients[:, places], torch.where(sizes > 0, 1 / sizes, 0))
            errors[f"{path} outputs from {places[0]}"] = error(hessian.numpy(), wanted)
    wanted = sum(hessian * share / hessian.trace() for hessian, share in uses_of_table)
    return errors | {"table": error(found.of_table(runner.module.get_input_embeddings().weight).numpy(), wanted)}


def expert_errors(runner, model, scratch, pool):
    """For one token, which leaves some experts out, the Fisher information is the square of each weight's gradient."""
    blocks = {path: block for path, block in model.named_modules() if path.endswith(".experts")}
    if not blocks:
        return {}
    found, errors = measured(runner, [9], scratch, pool), {}
    send_gradients_back(model, [9])
    for path, block in blocks.items():
        for key, stack in block.named_parameters(prefix=path):
            if stack.ndim == 3:
                fishers = stack.grad.square().sum(dim=1 if block.is_transposed else 2)
                for expert, fisher in zip(runner.module.get_parameter(key).experts, fishers, strict=True):
                    rows = found.of_rows(expert)
                    errors[f"{key} {expert.expert}"] = error(rows.numpy(), fisher) if fisher.any() else rows is not None
    return errors


def judge(folder, scratch, pool):
    stored = {name for path in folder.glob("*.safetensors") for name in load_file(path)}
    runner, texts = load_runner(folder), torch.randint(8, 700, (2, TOKENS)).tolist()
    settings = {"dtype": torch.float32, "attn_implementation": "eager", "experts_implementation": "eager"}

    def whole():
        return type(runner.module).from_pretrained(folder, **settings).requires_grad_(False)

    model = whole()
    found = {"logits": logits_error(runner, model, texts), "answers": answers(runner, model, texts)}
    found["draws"] = draw_error(runner, model, pool)
    found["inputs"] = input_errors(runner, model, texts, stored, pool)
    found["inputs of a token"] = input_errors(runner, whole(), [[9]], stored, pool)
    found["sensitivities"] = sensitivity_errors(runner, whole(), texts[0], scratch, pool)
    found["experts"] = expert_errors(runner, whole(), scratch, pool)
    return found | dataflow(runner, whole(), texts[0])


def answer(folders):
    torch.manual_seed(0)
    with Workers(2) as pool, tempfile.TemporaryDirectory() as scratch:
        return {name: judge(Path(folder), scratch, pool) for name, folder in folders.items()}
