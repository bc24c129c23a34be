"""Writes a model as the canonical checkpoint."""

import json
from dataclasses import asdict
from pathlib import Path

from weightsmith.base.jsonfiles import Json, write_json
from weightsmith.model.checkpoint import VISION_FOLDER, AnyModel
from weightsmith.model.companions import has_processor
from weightsmith.model.fields import Fields
from weightsmith.model.names import CONFIG, GENERATION_CONFIG, TOKENIZER, TOKENIZER_CONFIG
from weightsmith.model.spec import Spec
from weightsmith.model.tokenizer import DEFAULT_TEMPLATE, ROLES, Tokenizer
from weightsmith.sources.canonical_weights import save_weights


def write_checkpoint(model: AnyModel, folder: Path, threads: int, inputs: Path | None = None) -> None:
    """Writes the weights, configs and tokenizer, so that equal models give equal bytes. Refuses NaN.

    Given the folder of the source's files as `inputs`, it leaves unchanged tensors there.
    """
    save_weights(model.tensors, folder, threads, inputs)
    ids = {
        "bos_token_id": model.tokenizer.role_id("bos"),
        "eos_token_id": model.stop_ids[0] if len(model.stop_ids) == 1 else list(model.stop_ids) or None,
        "pad_token_id": model.tokenizer.role_id("pad"),
    }
    dtype = "float32" if model.needs_float32 else model.dtype.name
    # A family's config is written anew, and so has no token ids yet.
    own_ids = ids if isinstance(model.spec, Spec) else {}
    config = _without_stale_stops(model.spec.config, model.stop_ids)
    write_json(folder / CONFIG, config | {"dtype": dtype, "torch_dtype": dtype} | own_ids | model.marks)
    write_json(folder / GENERATION_CONFIG, ids | dict(sorted(model.sampling.items())))
    _write_tokenizer(model.tokenizer, model.spec.context, folder)
    for name, content in model.companions.items():
        (folder / name).parent.mkdir(exist_ok=True)
        write_json(folder / name, content)
    if has_processor(model.companions) and (template := model.tokenizer.chat_templates.get(DEFAULT_TEMPLATE)):
        # A processor does not look in the tokenizer's config.
        (folder / "chat_template.jinja").write_text(template, encoding="utf-8")
    if model.vision:
        # In a folder of its own, so that the rest is a language model like any other.
        (folder / VISION_FOLDER).mkdir()
        write_json(folder / VISION_FOLDER / CONFIG, asdict(model.vision.spec))
        save_weights(model.vision.tensors, folder / VISION_FOLDER, threads, inputs)


def _without_stale_stops(config: Json, stop_ids: tuple[int, ...]) -> Json:
    """Corrects a passed-on config's stop ids, since upstream's converters read them from there."""
    mended = dict(config)
    if not set(Fields(config, CONFIG).ids("eos_token_id")) <= set(stop_ids):
        mended["eos_token_id"] = next(iter(stop_ids), None)
    if isinstance(text := config.get("text_config"), dict):
        mended["text_config"] = _without_stale_stops(text, stop_ids)
    return mended


def _write_tokenizer(tokenizer: Tokenizer, context: int | None, folder: Path) -> None:
    bpe = dict(tokenizer.definition["model"])
    # Every version of `tokenizers` reads this form, but it can't hold a token with a space.
    if tokenizer.kind == "BPE" and not any(" " in left or " " in right for left, right in bpe["merges"]):
        bpe["merges"] = [" ".join(pair) for pair in bpe["merges"]]
    text = json.dumps(tokenizer.definition | {"model": bpe}, ensure_ascii=False, separators=(",", ":"))
    (folder / TOKENIZER).write_text(text, encoding="utf-8")
    config: Json = {
        # Any other class rebuilds the pipeline by its own rules, and so may change token ids.
        "tokenizer_class": "PreTrainedTokenizerFast",
        **{f"{role}_token": tokenizer.special[role] for role in ROLES if role in tokenizer.special},
        **({"extra_special_tokens": dict(sorted(tokenizer.named.items()))} if tokenizer.named else {}),
        **({"model_max_length": context} if context else {}),
        "model_input_names": ["input_ids", "attention_mask"],
        "clean_up_tokenization_spaces": False,
    }
    templates = tokenizer.chat_templates
    if templates.keys() == {DEFAULT_TEMPLATE}:
        config["chat_template"] = templates[DEFAULT_TEMPLATE]
    elif templates:
        config["chat_template"] = [{"name": name, "template": templates[name]} for name in sorted(templates)]
    write_json(folder / TOKENIZER_CONFIG, config)
