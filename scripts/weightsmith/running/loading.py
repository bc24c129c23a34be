"""Builds any model with transformers' own loader, without reading its matrices."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto as auto
from transformers.quantizers import AutoHfQuantizer

from weightsmith.base.errors import UserError, listing
from weightsmith.base.jsonfiles import read_json
from weightsmith.model.misnamed import under_other_names
from weightsmith.model.names import CONFIG
from weightsmith.running.origins import Origin, find_origins
from weightsmith.running.products import Products, Weight
from weightsmith.running.weights import Loader


def read_config(folder: Path, kind: Any = None) -> Any:
    """Returns a folder's config.json as transformers reads it: for a class of model, or else by its model type."""
    if kind is None and (stated := read_json(folder / CONFIG).get("model_type")) not in transformers.CONFIG_MAPPING:
        raise _unknown(stated)
    try:
        return (kind.config_class if kind else transformers.AutoConfig).from_pretrained(folder, trust_remote_code=False)
    # Its validation raises many kinds.
    except Exception as error:
        raise _unloadable(error) from None


def model_classes(model_type: str, *, embeds: bool = False, sees: bool = False) -> list[Any]:
    """Returns transformers' classes for a model type, the fittest first.

    One that `embeds` has no head, and one that `sees` has its vision part.
    """
    text, vision = auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
    tables = [auto.MODEL_MAPPING_NAMES] if embeds else [vision, text] if sees else [text, vision]
    names = [table[model_type] for table in tables if model_type in table]
    return [getattr(transformers, name if isinstance(name, str) else name[0]) for name in names]


def model_class(model_type: str, *, embeds: bool = False, sees: bool = False) -> Any:
    """Returns the fittest of `model_classes`, or None where transformers has no such model."""
    return next(iter(model_classes(model_type, embeds=embeds, sees=sees)), None)


def stated_class(config: Any) -> Any:
    """Returns the class with a head that the config names, or else the one that takes only text."""
    if not (classes := model_classes(config.model_type)):
        raise _unknown(config.model_type)
    return next((each for each in classes if each.__name__ in (config.architectures or ())), classes[0])


class _Unread:
    """Stands for a stored tensor in the loader, which gets its shape and type and no values."""

    def __init__(self, load: Loader) -> None:
        self._load = load

    def __getitem__(self, _: Any) -> "_Unread":
        return self

    def to(self, device: Any = None, dtype: Any = None) -> Any:
        stored = self._load()
        # A packed matrix's shape is a tensor too.
        if len(stored.shape) == 1 and not stored.dtype.is_floating_point:
            return stored[...]
        return torch.empty(stored.shape, dtype=dtype or stored.dtype, device="meta")

    def is_floating_point(self) -> bool:
        return bool(self._load().dtype.is_floating_point)


def build_model(kind: Any, config: Any, weights: Mapping[str, Loader], products: Products) -> tuple[Any, list[str]]:
    """Returns the model, whose matrices are `Weight`s, and the names of the tensors that it has no use for."""
    config = copy.deepcopy(config if isinstance(config, kind.config_class) else config.get_text_config())
    unread = {name: _Unread(load) for name, load in weights.items()}
    transformers.logging.disable_progress_bar()
    try:
        quantizer = _dequantizer(config)
        model, report = kind.from_pretrained(
            None,
            config=config,
            state_dict=unread,
            dtype=torch.float32,
            # The faster kinds of attention leave out a soft cap.
            attn_implementation="eager" if getattr(config.get_text_config(), "attn_logit_softcapping", None) else None,
            # Only this kind takes one expert at a time.
            experts_implementation="eager",
            use_kernels=False,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
        )
    except UserError:
        raise
    # Its validation raises many kinds.
    except Exception as error:
        raise _unloadable(error) from None
    _refuse_misfits(report)
    _fill(model.requires_grad_(False), find_origins(model, weights, quantizer), products)
    return model, sorted(report["unexpected_keys"])


def _dequantizer(config: Any) -> Any:
    """Has the config ask for float weights, and returns what then decodes them. None for a model in floats."""
    if not (stated := getattr(config, "quantization_config", None)):
        return None
    config.quantization_config = stated | {"dequantize": True}
    quantizer = AutoHfQuantizer.from_config(config.quantization_config, pre_quantized=True)
    quantizer.validate_environment(device_map=None)
    return quantizer


def _unknown(model_type: Any) -> UserError:
    return UserError(
        f"transformers has no `{model_type}` model, so it can't be calibrated or scored. Leave out --calibrate, "
        "gguf-auto and the tasks. For a GGUF's importance matrix, name a text in options.gguf.imatrix."
    )


def _unloadable(error: Exception) -> UserError:
    cause = " ".join(str(error).split()) or type(error).__name__
    return UserError(f"transformers can't load the model: {cause:.400} Correct config.json.")


def _refuse_misfits(report: Mapping[str, Any]) -> None:
    # sentence-transformers never runs BERT's pooler, and some trainers leave it out.
    missing = sorted(name for name in report["missing_keys"] if not name.startswith("pooler."))
    if missing and report["unexpected_keys"]:
        raise UserError(under_other_names(missing, sorted(report["unexpected_keys"])))
    if missing:
        raise UserError(f"{listing(missing, 3)} is missing. Download the model again, or save it whole.")
    if misshapen := sorted(name for name, *_ in report["mismatched_keys"]):
        raise UserError(
            f"{listing(misshapen, 3)} has another shape than config.json gives it. Use the config that the weights "
            "were saved with, or have the tool that saved them export a folder for transformers."
        )


def _fill(model: Any, origins: Mapping[str, Origin], products: Products) -> None:
    """Puts a `Weight` in the place of each matrix. Vectors and buffers are small, and are read now."""
    parameters = dict(model.named_parameters(remove_duplicate=False))
    places = parameters | dict(model.named_buffers(remove_duplicate=False))
    # By the tensor, since a tied one has two names and only one of them is stored.
    filled = {}
    for name, origin in origins.items():
        empty = places[name]
        if name in parameters and empty.ndim > 1 and empty.is_floating_point():
            filled[id(empty)] = Weight(empty.shape, origin, products)
        else:
            filled[id(empty)] = origin.load()[...].to(empty.dtype, copy=True).to(products.device)
    for name, before in places.items():
        values = filled[id(before)] if id(before) in filled else before.to(products.device)
        if name in parameters and not isinstance(values, Weight):
            values = torch.nn.Parameter(values, requires_grad=False)
        owner, _, attribute = name.rpartition(".")
        setattr(model.get_submodule(owner), attribute, values)
