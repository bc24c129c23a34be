"""A LoRA adapter as PEFT merges it."""

import warnings
from collections.abc import Iterable, Iterator
from statistics import fmean
from typing import Any

import peft
import torch

from weightsmith.base.jsonfiles import Json, read_json
from weightsmith.evaluate.formats.hf.chat import check_stop_ids, check_templates
from weightsmith.evaluate.formats.hf.comparison import Case
from weightsmith.evaluate.formats.hf.tokens import check_token_ids
from weightsmith.evaluate.formats.hf.weights import file_loaders
from weightsmith.model.foreign import has_projector
from weightsmith.model.names import EMBEDDING, HEAD
from weightsmith.model.native import Model
from weightsmith.model.tensors import BF16, F16, F32, Tensor
from weightsmith.records.verdict import CheckFailed
from weightsmith.running.loading import model_classes, read_config
from weightsmith.running.products import Weight
from weightsmith.running.runner import Runner, load_runner
from weightsmith.running.weights import Loader, ScratchTensor
from weightsmith.sources.layout import ADAPTER_CONFIG
from weightsmith.sources.lora.merge import (
    EMBEDDING_MODULE,
    HEAD_MODULE,
    MOST_SHARE_LOST,
    NEW_ROWS,
    adapted_name,
    plain_name,
)
from weightsmith.sources.lora.reader import has_own_tokenizer
from weightsmith.sources.lora.settings import REMEDY, TRAINED_TOKENS, read_lora_settings
from weightsmith.sources.reading import read_base
from weightsmith.sources.source import Source, open_source
from weightsmith.sources.tokenizer.files import chat_templates

CHECK = "merged weights"
# The merge judges the loss by a sample of each matrix.
SAMPLING_MARGIN = 1.5


def check_adapter(case: Case, source: Source) -> None:
    """Checks the merged weights against PEFT's own merge, and the tokenizer against the adapter's or base's."""
    base = open_source(case.inputs / "base", source.options, source.notes)
    weights = dict(read_base(base).tensors)
    if isinstance(case.model, Model):
        merged = _merged_by_peft(case, source, weights)
        ours = {HEAD: case.model.tensors[EMBEDDING], **case.model.tensors}
        before = {HEAD: weights[EMBEDDING], **weights}
        _compare(case, ((name, _torch(ours[name]), values, _torch(before[name])) for name, values in merged), weights)
    elif case.confirm_reference():
        _check_by_modules(case, source, weights)
    if has_own_tokenizer(source) or base.layout.kind != "gguf":
        folders = [source.folder] if has_own_tokenizer(source) else []
        folders += [] if base.layout.kind == "gguf" else [base.folder]
        check_token_ids(case, folders[0])
        # transformers reads no template from a folder without a tokenizer.
        if has_own_tokenizer(source) or not chat_templates(source.folder):
            check_templates(case, *folders)
    check_stop_ids(case, [source.folder, base.folder])


def _compare(case: Case, tensors: Iterable[tuple[str, Any, Any, Any]], base: dict[str, Tensor]) -> None:
    """Takes each one's name, our values, PEFT's in float32, and the base's."""
    count, shares = 0, []
    narrow = {getattr(torch, tensor.dtype.name) for tensor in base.values() if tensor.dtype in (F16, BF16)}
    for name, ours, wanted, before in tensors:
        found, count = ours.float(), count + 1
        # By its values, since transformers loads a model outside the families in float32.
        types = [torch.float32, *(dtype for dtype in narrow if torch.equal(found.to(dtype).float(), found))]
        # One step of the type, and what summing the product in float32 adds to that.
        slack = max(torch.finfo(dtype).eps for dtype in types) * wanted.abs() + 1e-5 * wanted.abs().max()
        if not (excess := ((found - wanted).abs() - slack).max()) <= 0:
            raise CheckFailed(CHECK, f"{name} differs from PEFT's merge by {excess:.3g} more than its rounding.")
        # DoRA moves a weight by float32's own rounding even where it has learnt nothing.
        if before.shape == wanted.shape and (change := (wanted - before).norm()) > 1e-5 * wanted.norm():
            shares.append(min(1.0, float((found - wanted).norm() / change)))
    if (lost := fmean(shares or [0])) > SAMPLING_MARGIN * MOST_SHARE_LOST:
        raise CheckFailed(CHECK, f"Rounding the merged weights has lost {lost:.0%} of the adapter's changes.")
    case.verdict.passed(
        CHECK, f"{count} tensors are within one rounding of PEFT's merge, which costs {lost:.1%} of its changes."
    )


def _check_by_modules(case: Case, source: Source, base: dict[str, Tensor]) -> None:
    """transformers loads both, so that its own names are compared, and not those that we have matched."""
    folder = case.inputs / "checkpoint"
    saved = {name: load() for path in source.weight_files for name, load in file_loaders(path).items()}
    kind = _trained_class(case, {adapted_name(name).partition(".lora_")[0].removesuffix(".weight") for name in saved})
    adapted, before = (Runner(read_config(folder, kind), base, kind=kind).module for _ in range(2))
    stated = read_json(source.folder / ADAPTER_CONFIG) | {"task_type": None}
    ours = load_runner(folder, kind=kind).module.get_parameter
    rows = (
        (name, ours(name).clone(), values, before.get_parameter(name).clone())
        for name, values in _merged(adapted, stated, saved)
    )
    _compare(case, rows, base)


def _merged(model: Any, stated: Json, saved: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yields each parameter as PEFT merges it, in float32. Of the layers' matrices only one module's are in memory."""
    # PEFT changes these in place, and a tied head with its embedding.
    ends = [each for each in (model.get_input_embeddings(), model.get_output_embeddings()) if each is not None]
    copies = {id(each.weight): each.weight for each in ends}
    copies = {key: torch.nn.Parameter(ScratchTensor(weight.clone()).mapped(), False) for key, weight in copies.items()}
    for each in ends:
        each.weight = copies[id(each.weight)]
    paths = {module: path for path, module in model.named_modules()}
    settings = peft.LoraConfig.from_peft_type(**{"peft_type": "LORA", **stated, "init_lora_weights": False})
    adapted = peft.get_peft_model(model, settings)
    peft.set_peft_model_state_dict(adapted, {name.replace(".default", ""): values for name, values in saved.items()})
    adapters: dict[Any, list[Any]] = {}
    for layer in adapted.modules():
        if isinstance(layer, peft.tuners.lora.LoraLayer) and layer.get_base_layer() not in ends:
            adapters.setdefault(layer.get_base_layer(), []).append(layer)
    done = set()
    for module, layers in adapters.items():
        unread = {key: each for key, each in module.named_parameters(recurse=False) if isinstance(each, Weight)}
        for key, weight in unread.items():
            setattr(module, key, torch.nn.Parameter(weight.widened(), False))
        for layer in layers:
            layer.merge()
        for key, weight in unread.items():
            done.add(name := f"{paths[module]}.{key}")
            yield name, getattr(module, key).detach()
            setattr(module, key, weight)
    # It warns that those layers are merged already.
    with warnings.catch_warnings(action="ignore"):
        rest = adapted.merge_and_unload().named_parameters()
    yield from ((name, values.detach().clone()) for name, values in rest if name not in done)


def _trained_class(case: Case, modules: set[str]) -> Any:
    """A vision model's adapter may have been trained on its language model alone, whose modules have other names."""
    embeds = case.model.embeds and not case.model.ranks
    for kind in model_classes(case.model.spec.model_type, embeds=embeds, sees=has_projector(case.model)):
        with torch.device("meta"):
            model = kind(read_config(case.inputs / "checkpoint", kind))
        if modules <= {name for name, _ in (*model.named_modules(), *model.named_parameters())}:
            return kind
    raise CheckFailed(CHECK, f"transformers has other names for the modules than this adapter. {REMEDY}")


def _torch(tensor: Tensor) -> Any:
    values = torch.from_numpy(tensor.whole().astype(F32)).to(getattr(torch, tensor.dtype.name))
    return values.reshape(()) if tensor.is_scalar else values


def _merged_by_peft(case: Case, source: Source, base: dict[str, Tensor]) -> Iterator[tuple[str, Any]]:
    settings = read_lora_settings(read_json(source.folder / ADAPTER_CONFIG))
    saved = {name: load() for path in source.weight_files for name, load in file_loaders(path).items()}
    config = read_config(case.inputs / "checkpoint")
    config.tie_word_embeddings = False
    state: dict[str, Tensor | Loader] = {HEAD: base[EMBEDDING], **base}
    # PEFT wants the base resized beforehand, and its merge would change a tied head with the embedding.
    whole = {plain_name(name): values for name, values in saved.items() if ".original_module." not in name}
    follows = HEAD not in base and HEAD not in whole and not settings.unties_head()
    for name in (EMBEDDING, HEAD):
        if (values := whole.get(EMBEDDING if follows else name)) is not None:
            state[name] = values.detach
    stated = dict(settings.config.values) | {"ensure_weight_tying": False}
    if HEAD not in base and (tokens := settings.trained_tokens(EMBEDDING_MODULE)):
        # The head is untied here, so it has to be told what tying would give it.
        stated[TRAINED_TOKENS] = {"embed_tokens": tokens, HEAD_MODULE: settings.trained_tokens(HEAD_MODULE) or tokens}
        rows = next(name for name in saved if plain_name(name) == EMBEDDING_MODULE + NEW_ROWS)
        saved.setdefault(rows.replace(EMBEDDING_MODULE, HEAD_MODULE), saved[rows])
    stays_tied = HEAD not in base and settings.ensures_tying
    for name, merged in _merged(Runner(config, state).module, stated, saved):
        if name == EMBEDDING and stays_tied:
            yield HEAD, merged
        if name != HEAD or not stays_tied:
            yield name, merged
