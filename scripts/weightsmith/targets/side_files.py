"""The tokenizer and generation settings, for formats that take them as Hugging Face writes them."""

import shutil
from collections.abc import Collection
from pathlib import Path

from weightsmith.base.jsonfiles import read_json
from weightsmith.model.names import GENERATION_CONFIG, TOKENIZER, TOKENIZER_CONFIG
from weightsmith.model.sampling import SETTINGS, name_the_rest

TOKENIZER_FILES = (TOKENIZER, TOKENIZER_CONFIG)


def copy_side_files(checkpoint: Path, folder: Path, *, generation: bool) -> None:
    """Copies the tokenizer's files, and with `generation` also generation_config.json."""
    for name in (*TOKENIZER_FILES, *([GENERATION_CONFIG] if generation else [])):
        shutil.copyfile(checkpoint / name, folder / name)


def unheld_settings(checkpoint: Path, held: Collection[str], holder: str) -> list[str]:
    """Returns the warning on those of the checkpoint's generation settings that are not `held`, if there are any."""
    sampling = {name: value for name, value in read_json(checkpoint / GENERATION_CONFIG).items() if name in SETTINGS}
    return name_the_rest(sampling, read_json(checkpoint / TOKENIZER_CONFIG).get("model_max_length"), held, holder)
