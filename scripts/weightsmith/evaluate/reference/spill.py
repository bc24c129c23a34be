"""Keeps a tensor in a scratch file, of which the kernel holds in memory only as much as there is room for."""

import tempfile
from pathlib import Path
from typing import Any

import torch

from weightsmith.base.disk import require_space


def on_disk(values: Any) -> Any:
    folder = Path(tempfile.gettempdir())
    require_space(folder, values.nbytes)
    with tempfile.NamedTemporaryFile(dir=folder) as file:
        file.write(values.detach().contiguous().view(torch.uint8).numpy().data)
        file.flush()
        return torch.from_file(file.name, shared=True, size=values.numel(), dtype=values.dtype).view(values.shape)
