"""Checks a config against its schema, and turns it into typed records."""

import difflib
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import yaml
from jsonschema import Draft202012Validator, ValidationError

from weightsmith.base.devices import OPTION, bytes_to_leave, parse_device
from weightsmith.base.errors import UserError, suggestion
from weightsmith.base.jsonfiles import Json
from weightsmith.host.config.addresses import public
from weightsmith.host.config.fit import listed_fits, parse_fit, size_in_name
from weightsmith.host.config.options import ModelOptions, options_schema, read_model_options
from weightsmith.host.config.targets import (
    AnyTarget,
    find_target,
    hint_at_target,
    is_fitted,
    target_named,
    usual_spelling,
)
from weightsmith.host.locations import REPORT_NAMES, WORKFLOW
from weightsmith.quantize.options import FIT_OPTION, MIX_OPTION, TEXT_OPTION, QuantizeOptions
from weightsmith.targets.format import Target

# Snakemake hands these over as strings: 1e-3 from a YAML file, and anything nested in --config.
NUMBER = re.compile(r"\d+(\.\d*)?([eE][-+]?\d{1,2})?", re.ASCII)
# One slip in `models` leaves it 0.83 alike, and `models_dir` is 0.75.
LIKE_OUR_KEY = 0.8
BOOLEANS = {"true": True, "false": False}


@dataclass(frozen=True)
class GivenFiles:
    files: dict[str, str]
    verify: bool = True


@dataclass(frozen=True)
class Compared:
    label: str
    is_source: bool = False
    refusal: str | None = None
    """Why the command could not even list it."""


@dataclass(frozen=True)
class ModelConfig:
    source: str | list[str]
    targets: list[AnyTarget]
    options: ModelOptions
    given: GivenFiles | None = None
    compared: Compared | None = None


@dataclass(frozen=True)
class Config:
    isolation_required: bool
    models: dict[str, ModelConfig]


@cache
def _schema() -> Json:
    schema: Json = yaml.safe_load((WORKFLOW / "config/config.schema.yaml").read_text())
    schema["properties"]["models"]["additionalProperties"]["properties"]["options"] = options_schema()
    return schema


def own_part(config: Mapping[str, Any]) -> Json:
    """Returns our keys of a config that a user's workflow shares, and those that look like one of ours misspelt.

    A key such as `model` is the user's if ours is there too, unless its value is just what ours would take.
    """
    ours = _schema()["properties"]

    def is_misspelt(key: str) -> bool:
        near = difflib.get_close_matches(str(key).lower(), ours, n=1, cutoff=LIKE_OUR_KEY)
        return any(each not in config or Draft202012Validator(ours[each]).is_valid(config[key]) for each in near)

    return {key: value for key, value in config.items() if key in ours or is_misspelt(key)}


def checked_config(given: Mapping[str, Any]) -> Config:
    """Returns the typed config, or refuses it with all its faults. Default models stand in where it has none."""
    defaults = {} if "models" in given else yaml.safe_load((WORKFLOW / "config/config.yaml").read_text())
    config: Json = _with_types({**defaults, **given}, _schema())
    errors = Draft202012Validator(_schema()).iter_errors(config)
    if not (faults := [fault for error in errors for fault in _explain(error)]):
        for model in config["models"].values():
            model["targets"] = list(dict.fromkeys(map(usual_spelling, model["targets"])))
        faults = list(_target_faults(config))
    if faults:
        raise UserError("\n  ".join(["The config is not valid (config/README.md lists its keys):", *faults]))
    models = {
        name: ModelConfig(
            source=model["source"],
            targets=_for_each_size(list(map(target_named, model["targets"])), _options_of(model).quantize),
            options=_options_of(model),
            given=GivenFiles(**model["given"]) if "given" in model else None,
            compared=Compared(**model["compared"]) if "compared" in model else None,
        )
        for name, model in config["models"].items()
    }
    return Config(config.get("isolation") == "required", models)


def _options_of(model: Json) -> ModelOptions:
    return read_model_options(model.get("options", {}))


def _for_each_size(targets: list[AnyTarget], options: QuantizeOptions) -> list[AnyTarget]:
    """Returns the targets, with one for each size in the place of a fitted one, where there are several sizes."""
    sizes = list(map(size_in_name, listed_fits(options.fit)))
    found: list[AnyTarget] = []
    for target in targets:
        is_repeated = is_fitted(target) and not target.size and len(sizes) > 1
        found += [replace(target, size=size) for size in sizes] if is_repeated else [target]
    return list({target.name: target for target in found}.values())


def _with_types(value: Any, rules: Json) -> Any:
    if rules.get("type") == "boolean" and isinstance(value, str):
        return BOOLEANS.get(value.lower(), value)
    if rules.get("type") in ("number", "integer") and isinstance(value, str) and NUMBER.fullmatch(value):
        value = float(value)
    # As text, so that the schema refuses it.
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if rules.get("type") == "integer" and isinstance(value, float) and value.is_integer():
        return int(value)
    # A block whose lines are all commented out reads as null.
    if rules.get("type") != "object" or not isinstance(value, Mapping | None):
        return value
    known, other = rules.get("properties", {}), rules.get("additionalProperties") or {}
    return {str(key): _with_types(member, known.get(key, other)) for key, member in (value or {}).items()}


def _explain(error: ValidationError) -> Iterator[str]:
    place = ".".join(map(str, error.absolute_path)) or "top level"
    rules: Any = error.schema
    instance: Any = error.instance
    if error.validator == "additionalProperties":
        for key in sorted(instance.keys() - rules["properties"].keys()):
            yield f"{place}: unknown key `{key}`. {suggestion(key, rules['properties'])}"
    elif error.validator == "enum":
        yield f"{place}: `{instance}` is not valid. {suggestion(str(instance), map(str, rules['enum']))}"
    elif error.validator == "required":
        yield f"{place}: {error.message.replace(' is a required property', ' is missing.')}"
    elif error.validator == "pattern":
        yield f"{place}: `{public(str(instance))}` is not valid. {rules['description']}"
    elif "://" in str(instance):
        # The usual message would quote a signed URL.
        yield f"{place}: not valid. {rules.get('description', '')}".rstrip()
    else:
        yield f"{place}: {error.message}. {rules.get('description', '')}".rstrip()


def _target_faults(config: Json) -> Iterator[str]:
    for name, model in config["models"].items():
        options = _options_of(model)
        if name.lower() in (*REPORT_NAMES, "report.log"):
            yield f"models.{name}: the report has this name. Give the model another one."
        fitted = [target for target in map(find_target, model["targets"]) if target and is_fitted(target)]
        if options.quantize.text is not None and not options.quantize.calibrates and not fitted:
            yield f"models.{name}.{TEXT_OPTION}: only calibrated rounding reads a text. Add `method: gptq`."
        yield from _parsing_faults(f"models.{name}.{OPTION}", options.engine.device, parse_device)
        yield from _parsing_faults(f"models.{name}.options.engine.leave", options.engine.leave, bytes_to_leave)
        yield from (f"models.{name}.{fault}" for fault in _size_faults(fitted, options.quantize))
        for target in model["targets"]:
            if fault := _target_fault(target, options):
                yield f"models.{name}.targets: {fault}"


def _size_faults(fitted: list[AnyTarget], options: QuantizeOptions) -> Iterator[str]:
    try:
        listed = set(map(parse_fit, listed_fits(options.fit)))
    except UserError as error:
        yield f"{FIT_OPTION}: {error}"
        return
    named = {parse_fit(target.size) for target in fitted if target.size}
    if listed - named and all(target.size for target in fitted):
        yield f"{FIT_OPTION}: only gguf-auto is made to fit. Add it to the targets."
    if options.mix is not None and len(listed | named) > 1:
        yield f"{MIX_OPTION}: a mix is for one size, and there are several. Leave out the mix, or the other sizes."


def _parsing_faults(place: str, value: Any, parse: Callable[[Any], object]) -> Iterator[str]:
    try:
        if value is not None:
            parse(value)
    except UserError as error:
        yield f"{place}: {error}"


def _target_fault(name: str, options: ModelOptions) -> str | None:
    if (target := find_target(name)) is None:
        return f"unknown target `{name}`. {hint_at_target(name)}"
    if isinstance(target, Target) and target.format.option_fault:
        return target.format.option_fault(target.kind, options.of(target.format), options.quantize_for(target))
    return None


def refuse_duplicate_keys(text: str, origin: str) -> None:
    """Refuses a key that is given twice. YAML and JSON readers keep the last, and drop the other in silence."""
    try:
        # JSON may be indented with tabs, and YAML not.
        root = yaml.compose(text.replace("\t", " "), yaml.SafeLoader)
    # Snakemake has read it all the same, so it is JSON that only YAML objects to.
    except yaml.YAMLError:
        return
    for mapping in _mappings(root, set()):
        lines: dict[str, int] = {}
        for key, _ in mapping.value:
            name, line = str(key.value), key.start_mark.line + 1
            if name in lines and name != "<<":
                raise UserError(
                    f"{origin}, line {line}: the key `{name}` is given again, after line {lines[name]}, and only the "
                    "last would count. Join the two."
                )
            lines[name] = line


def _mappings(node: yaml.Node | None, seen: set[int]) -> Iterator[yaml.MappingNode]:
    """Each only once, since an alias may repeat one endlessly."""
    if not isinstance(node, yaml.CollectionNode) or id(node) in seen:
        return
    seen.add(id(node))
    if isinstance(node, yaml.MappingNode):
        yield node
    for member in node.value:
        yield from _mappings(member[1] if isinstance(member, tuple) else member, seen)
