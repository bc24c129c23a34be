"""A model's options: one typed block for each stage and format, and the JSON Schema that follows from them."""

from collections.abc import Mapping
from dataclasses import Field, dataclass, fields, replace
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from weightsmith.base.jsonfiles import Json
from weightsmith.evaluate.exams.harness.files import DATA_ROLE
from weightsmith.evaluate.options import EvalOptions
from weightsmith.quantize.options import QuantizeOptions
from weightsmith.records.engine_options import EngineOptions
from weightsmith.records.options import read_options
from weightsmith.sources.options import NormalizeOptions
from weightsmith.targets.format import Format, Target
from weightsmith.targets.formats import FORMATS

BLOCKS: dict[str, type] = {
    "normalize": NormalizeOptions,
    "quantize": QuantizeOptions,
    **{name: each.options for name, each in FORMATS.items() if fields(each.options)},
    "engine": EngineOptions,
    "eval": EvalOptions,
}
ADDRESS_OPTIONS: dict[str, tuple[str, str]] = {
    each.metadata["role"]: (block, each.name)
    for block, options in BLOCKS.items()
    for each in fields(options)
    if each.metadata["role"]
}
"""The block and the key of each option that holds an address, by its role."""
TEXT_OPTIONS = {
    role: place for role, place in ADDRESS_OPTIONS.items() if role not in ("base", "draft", "image", "lm_eval")
}
GATE_ROLES = {role for role, (block, _) in ADDRESS_OPTIONS.items() if block == "eval"} | {DATA_ROLE}
"""These inputs play no part in an artifact's bytes."""
JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array"}


@dataclass(frozen=True)
class ModelOptions:
    normalize: NormalizeOptions
    quantize: QuantizeOptions
    engine: EngineOptions
    eval: EvalOptions
    formats: Mapping[str, Any]

    def of(self, format_: Format) -> Any:
        """Returns a format's own block of options."""
        return self.formats[format_.name]

    def quantize_for(self, target: Target) -> QuantizeOptions:
        """Returns options.quantize as it holds for one target, whose name may say what it must fit."""
        return replace(self.quantize, fit=target.size) if target.size else self.quantize

    def block(self, name: str) -> Any:
        """Returns a block by its name in the config, such as `eval` or `gguf`."""
        return self.formats[name] if name in self.formats else getattr(self, name)

    def address(self, role: str) -> Any:
        """Returns the path or source that the user has given for an input, such as `base`."""
        block, key = ADDRESS_OPTIONS[role]
        return getattr(self.block(block), key)


def read_model_options(blocks: Mapping[str, Json]) -> ModelOptions:
    """Turns blocks that have passed the schema into typed options, with their defaults."""
    return ModelOptions(
        normalize=read_options(NormalizeOptions, blocks.get("normalize", {})),
        quantize=read_options(QuantizeOptions, blocks.get("quantize", {})),
        engine=read_options(EngineOptions, blocks.get("engine", {})),
        eval=read_options(EvalOptions, blocks.get("eval", {})),
        formats={name: read_options(each.options, blocks.get(name, {})) for name, each in FORMATS.items()},
    )


def options_schema() -> Json:
    """Returns the JSON schema of a model's `options`, made from the dataclasses that declare them."""
    return _closed({name: _closed({f.name: _field_schema(f) for f in fields(block)}) for name, block in BLOCKS.items()})


def _closed(properties: Json) -> Json:
    return {"type": "object", "additionalProperties": False, "properties": properties}


def _field_schema(option: Field[Any]) -> Json:
    return {**_type_schema(option.type), **option.metadata["schema"]}


def _type_schema(annotation: Any) -> Json:
    is_union = get_origin(annotation) in (Union, UnionType)
    members: list[Any] = [each for each in get_args(annotation) if each is not NoneType] if is_union else [annotation]
    if get_origin(members[0]) is Literal:
        return {"enum": list(get_args(members[0]))}
    types = [JSON_TYPES[get_origin(each) or each] for each in members]
    schema: Json = {"type": types if len(types) > 1 else types[0]}
    if lists := [each for each in members if get_origin(each) is list]:
        schema["items"] = _type_schema(get_args(lists[0])[0])
    return schema
