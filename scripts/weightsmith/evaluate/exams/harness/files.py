"""Under which names the harness's steps see a user's task files and the data from the Hub. Runs on the host too."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

import yaml

from weightsmith.base.errors import UserError
from weightsmith.base.textfiles import read_text

OPTION = "options.eval.lm_eval"
FILES_ROLE, DATA_ROLE, DATASETS_FILE = "lm_eval", "lm_eval_data", "datasets.json"
TASK_SUFFIXES = (".yaml", ".yml")
NEUTRAL_NAME = "weightsmith-task.yaml"
# As a `dataset_path`, these mean the files in `data_files`.
FILE_FORMATS = ("json", "csv", "parquet", "text", "arrow")


@dataclass(frozen=True)
class HarnessTasks:
    names: list[str]
    """For a task file, its name among the files."""
    files: dict[str, Path]


def data_name(written: str) -> str:
    """Returns a data file's name among the step's inputs. It keeps the suffix, which says how it is packed."""
    return f"data/{hashlib.sha256(written.encode()).hexdigest()[:12]}/data{PurePath(written).suffix}"


def dataset_folder(repository: str, revision: str | None) -> str:
    """Returns the folder that one revision of a Hub data set has among the step's inputs."""
    return f"{repository}@{revision or 'main'}".replace("/", "--")


def map_paths(data_files: Any, change: Callable[[str], object]) -> Any:
    """Changes each path of a task's `data_files`, which may be one path, a list, or either for each split."""
    if isinstance(data_files, dict):
        return {split: map_paths(paths, change) for split, paths in data_files.items()}
    return [map_paths(each, change) for each in data_files] if isinstance(data_files, list) else change(str(data_files))


def find_tasks(setting: str | list[str]) -> HarnessTasks:
    """Splits options.eval.lm_eval into tasks, and finds all the files that the user's own need."""
    entries = [each.strip() for each in (setting.split(",") if isinstance(setting, str) else setting)]
    names: list[str] = []
    files: dict[str, Path] = {}
    for number, entry in enumerate(dict.fromkeys(entries)):
        if not entry.lower().endswith(TASK_SUFFIXES):
            names.append(entry)
            continue
        path = Path(entry).expanduser().absolute()
        # The name is a step's parameter, and so goes into the provenance.
        names.append(f"{number}/{NEUTRAL_NAME}")
        files |= dict(_files_of(path, str(number), set())) | {names[-1]: path}
    return HarnessTasks(names, files)


def _files_of(path: Path, folder: str, seen: set[Path]) -> Iterator[tuple[str, Path]]:
    """The task file, those that it includes, the modules of its functions, and its local data."""
    seen.add(path)
    config, functions = _read_task_file(path)
    yield f"{folder}/{path.name}", path
    modules = (path.with_name(f"{function.partition('.')[0]}.py") for function in functions)
    yield from ((f"{folder}/{module.name}", module) for module in modules if module.is_file())
    included = config.get("include") or []
    for name in map(str, included if isinstance(included, list) else [included]):
        if PurePath(name).parent != PurePath():
            raise UserError(f"{path} includes {name}. Put that file into the same folder.")
        if path.parent / name not in seen:
            yield from _files_of(path.parent / name, folder, seen)
    settings = config.get("dataset_kwargs")
    if config.get("dataset_path", "json") in FILE_FORMATS and isinstance(settings, dict) and "data_files" in settings:
        written: list[str] = []
        map_paths(settings["data_files"], written.append)
        yield from ((data_name(each), _data_file(path, each)) for each in written)


def _data_file(task_file: Path, written: str) -> Path:
    """The harness looks in the working folder, and people expect it to look beside the task file."""
    for path in (Path(written).absolute(), task_file.parent / written):
        if path.is_file():
            return path
    raise UserError(f"{task_file}: `{written}` is not a local file. Name each one in `data_files` by its path.")


def _read_task_file(path: Path) -> tuple[dict[str, Any], list[str]]:
    if not path.is_file():
        raise UserError(f"{path}: no such file. Correct {OPTION}.")
    functions: list[str] = []

    class Loader(yaml.SafeLoader):
        pass

    Loader.add_constructor("!function", lambda _, node: functions.append(str(node.value)))
    try:
        config = yaml.load(read_text(path, OPTION), Loader)
    except yaml.YAMLError as error:
        raise UserError(f"{path}: not valid YAML. {' '.join(str(error).split())}") from None
    if not isinstance(config, dict):
        raise UserError(f"{path}: not a task of lm-evaluation-harness. It needs keys such as `task`.")
    return config, functions
