"""The checks on a projector that llama.cpp's converter has written."""

import math
from pathlib import Path

import numpy as np

from weightsmith.evaluate.reference.vision_records import (
    MOST_ERROR,
    Embeddings,
    ExpectedPictures,
    ObservedPictures,
    relative_error,
)
from weightsmith.model.gguf.file import read_gguf
from weightsmith.model.gguf.projector import find_projector
from weightsmith.model.tokenizer import Tokenizer
from weightsmith.records.verdict import CheckFailed, Verdict

CHECK = "image embeddings"
# It leaves room for another resampling filter. Patches with rows and columns swapped give 0.17.
MOST_RESAMPLED_ERROR = 0.1


def check_pictures(tokenizer: Tokenizer, inputs: Path, verdict: Verdict) -> None:
    """Holds libmtmd's image embeddings against transformers', and warns where its prompt differs."""
    if (path := find_projector(inputs / "artifact")) is None:
        raise CheckFailed("projector", "The model has a vision part, and the artifact has no mmproj file.")
    expected, observed = ExpectedPictures.read(inputs / "reference"), ObservedPictures.read(inputs / "observed")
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
