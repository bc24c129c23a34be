"""A tokenizer from the files of a Hugging Face folder. The class that they name is never run."""

from dataclasses import replace
from pathlib import Path

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json, read_json
from weightsmith.base.textfiles import read_text
from weightsmith.model.checkpoint import named_templates
from weightsmith.model.companions import NAMED_TOKEN
from weightsmith.model.fields import Fields
from weightsmith.model.names import TOKENIZER, TOKENIZER_CONFIG
from weightsmith.model.notes import Notes
from weightsmith.model.tokenizer import DEFAULT_TEMPLATE, ROLES, Tokenizer, merge_pairs
from weightsmith.sources.layout import TEKKEN, TEMPLATES_FOLDER, TOKENIZER_MODELS
from weightsmith.sources.tokenizer.added import with_declared_tokens
from weightsmith.sources.tokenizer.definition import byte_level, checked, framed, read_checked
from weightsmith.sources.tokenizer.pieces import read_sentencepiece
from weightsmith.sources.tokenizer.ranks import holds_ranks, read_ranks, read_tekken

PRE_TOKENIZER_OF_CLASS = {"Qwen2Tokenizer": "qwen2", "GPT2Tokenizer": "gpt-2"}


def optional_json(path: Path) -> Json:
    """Reads a JSON object, which is empty if there is no such file."""
    return read_json(path) if path.exists() else {}


def tokenizer_model(folder: Path) -> Path | None:
    """Returns the folder's tokenizer.model, also under one of Mistral's versioned names, or None."""
    return next((folder / name for name in TOKENIZER_MODELS if (folder / name).exists()), None)


def tekken_file(folder: Path) -> Path | None:
    """Returns the folder's tekken.json, or None."""
    return folder / TEKKEN if (folder / TEKKEN).exists() else None


def _config(folder: Path) -> Fields:
    values = optional_json(folder / "special_tokens_map.json") | optional_json(folder / TOKENIZER_CONFIG)
    return Fields(values, TOKENIZER_CONFIG)


def named_tokens(folder: Path, tokenizer: Tokenizer) -> dict[str, str]:
    """Returns the added tokens that the config names, such as `image_token`, less those with a usual role."""
    stated = dict(_config(folder).values)
    for key in ("extra_special_tokens", "model_specific_special_tokens"):
        if isinstance(stated.get(key), dict):
            stated |= stated[key]
    added = [token["content"] for token in tokenizer.added().values()]
    tokens = {key: value.get("content") if isinstance(value, dict) else value for key, value in stated.items()}
    names = {key for key in tokens if NAMED_TOKEN.fullmatch(key)} - {f"{role}_token" for role in ROLES}
    return {name: str(tokens[name]) for name in names if tokens[name] in added}


def read_tokenizer(folder: Path, notes: Notes, *, any_kind: bool = False) -> Tokenizer:
    """Returns a folder's tokenizer with its chat templates. It must be BPE, unless `any_kind` is set."""
    config = _config(folder)
    if config.has("auto_map"):
        notes.repaired("The tokenizer names code of its own, which is not run. Its files alone decide the ids.")
    whole = (folder / TOKENIZER).exists()
    tokenizer = _from_json(folder / TOKENIZER, notes, any_kind) if whole else _from_parts(folder, config, notes)
    listed = Fields(optional_json(folder / "added_tokens.json"), "added_tokens.json")
    tokenizer = with_declared_tokens(tokenizer, config, listed, notes, overriding=not whole)
    if not whole:
        adds_bos = config.flag("add_bos_token", not (folder / "vocab.json").exists())
        tokenizer = with_frame(tokenizer, adds_bos=adds_bos, adds_eos=config.flag("add_eos_token", False))
    for role, ids in zip(("bos", "eos"), tokenizer.frame(), strict=True):
        if config.flag(f"add_{role}_token", bool(ids)) != bool(ids):
            notes.inferred(f"add_{role}_token contradicts {TOKENIZER}, which decides: it adds {ids or 'none'}.")
    return replace(tokenizer, chat_templates=chat_templates(folder))


def with_frame(tokenizer: Tokenizer, *, adds_bos: bool, adds_eos: bool) -> Tokenizer:
    """Returns the tokenizer with a post-processor that adds just these tokens to every text."""

    def side(role: str, wanted: bool) -> dict[str, int]:
        id_ = tokenizer.role_id(role)
        return {tokenizer.special[role]: id_} if wanted and id_ is not None else {}

    definition = framed(tokenizer.definition, side("bos", adds_bos), side("eos", adds_eos))
    return replace(tokenizer, definition=checked(definition, "The tokenizer"))


def _from_json(path: Path, notes: Notes, any_kind: bool) -> Tokenizer:
    definition = read_checked(path, any_kind=any_kind)
    if definition["truncation"] or definition["padding"]:
        notes.repaired(f"{path.name} was saved with truncation or padding switched on. Both are switched off.")
    return Tokenizer(definition | {"truncation": None, "padding": None})


def _from_parts(folder: Path, config: Fields, notes: Notes) -> Tokenizer:
    path = tokenizer_model(folder) or tekken_file(folder)
    notes.repaired(f"{TOKENIZER} is built from {path.name if path else 'vocab.json and merges.txt'}.")
    if path and path.name == TEKKEN:
        return read_tekken(path)
    if path and holds_ranks(path):
        return read_ranks(path)
    if path:
        legacy, adds_space = config.flag("legacy", True), config.flag("add_prefix_space", True)
        return read_sentencepiece(path, legacy=legacy, adds_space=adds_space)
    pre_tokenizer = PRE_TOKENIZER_OF_CLASS.get(config.text("tokenizer_class", "").removesuffix("Fast"))
    if pre_tokenizer is None:
        raise UserError(f"vocab.json does not say how text is split. Put the model's {TOKENIZER} beside it.")
    lines = read_text(folder / "merges.txt", "merges.txt").split("\n")
    merges = merge_pairs([line for line in lines if line and not line.startswith("#version")])
    return Tokenizer(checked(byte_level(read_json(folder / "vocab.json"), merges, pre_tokenizer), "vocab.json"))


def chat_templates(folder: Path) -> dict[str, str]:
    """Returns a folder's chat templates by name, from their own files or else from the config."""
    paths = sorted((folder / TEMPLATES_FOLDER).glob("*.jinja"))
    return _main_templates(folder) | {path.stem: read_text(path, path.name) for path in paths}


def _main_templates(folder: Path) -> dict[str, str]:
    if (path := folder / "chat_template.jinja").exists() and (text := read_text(path, path.name)):
        return {DEFAULT_TEMPLATE: text}
    settings = (optional_json(folder / name).get("chat_template") for name in (TOKENIZER_CONFIG, "chat_template.json"))
    try:
        templates = named_templates(next(filter(None, settings), None))
        if all(isinstance(text, str) for pair in templates.items() for text in pair):
            return templates
    except (KeyError, TypeError):
        pass
    raise UserError(f"{TOKENIZER_CONFIG}: `chat_template` is neither a text nor a list of named ones. Correct it.")
