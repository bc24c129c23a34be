"""A checkpoint's weights as a real folder in scratch space, for other people's programs. Most files are only links."""

from collections.abc import Mapping
from pathlib import Path

from weightsmith.base.disk import require_space
from weightsmith.base.jsonfiles import write_json
from weightsmith.base.outputs import STAND_INS
from weightsmith.base.step import Progress
from weightsmith.model.safetensors_file import INDEX_FILE, stored_as, whole_files
from weightsmith.model.tensor_list import read_list, read_tensors
from weightsmith.model.tensors import Tensor
from weightsmith.targets.grouped import write_in_order

CHANGED_FILE = "changed.safetensors"


def loadable_folder(checkpoint: Path, folder: Path) -> Path:
    """Returns the checkpoint as transformers can load it. That is `folder`, unless it has its files already."""
    if not read_list(checkpoint):
        return checkpoint
    folder.mkdir()
    for path in checkpoint.iterdir():
        if path.name not in (STAND_INS, INDEX_FILE):
            (folder / path.name).symlink_to(path.absolute())
    tensors = read_tensors(checkpoint)
    stage_weights(tensors, tensors, folder)
    return folder


def stage_weights(wanted: Mapping[str, Tensor], checkpoint: Mapping[str, Tensor], folder: Path) -> None:
    """Puts the tensors into a folder with an index, and links each file that holds only the checkpoint's tensors."""
    paths = whole_files(checkpoint)
    links = {path: f"model-{number:05}-of-{len(paths):05}.safetensors" for number, path in enumerate(paths, 1)}
    for path, name in links.items():
        (folder / name).symlink_to(path.absolute())
    linked = {
        name: links[stored.path]
        for name, tensor in wanted.items()
        if (stored := stored_as(tensor)) and stored.name == name and stored.path in links
    }
    changed = {name: tensor for name, tensor in wanted.items() if name not in linked}
    if changed:
        require_space(folder, sum(tensor.nbytes for tensor in changed.values()))
        write_in_order(folder / CHANGED_FILE, changed, Progress("preparing the weights", len(changed)))
    places = dict.fromkeys(changed, CHANGED_FILE) | dict(sorted(linked.items()))
    write_json(folder / INDEX_FILE, {"metadata": {}, "weight_map": places})
