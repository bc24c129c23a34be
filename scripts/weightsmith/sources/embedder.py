"""What sentence-transformers does after the transformer: it pools the tokens, and may normalise the vector."""

from pathlib import Path
from typing import Any

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import parse_json, read_json
from weightsmith.base.textfiles import read_text
from weightsmith.model.companions import LENGTH_FILE, MODULES, POOLING, POOLING_FLAGS, PROMPTS_FILE, SCORED_TOKENS
from weightsmith.model.fields import Fields
from weightsmith.model.notes import Notes
from weightsmith.sources.tokenizer.files import optional_json

PATHS = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
REMEDY = "Export it with sentence-transformers instead."


def read_embedder_files(folder: Path, notes: Notes) -> dict[str, Any]:
    """Returns an embedding model's files, in the spelling that every version of sentence-transformers reads."""
    if (modules := module_types(folder)) not in (list(PATHS), list(PATHS)[:2]):
        raise UserError(
            f"{MODULES}: this model runs {', '.join(modules) or 'nothing'}. Weightsmith converts an embedding model "
            f"that has only Transformer, Pooling and Normalize, and a reranker that has {SCORED_TOKENS}. {REMEDY}"
        )
    if not (folder / POOLING).exists():
        raise UserError(f"there is no {POOLING}, which says how this embedding model pools. Download it too.")
    pooling = Fields(read_json(folder / POOLING), POOLING)
    mode = _pooling_mode(pooling)
    notes.inferred(f"This is an embedding model with {mode} pooling.")
    width = pooling.size("embedding_dimension" if pooling.has("embedding_dimension") else "word_embedding_dimension")
    if not pooling.flag("include_prompt", True):
        raise UserError(f"{POOLING}: it leaves the prompt out of the pooling, which llama.cpp can't do. {REMEDY}")
    length = Fields(optional_json(folder / LENGTH_FILE), LENGTH_FILE)
    if length.flag("do_lower_case", False):
        raise UserError(
            f"{LENGTH_FILE}: it lower-cases a text outside its tokenizer, which a GGUF can't express. {REMEDY}"
        )
    files: dict[str, Any] = {
        MODULES: [
            {"idx": index, "name": str(index), "path": PATHS[name], "type": f"sentence_transformers.models.{name}"}
            for index, name in enumerate(modules)
        ],
        POOLING: {"word_embedding_dimension": width}
        | {f"pooling_mode_{flag}": name == mode for name, flag in POOLING_FLAGS.items()},
    }
    if length.has("max_seq_length"):
        files[LENGTH_FILE] = {"max_seq_length": length.size("max_seq_length")}
    stated = Fields(optional_json(folder / PROMPTS_FILE), PROMPTS_FILE).section("prompts")
    if prompts := {name: text for name in stated.values if (text := stated.text(name, ""))}:
        notes.inferred(f"Put its prompts before a text yourself, since a GGUF holds none: {prompts!r:.400}")
        files[PROMPTS_FILE] = {"prompts": prompts}
    return files


def module_types(folder: Path) -> list[str]:
    """Returns the class names in modules.json, in the order in which they run."""
    listed = parse_json(f'{{"modules": {read_text(folder / MODULES, MODULES)}}}'.encode(), MODULES)["modules"]
    if not isinstance(listed, list) or not all(isinstance(each, dict) for each in listed):
        raise UserError(f"{MODULES}: it must be a list of modules. Download it again.")
    return [Fields(each, MODULES).text("type").rpartition(".")[2] for each in listed]


def _pooling_mode(pooling: Fields) -> str:
    names = {flag: name for name, flag in POOLING_FLAGS.items()}
    flags = [key.removeprefix("pooling_mode_") for key in pooling.values if key.startswith("pooling_mode_")]
    modes = [names.get(flag, flag) for flag in flags if pooling.flag(f"pooling_mode_{flag}", False)]
    if stated := pooling.values.get("pooling_mode"):
        modes = list(map(str, stated if isinstance(stated, list) else [stated]))
    if len(modes) != 1 or modes[0] not in POOLING_FLAGS:
        found = " and ".join(modes) or "nothing"
        raise UserError(
            f"{POOLING}: it pools by {found}, and llama.cpp only by one of mean, cls or lasttoken. {REMEDY}"
        )
    return modes[0]
