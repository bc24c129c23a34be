"""The types of a calibrated GGUF's tensors, which lie beside its plan."""

from dataclasses import asdict, dataclass
from pathlib import Path

from gguf import LlamaFileType as FileType

from weightsmith.base.jsonfiles import read_json, write_json

TYPES_FILE = "types.json"


@dataclass(frozen=True)
class FileTypes:
    label: str
    """llama-quantize's name for the whole file, such as Q4_K_M."""
    tensors: dict[str, str]
    """ggml's name for the type of every tensor, in the order in which they are to be written."""

    @property
    def file_type(self) -> FileType:
        """Returns the value of `general.file_type`. To llama-quantize, Q4_K is short for Q4_K_M."""
        return FileType[f"MOSTLY_{self.label}_M" if self.label in ("Q3_K", "Q4_K", "Q5_K") else f"MOSTLY_{self.label}"]


def save_types(folder: Path, types: FileTypes) -> None:
    """Writes the types into a plan's folder."""
    write_json(folder / TYPES_FILE, asdict(types))


def read_types(folder: Path) -> FileTypes:
    """Reads what `save_types` wrote."""
    return FileTypes(**read_json(folder / TYPES_FILE))
