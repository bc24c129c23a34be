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
from weightsmith.quantize.measure import measure_hessians

from weightsmith.evaluate.reference.answers import Question
from weightsmith.evaluate.reference.expected import Window
from weightsmith.quantize import sampling, sensitivity
from weightsmith.quantize.hessians import Hessians
from weightsmith.running.device import workers
from weightsmith.running.runner import load_runner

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
            for part, inputs in ((first, states.repeat(chosen.shape[-1], 1)), ("down_proj", inner)):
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


def hessian_errors(runner, model, texts, stored, pool):
    seen, errors = watch_inputs(model, stored), {}
    for ids in texts:
        model(torch.tensor([ids]))
    with tempfile.TemporaryDirectory() as folder:
        measure_hessians(runner, texts, Path(folder), pool)
        hessians = Hessians(Path(folder))
        for (name, expert), pieces in seen.items():
            inputs, key = torch.cat(pieces), hessians.key(name, expert)
            if not len(inputs):
                assert key is None, name
                continue
            wanted = inputs.T @ inputs
            if len(inputs) < sum(map(len, texts)):
                wanted = torch.lerp(wanted.diag().diag(), wanted, len(inputs) / (len(inputs) + len(wanted)))
            errors[f"{name} {expert}"] = error(hessians.read(key), wanted)
    return errors


def send_gradients_back(model, ids):
    """From tokens that are drawn with the random numbers of ours."""
    logits = model.requires_grad_()(torch.tensor([ids]), use_cache=False).logits[0]
    draws = torch.rand(len(ids), 1, generator=torch.Generator().manual_seed(sensitivity.SEED))
    drawn = torch.searchsorted(logits.detach().softmax(-1).cumsum(-1), draws)[:, 0]
    torch.nn.functional.cross_entropy(logits, drawn, reduction="sum").backward()


def fisher_error(found, fisher):
    if not fisher.any():
        return float(found.rows.any() or found.columns.any())
    return max(error(found.rows, fisher.sum(-1)), error(found.columns, fisher.sum(-2)))


def sensitivity_errors(runner, model, ids, stored, pool):
    """Against autograd's gradient at each linear layer's output."""
    found, seen = sensitivity.measure_sensitivities(runner, [ids], pool), {}

    def note(path, given, output):
        inputs = given[0].detach().flatten(0, -2).square()
        output.register_hook(lambda gradients: seen.update({path: gradients.flatten(0, -2).square().T @ inputs}))

    for path, module in model.named_modules():
        if isinstance(module, torch.nn.Linear | Conv1D) and module is not model.get_output_embeddings():
            module.register_forward_hook(lambda _, given, output, path=path: note(path, given, output))
    send_gradients_back(model, ids)
    fishers = {stored_names(model, f"{path}.weight", stored)[0]: each / len(ids) for path, each in seen.items()}
    return {name: fisher_error(found[name], fisher) for name, fisher in fishers.items()}


def expert_errors(runner, model, stored, pool):
    """For one token, which leaves some experts out, the Fisher information is the square of each weight's gradient."""
    blocks = {path: block for path, block in model.named_modules() if path.endswith(".experts")}
    if not blocks:
        return {}
    found, errors = sensitivity.measure_sensitivities(runner, [[9]], pool), {}
    send_gradients_back(model, [9])
    for path, block in blocks.items():
        for key, stack in block.named_parameters(prefix=path):
            if stack.ndim == 3:
                fishers = {key: stack.grad.square().mT if block.is_transposed else stack.grad.square()}
                for name, fisher in revert_weight_conversion(model, fishers).items():
                    errors[name] = fisher_error(found[name if name in stored else f"{name}_blocks"], fisher)
    return errors


def replaced_error(runner, model, ids, pool):
    """Halves a matrix of the first layer and of the last, when it is too late for the first."""
    last = next(each for each in runner.layers[-1].parameters() if each.ndim == 2)
    first = next(each for each in runner.layers[0].parameters() if each.ndim == 2)
    with runner.walk([ids], pool) as walk:
        walk.advance()
        for weight in (first, last):
            name = weight.matrices[0].name
            runner.weights[name] = (runner.weights[name]() / 2).detach
        (output,) = walk.outputs()
    model.get_parameter(last.origin.parameter).div_(2)
    return error(output.logits[0].numpy(), model(torch.tensor([ids])).logits[0])


def judge(folder, pool):
    stored = {name for path in folder.glob("*.safetensors") for name in load_file(path)}
    runner, texts = load_runner(folder), torch.randint(8, 700, (2, TOKENS)).tolist()
    settings = {"dtype": torch.float32, "attn_implementation": "eager", "experts_implementation": "eager"}

    def whole():
        return type(runner.module).from_pretrained(folder, **settings).requires_grad_(False)

    model = whole()
    found = {"logits": logits_error(runner, model, texts), "answers": answers(runner, model, texts)}
    found["draws"] = draw_error(runner, model, pool)
    found["hessians"] = hessian_errors(runner, model, texts, stored, pool)
    found["hessians of a token"] = hessian_errors(runner, whole(), [[9]], stored, pool)
    found["sensitivities"] = sensitivity_errors(runner, whole(), texts[0], stored, pool)
    found["experts"] = expert_errors(runner, whole(), stored, pool)
    found["replaced"] = replaced_error(runner, whole(), texts[0], pool)
    return found


def answer(folders):
    torch.manual_seed(0)
    with workers(2) as pool:
        return {name: judge(Path(folder), pool) for name, folder in folders.items()}
