"""The quantiser's walk, held against a model that transformers has loaded whole with the decoded codes."""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from quantising import Calibration, digests
from safetensors.torch import load_file, save_file

from weightsmith.model.quantized import read_decoded
from weightsmith.model.tensor_map import as_matrix, mapped_tensor
from weightsmith.model.tensors import widened
from weightsmith.quantize.finished import Finished
from weightsmith.quantize.search import Codec
from weightsmith.quantize.sensitivity import Sensitivities
from weightsmith.quantize.streams import Inputs, Streams
from weightsmith.running.runner import load_runner
from weightsmith.running.workers import Workers

# The first is past the miniatures' sliding windows, and the last leaves some experts out.
LENGTHS = (72, 40, 1)


def with_values(folder, calibration, values):
    """Returns the whole model with these matrices, which are laid out as the map says."""
    weights = load_file(folder / "model.safetensors")
    for name, own in values.items():
        (piece,) = calibration.map[name].pieces
        own = (own / np.float32(piece.scale))[np.ix_(np.argsort(piece.rows), np.argsort(piece.columns))]
        weights[name] = torch.from_numpy(own.T if piece.transposed else own).reshape(weights[name].shape).contiguous()
    copy = Path(tempfile.mkdtemp(dir=calibration.inputs))
    shutil.copy(folder / "config.json", copy)
    save_file(weights, copy / "model.safetensors", {"format": "pt"})
    settings = {"dtype": torch.float32, "attn_implementation": "eager", "experts_implementation": "eager"}
    return type(calibration.runner.module).from_pretrained(copy, **settings).requires_grad_(False)


def run(model, windows):
    """Returns the head's inputs and the log probabilities."""
    states = []
    with model.get_output_embeddings().register_forward_pre_hook(lambda _, given: states.append(given[0][0])):
        logits = torch.cat([model(torch.tensor([ids])).logits[0] for ids in windows])
    return torch.cat(states), logits.log_softmax(-1)


def decoded(codes):
    return {name: tensor.whole() for name, tensor in read_decoded(codes).items()}


def kl(exact, found):
    return float((exact.exp() * (exact - found)).sum(-1).mean())


def error(found, wanted):
    return float((found - wanted).norm() / wanted.norm())


def watched_codes(calibration, name, layers):
    """Returns the codes, and what the head is given in both streams. Notes each layer in which a matrix has a turn."""
    stops, seen = Streams.stops, {}

    def watched(streams, changed):
        for stop in stops(streams, changed):
            if stop.weight is calibration.runner.head:
                seen.update(rounded=torch.cat(stop.inputs.values), source=torch.cat(stop.inputs.in_source))
            elif streams.rounded[0].residual is not None:
                layers.add(streams.rounded[0].layers_done)
            yield stop

    with patch.object(Streams, "stops", watched):
        return calibration.codes(name), seen


def resumed(calibration, codes):
    """Stops a run after the first matrix of the last layer, and starts it again."""
    save, join, last = Finished.save, Finished._join, len(calibration.runner.layers) - 1

    def save_and_stop(finished, *arguments):
        save(finished, *arguments)
        if finished.read_activations("cpu")[0] == last:
            raise KeyboardInterrupt

    def join_and_stop(finished, *arguments):
        with patch.object(Path, "unlink", side_effect=KeyboardInterrupt):
            join(finished, *arguments)

    at_each_layer = patch("weightsmith.quantize.round.SECONDS_BETWEEN_SAVES", 0)
    with at_each_layer, patch.object(Finished, "save", save_and_stop), suppress(KeyboardInterrupt):
        calibration.codes("resumed")
    left = digests(calibration.inputs / "resumed")
    # The second run is cut off too, while it joins the parts' files.
    with patch.object(Finished, "_join", join_and_stop), suppress(KeyboardInterrupt):
        watched_codes(calibration, "resumed", layers := set())
    again = calibration.codes("resumed")
    return {
        "was cut off": "activations.pt" in left and not digests(codes).keys() <= left.keys(),
        "is the same": digests(again) == digests(codes),
        "skipped": layers == {last},
    }


def judge(folder, kernel, root, pool):
    windows = [torch.randint(8, 700, (length,)).tolist() for length in LENGTHS]
    calibration = Calibration(folder, load_runner(folder), windows, kernel, root, pool)
    calibration.sensitivities()
    codes, seen = watched_codes(calibration, "codes", set())
    grid, tensors = calibration.grid, calibration.tensors
    source = {n: widened(as_matrix(mapped_tensor(each, tensors)).whole()) for n, each in calibration.map.items()}
    plain = {name: Codec(grid, Path(kernel)).round(rows, None).values(grid) for name, rows in source.items()}
    (exact_states, exact), (states, ours), (_, plainly) = (
        run(with_values(folder, calibration, values), windows) for values in ({}, decoded(codes), plain)
    )
    uncalibrated = (load_file(path) for path in codes.glob("*.plain.safetensors"))
    return {
        "streams": {"source": error(seen["source"], exact_states), "rounded": error(seen["rounded"], states)},
        "kl": {"calibrated": kl(exact, ours), "plain": kl(exact, plainly)},
        "plain": sorted(name for file in uncalibrated for name in file if name.endswith(".codes")),
        "unmeasured": sorted(calibration.map.keys() - calibration.losses().keys()),
        "other files": [name for name in digests(codes) if not name.endswith(".safetensors")],
        "resumed": resumed(calibration, codes),
    }


def ablations(folder, kernel, root, pool):
    """Returns the KL on an unseen text: with all of the method, without each of two parts, and in bfloat16."""
    # The turns gain 2 to 3% here. A far shorter text misleads them, and its KL is as noisy as that.
    seen, unseen = torch.randint(8, 700, (2, 64, 128)).tolist()
    calibration = Calibration(folder, load_runner(folder), seen, kernel, root, pool)
    calibration.sensitivities()
    codes = {"all": calibration.codes()}
    with patch.object(Inputs, "correction", None):
        codes["no correction"] = calibration.codes("no correction")
    with patch.object(Sensitivities, "of_outputs", lambda *_: []):
        codes["no turns"] = calibration.codes("no turns")
    rough = Calibration(folder, load_runner(folder), seen, kernel, root, pool)
    rough.runner.products.factor_type = torch.bfloat16
    rough.sensitivities()
    codes["bfloat16"] = rough.codes()
    _, exact = run(with_values(folder, calibration, {}), unseen)
    models = {name: with_values(folder, calibration, decoded(each)) for name, each in codes.items()}
    return {name: kl(exact, run(model, unseen)[1]) for name, model in models.items()}


def answer(question, folders, kernel):
    find, found = {"judge": judge, "ablations": ablations}[question], {}
    with Workers(2) as pool, tempfile.TemporaryDirectory() as root:
        for name, folder in folders.items():
            torch.manual_seed(0)
            found[name] = find(Path(folder), kernel, root, pool)
    return found
