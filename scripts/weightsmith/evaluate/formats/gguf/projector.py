"""The checks on a projector file."""

import math
from pathlib import Path

import numpy as np

from weightsmith.base.jsonfiles import Json
from weightsmith.evaluate.checks.tensors import Stored, check_tensor, nearest
from weightsmith.evaluate.reference.picture import SLICES
from weightsmith.evaluate.reference.vision_records import (
    ExpectedVision,
    ObservedVision,
    read_expected_vision,
    read_observed_vision,
    relative_error,
)
from weightsmith.model.checkpoint import Vision
from weightsmith.model.gguf.file import GgufFile, read_gguf
from weightsmith.model.gguf.projector import SINUSOIDS, VERSIONS, find_projector, projector_names
from weightsmith.model.slices import cut, transposed
from weightsmith.model.tokenizer import Tokenizer
from weightsmith.model.vision import VisionSpec
from weightsmith.records.verdict import CheckFailed, Verdict

# ggml takes GELU from a float16 table, which gives under 1e-3. A fault in the wiring gives 0.1 or more.
MOST_EMBEDDING_ERROR = 0.01
# What stands around the overview and the slices. {0} is one of them.
PROMPTS = {
    "2.5": "<image>{0}</image><slice>" + "<image>{0}</image>" * SLICES + "</slice>",
    "2.6": "<image>{0}</image>" + "<slice>{0}</slice>" * SLICES,
}


def check_vision(vision: Vision, tokenizer: Tokenizer, inputs: Path, verdict: Verdict) -> None:
    """Holds MiniCPM-V's projector against the source: its keys, tensors, prompt and embeddings."""
    if (path := find_projector(inputs / "artifact")) is None:
        raise CheckFailed("projector", "The model has a vision part, and the artifact has no mmproj file.")
    file = read_gguf(path)
    expected, observed = read_expected_vision(inputs / "reference"), read_observed_vision(inputs / "observed")
    _check_settings(file.metadata, vision.spec, verdict)
    _check_tensors(file, vision, verdict)
    check_image_prompt(observed, vision.spec, tokenizer, verdict)
    check_embeddings(expected, observed, verdict)
    _warn_of_departures(expected, vision.spec, verdict)


def _check_settings(metadata: Json, spec: VisionSpec, verdict: Verdict) -> None:
    wanted = {
        "minicpmv_version": VERSIONS[spec.version],
        "minicpmv_query_num": spec.queries,
        "vision.block_count": spec.layers,
        "vision.attention.head_count": spec.heads,
        "vision.attention.layer_norm_epsilon": float(np.float32(spec.norm_eps)),
        "vision.image_size": spec.slice_size,
        "use_gelu": True,
    }
    for key, value in wanted.items():
        if (found := metadata.get(f"clip.{key}")) != value:
            raise CheckFailed(
                "projector settings", f"clip.{key} is {found}, and this MiniCPM-V {spec.version} needs {value}."
            )
    verdict.passed("projector settings", f"Version {wanted['minicpmv_version']}, with {spec.layers} layers.")


def _check_tensors(file: GgufFile, vision: Vision, verdict: Verdict) -> None:
    checked = {SINUSOIDS}
    for name, tensor in vision.tensors.items():
        labels = projector_names(name)
        if name == "resampler.proj":
            # The model multiplies by it from the right, and llama.cpp takes it for a linear layer's weight.
            name, tensor = f"{name}, transposed,", transposed(tensor)
        for label, part in zip(labels, cut(tensor, [tensor.shape[0] // len(labels)] * len(labels)), strict=True):
            if label not in file.tensors:
                raise CheckFailed("projector tensors", f"{label} is missing from the projector.")
            stored = file.tensors[label].decoded()
            check_tensor(name, part, Stored(label, stored, nearest(stored.dtype)))
            checked.add(label)
    if extra := sorted(file.tensors.keys() - checked):
        raise CheckFailed("projector tensors", f"{extra[0]} is in the projector, and the source has no such tensor.")
    verdict.passed("projector tensors", f"Each value of {len(checked) - 1} tensors is the nearest that its type has.")


def check_image_prompt(observed: ObservedVision, spec: VisionSpec, tokenizer: Tokenizer, verdict: Verdict) -> None:
    """Requires the markers that this version of MiniCPM-V puts around an image and its slices."""
    tokens = tokenizer.tokens()
    found = "".join(f"[{-id_}]" if id_ < 0 else tokens[id_] for id_ in observed.prompt.tolist())
    if found != (wanted := PROMPTS[spec.version].format(f"[{spec.queries}]")):
        raise CheckFailed(
            "image prompt", f"llama.cpp puts an image into the prompt as {found}, and the model as {wanted}."
        )
    verdict.passed("image prompt", f"An image of {SLICES} slices has the markers of MiniCPM-V {spec.version}.")


def check_embeddings(expected: ExpectedVision, observed: ObservedVision, verdict: Verdict) -> None:
    """Holds libmtmd's image embeddings against PyTorch's, with the same positions for the patches."""
    is_comparable = expected.embeddings.shape == observed.embeddings.shape
    error = relative_error(expected.embeddings, observed.embeddings) if is_comparable else math.inf
    detail = (
        f"Those of libmtmd have a relative RMS error of {error:.2g} from PyTorch's, with llama.cpp's positions for "
        f"the patches; the limit is {MOST_EMBEDDING_ERROR:g}."
    )
    verdict.require("image embeddings", error <= MOST_EMBEDDING_ERROR, detail)


def _warn_of_departures(expected: ExpectedVision, spec: VisionSpec, verdict: Verdict) -> None:
    if (error := relative_error(expected.own_embeddings, expected.embeddings[0])) > MOST_EMBEDDING_ERROR:
        verdict.warn(
            "patch positions",
            f"llama.cpp gives an image's patches other positions than MiniCPM-V {spec.version}'s own code does, "
            f"whatever the file says. That moves this model's image embeddings by {error:.0%} of their RMS.",
        )
    size = spec.slice_size
    verdict.warn(
        "image slices",
        f"llama.cpp prepares images differently from the model's own code: it stretches one within {size}×{size} to "
        f"that square, slices one as soon as a side is above {size}, and pads where the model would stretch.",
    )
