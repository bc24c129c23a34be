"""The rounding step's output while it grows. All of it outlasts an interruption, so the next run goes on from there."""

from pathlib import Path
from typing import Any, Literal

import torch

from weightsmith.model.quantized import Rounded, save_rounded
from weightsmith.model.safetensors_file import read_safetensors
from weightsmith.quantize.parts import Part

Method = Literal["calibrated", "plain", "kept"]
DRAFT, ACTIVATIONS = "draft", "activations.pt"


class Finished:
    """A file of codes for each part that is done, named for how it was rounded, and the last layer's activations."""

    def __init__(self, folder: Path, parts: list[Part]) -> None:
        self._folder = folder
        self._numbers = {part.stored_as: number for number, part in enumerate(parts)}
        names = (path.name.split(".") for path in folder.glob("*.safetensors"))
        self._methods = {int(number): method for number, method, _ in names}

    def method_of(self, part: Part) -> str | None:
        """Returns how a part was rounded, or None if it has not been."""
        return self._methods.get(self._numbers[part.stored_as])

    def save(self, part: Part, rounded: Rounded, method: Method) -> None:
        """Writes a part's codes, whole or not at all."""
        save_rounded(self._folder / DRAFT, {part.stored_as: rounded})
        self._methods[self._numbers[part.stored_as]] = method
        (self._folder / DRAFT).replace(self._path(part))

    def read(self, part: Part) -> Rounded:
        """Returns the codes that were saved."""
        stored = read_safetensors(self._path(part))
        return Rounded(**{name.rpartition(".")[2]: tensor.whole() for name, tensor in stored.items()})

    def save_activations(self, layers: int, outputs: list[Any]) -> None:
        """Writes what each text's last finished layer has returned."""
        torch.save((layers, outputs), self._folder / DRAFT)
        (self._folder / DRAFT).replace(self._folder / ACTIVATIONS)

    def read_activations(self, device: str) -> tuple[int, list[Any]]:
        """Returns how many layers an earlier run has finished, and their outputs. It may have had another device."""
        path = self._folder / ACTIVATIONS
        if not path.exists():
            return 0, []
        saved: tuple[int, list[Any]] = torch.load(path, map_location=device, weights_only=True)
        return saved

    def close(self) -> None:
        """Leaves only the codes. The activations could give the text away."""
        for name in (DRAFT, ACTIVATIONS):
            (self._folder / name).unlink(missing_ok=True)

    def _path(self, part: Part) -> Path:
        return self._folder / f"{self._numbers[part.stored_as]}.{self.method_of(part)}.safetensors"
