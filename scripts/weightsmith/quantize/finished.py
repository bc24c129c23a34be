"""The rounding step's output while it grows. All of it outlasts an interruption, so the next run goes on from there."""

from pathlib import Path
from typing import Any, Literal, get_args

import torch

from weightsmith.model.quantized import Rounded, save_rounded
from weightsmith.model.safetensors_file import read_safetensors, write_safetensors
from weightsmith.model.tensors import Tensor, raw
from weightsmith.quantize.parts import Part

Method = Literal["calibrated", "plain", "kept"]
DRAFT, ACTIVATIONS = "draft", "activations.pt"
PARTS_A_FILE = 64


class Finished:
    """The codes of the parts that are done, in files named for how they were rounded, and a layer's activations."""

    def __init__(self, folder: Path, parts: list[Part]) -> None:
        self._folder = folder
        self._numbers = {part.stored_as: number for number, part in enumerate(parts)}
        self._paths: dict[str, Path] = {}
        # In this order a joined file outranks a part's own, which an interruption may have left beside it.
        for path in sorted(folder.glob("*.safetensors")):
            self._paths |= {name.rpartition(".")[0]: path for name in read_safetensors(path)}

    def method_of(self, part: Part) -> str | None:
        """Returns how a part was rounded, or None if it has not been."""
        path = self._paths.get(part.stored_as)
        return path.name.split(".")[1] if path else None

    def save(self, part: Part, rounded: Rounded, method: Method) -> None:
        """Writes a part's codes, whole or not at all."""
        save_rounded(self._folder / DRAFT, {part.stored_as: rounded})
        path = self._folder / f"{self._numbers[part.stored_as]}.{method}.safetensors"
        self._paths[part.stored_as] = (self._folder / DRAFT).replace(path)

    def read(self, part: Part) -> Rounded:
        """Returns the codes that were saved."""
        fields = self._stored(part.stored_as).items()
        return Rounded(**{name.rpartition(".")[2]: tensor.whole() for name, tensor in fields})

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
        """Leaves only the codes, in few files, since each is mounted for the steps that read it."""
        # They could give the text away.
        (self._folder / ACTIVATIONS).unlink(missing_ok=True)
        for method in get_args(Method):
            names = [name for name in self._numbers if self._paths[name].name.endswith(f".{method}.safetensors")]
            for start in range(0, len(names), PARTS_A_FILE):
                self._join(names[start : start + PARTS_A_FILE], f"from-{start}.{method}.safetensors")
        (self._folder / DRAFT).unlink(missing_ok=True)

    def _join(self, names: list[str], file_name: str) -> None:
        if not (joined := self._folder / file_name).exists():
            tensors = {field: tensor for name in names for field, tensor in self._stored(name).items()}
            write_safetensors(self._folder / DRAFT, tensors, lambda each: (raw(each.read(*at)) for at in each.spans()))
            (self._folder / DRAFT).replace(joined)
        for name in names:
            (self._folder / f"{self._numbers[name]}.{file_name.partition('.')[2]}").unlink(missing_ok=True)
            self._paths[name] = joined

    def _stored(self, name: str) -> dict[str, Tensor]:
        tensors = read_safetensors(self._paths[name]).items()
        return {field: tensor for field, tensor in tensors if field.rpartition(".")[0] == name}
