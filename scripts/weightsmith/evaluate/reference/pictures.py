"""What a vision model of transformers makes of two pictures, prepared by its own processor."""

import inspect
from itertools import groupby
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from weightsmith.base.errors import UserError
from weightsmith.evaluate.reference import chat
from weightsmith.evaluate.reference.picture import Pixels
from weightsmith.evaluate.reference.vision_records import IMAGE_MARK, Embeddings, ExpectedPictures
from weightsmith.running.runner import Runner

# Square, so that stretching and padding agree, and a multiple of the usual patches: 14, 16, 28, 32 and 64.
SIDE = 448
COLOUR = (200, 90, 40)
QUESTION = "What is this?"
TILED_DIMENSIONS = 5


def expected_pictures(runner: Runner, folder: Path) -> ExpectedPictures:
    """Returns the pictures with their embeddings, and the prompt that the processor makes around one."""
    pictures = np.stack([np.full((SIDE, SIDE, 3), COLOUR, np.uint8), _pattern()])
    try:
        preparing = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        embeddings = np.stack([_embed(runner, preparing, pixels) for pixels in pictures])
    # Each architecture has its own processor, which can raise anything.
    except Exception as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise UserError(
            f"transformers can't show this model a picture, so its vision part can't be checked: {cause:.400}\n"
            "Check preprocessor_config.json, or pass --text-only to convert the language model alone."
        ) from None
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    text = chat.render(tokenizer, [{"role": "user", "content": IMAGE_MARK + QUESTION}]) or IMAGE_MARK
    return ExpectedPictures(
        pictures, embeddings, np.array(text), np.array(_prompt(runner.module, folder, pictures[0]), int)
    )


def _pattern() -> Pixels:
    """Smooth, so that filters resample it alike, and different under every mirroring."""
    rows, columns, colours = np.indices((SIDE, SIDE, 3))
    waves = np.sin(rows * (0.05 + 0.03 * colours) + 1) + np.sin(columns * (0.13 - 0.04 * colours) + rows * 0.02)
    pixels: Pixels = np.rint(128 + 60 * waves).astype(np.uint8)
    return pixels


def _processor(config: Any, folder: Path) -> Any:
    """Without its parts for video and sound, which need libraries that the image lacks."""

    class ForPictures(transformers.PROCESSOR_MAPPING[type(config)]):  # type: ignore[misc]
        def check_argument_for_proper_class(self, *_: Any) -> None:
            pass

        def to_json_string(self) -> str:
            return "{}"

    absent = dict.fromkeys(("video_processor", "feature_extractor"), SimpleNamespace(valid_kwargs=None))
    return ForPictures.from_pretrained(folder, trust_remote_code=False, **absent)


def _embed(runner: Runner, image_processor: Any, pixels: Pixels) -> Embeddings:
    given = dict(image_processor([[Image.fromarray(pixels)]], return_tensors="pt"))
    if given["pixel_values"].ndim == TILED_DIMENSIONS:
        given = {name: values[:, :1] for name, values in given.items() if name.startswith("pixel_")}
    owner = runner.module if hasattr(runner.module, "get_image_features") else runner.module.model
    taken = inspect.signature(owner.get_image_features).parameters
    placed = {name: runner.placed(values) for name, values in given.items() if name in taken}
    output = owner.get_image_features(**placed, return_dict=True)
    # Qwen3-VL also adds features to its first layers, and llama.cpp carries those in the same rows.
    layers = [output.pooler_output, *(getattr(output, "deepstack_features", None) or ())]
    # Each may be a list, with the features of each image.
    joined = torch.cat([each[0] if isinstance(each, list | tuple) else each for each in layers], -1)
    embeddings: Embeddings = joined.flatten(0, -2).cpu().numpy()
    return embeddings


def _prompt(model: Any, folder: Path, pixels: Pixels) -> list[int]:
    content = [{"type": "image"}, {"type": "text", "text": QUESTION}]
    try:
        processor = _processor(model.config, folder)
        text = chat.render(processor.tokenizer, [{"role": "user", "content": content}])
        ids = processor(text=[text], images=[[Image.fromarray(pixels)]], add_special_tokens=False)["input_ids"][0]
    except Exception as error:
        print(f"No prompt for an image: {error!r}")
        return []
    runs = groupby(map(int, ids), key=lambda id_: id_ == model.config.image_token_id)
    return [id_ for is_image, run in runs for id_ in ([-len(list(run))] if is_image else run)]
