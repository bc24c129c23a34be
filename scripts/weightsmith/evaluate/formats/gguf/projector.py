"""The checks on a projector file: MiniCPM-V's, which we write, and those of llama.cpp's converter."""

import math

import numpy as np

from weightsmith.base.jsonfiles import Json
from weightsmith.base.step import Job
from weightsmith.evaluate.checks.tensors import Stored, check_tensor, nearest
from weightsmith.evaluate.reference.picture import SLICES
from weightsmith.evaluate.reference.vision_records import (
    MOST_ERROR,
    Embeddings,
    ExpectedPictures,
    ExpectedVision,
    ObservedPictures,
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
CHECK = "image embeddings"
# It leaves room for another resampling filter. Patches with rows and columns swapped give 0.17.
MOST_RESAMPLED_ERROR = 0.1


def check_vision(vision: Vision, tokenizer: Tokenizer, job: Job, verdict: Verdict) -> None:
    """Holds MiniCPM-V's projector against the source: its keys, tensors, prompt and embeddings."""
    if (path := find_projector(job.inputs / "artifact")) is None:
        raise CheckFailed("projector", "The model has a vision part, and the artifact has no mmproj file.")
    file = read_gguf(path)
    expected, observed = read_expected_vision(job.inputs / "reference"), read_observed_vision(job.scratch)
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


def check_pictures(tokenizer: Tokenizer, job: Job, verdict: Verdict) -> None:
    """Holds libmtmd's image embeddings against transformers', and warns where its prompt differs."""
    if (path := find_projector(job.inputs / "artifact")) is None:
        raise CheckFailed("projector", "The model has a vision part, and the artifact has no mmproj file.")
    expected, observed = ExpectedPictures.read(job.inputs / "reference"), ObservedPictures.read(job.scratch)
    plain, patterned = map(_least_error, expected.embeddings, observed.embeddings)
    if math.isinf(plain):
        raise CheckFailed(
            CHECK,
            f"libmtmd makes embeddings of the shape {observed.embeddings.shape[2:]} from a picture, and transformers "
            f"{expected.embeddings.shape[1:]}. Pass --text-only to convert the language model alone.",
        )
    detail = (
        f"Those of libmtmd have a relative RMS error of {plain:.2g} from transformers' on one colour, and of "
        f"{patterned:.2g} on a pattern; the limits are {MOST_ERROR:g} and {MOST_RESAMPLED_ERROR:g}."
    )
    verdict.require(CHECK, plain <= MOST_ERROR and patterned <= MOST_RESAMPLED_ERROR, detail)
    if patterned > MOST_ERROR:
        verdict.warn(
            "image resampling",
            "llama.cpp resizes a picture differently from the model's processor, "
            f"which moves the embeddings of a smooth pattern by {patterned:.0%} of their RMS.",
        )
    _compare_prompts(expected.prompt.tolist(), observed.prompt.tolist(), tokenizer, verdict)
    if read_gguf(path).metadata.get("clip.has_audio_encoder"):
        verdict.warn("audio", "The projector also holds an audio encoder, which the gate does not check.")


def _least_error(wanted: Embeddings, slices: Embeddings) -> float:
    side = math.isqrt(len(wanted))
    if side > 1 and slices.shape[1] == len(wanted) + side - 1:
        # For Pixtral's projector, llama.cpp counts the token between two rows of patches as part of the image.
        slices = np.delete(slices, np.s_[side :: side + 1], axis=1)
    errors = [relative_error(wanted, each) for each in slices if each.shape == wanted.shape]
    return min((error for error in errors if math.isfinite(error)), default=math.inf)


def _compare_prompts(wanted: list[int], found: list[int], tokenizer: Tokenizer, verdict: Verdict) -> None:
    check, tokens = "image prompt", tokenizer.tokens()
    if not wanted:
        verdict.warn(check, "transformers can't make a chat prompt with an image, so llama.cpp's was not compared.")
    elif wanted == found:
        verdict.passed(check, "An image has the same tiles, count of tokens and markers as in transformers.")
    else:
        first = next((n for n, pair in enumerate(zip(wanted, found, strict=False)) if pair[0] != pair[1]), 0)
        theirs, ours = (
            "".join(f"[{-id_} image tokens]" if id_ < 0 else tokens[id_] for id_ in ids[max(first - 1, 0) : first + 4])
            for ids in (wanted, found)
        )
        sizes = [sum(max(-id_, 1) if id_ < 0 else 1 for id_ in ids) for ids in (found, wanted)]
        verdict.warn(
            check,
            "llama.cpp puts a picture into the prompt differently from the model's processor, "
            f"as {sizes[0]} tokens and not {sizes[1]}. It first has {ours!r} where the processor has {theirs!r}.",
        )
