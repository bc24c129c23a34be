"""A Hugging Face source as transformers reads and runs it."""

from typing import Any

import transformers

from weightsmith.base.jsonfiles import read_json
from weightsmith.evaluate.checks.settings import check_settings
from weightsmith.evaluate.formats.hf.chat import check_stop_ids, check_templates
from weightsmith.evaluate.formats.hf.comparison import Case
from weightsmith.evaluate.formats.hf.foreign import check_foreign
from weightsmith.evaluate.formats.hf.libraries import Loaders, check_equal_tensors, file_loaders
from weightsmith.evaluate.formats.hf.meta import check_meta_logits
from weightsmith.evaluate.formats.hf.quantized import with_float_weights
from weightsmith.evaluate.formats.hf.tokens import check_token_ids
from weightsmith.evaluate.reference.settings import family_settings
from weightsmith.model.checkpoint import VISION_FOLDER
from weightsmith.model.names import CONFIG, EMBEDDING, HEAD
from weightsmith.model.native import Model
from weightsmith.running.loading import read_config
from weightsmith.running.runner import Runner
from weightsmith.sources.architecture import language_config, without_absent_vision
from weightsmith.sources.meta.tensors import META_EMBEDDING
from weightsmith.sources.minicpmv import LANGUAGE_PREFIX
from weightsmith.sources.names import canonical_name, without_wrappers
from weightsmith.sources.quantized.methods import read_quantization
from weightsmith.sources.source import Source


def check_huggingface(case: Case, source: Source) -> None:
    loaders = {name: load for path in source.weight_files for name, load in file_loaders(path).items()}
    loaders = with_float_weights(loaders, read_quantization(read_json(source.folder / CONFIG)))
    if case.model.vision:
        loaders = {without_wrappers(name).removeprefix(LANGUAGE_PREFIX): load for name, load in loaders.items()}
        check_equal_tensors(case.inputs / "checkpoint" / VISION_FOLDER, loaders)
        case.verdict.passed("vision tensors", f"All {len(case.model.vision.tensors)} equal the source's.")
    (_check_family if isinstance(case.model, Model) else check_foreign)(case, source, loaders)
    check_token_ids(case, source.folder)
    if not case.model.embeds:
        check_templates(case, source.folder)
        check_stop_ids(case, [source.folder], only_these=True)


def _check_family(case: Case, source: Source, loaders: Loaders) -> None:
    has_meta_names, stored_names = META_EMBEDDING in loaders, list(loaders)
    loaders = {canonical_name(name): load for name, load in loaders.items()}
    if EMBEDDING not in loaders:
        loaders[EMBEDDING] = loaders[HEAD]
    config = _config(case, source, stored_names)
    # The tensors decide these two, and the notes say where the config disagreed.
    config.tie_word_embeddings, config.vocab_size = HEAD not in loaders, case.model.spec.vocab_size
    config.pad_token_id = None
    check_settings(family_settings(config), case.expected.settings, case.verdict)
    if has_meta_names:
        check_meta_logits(case, source)
    else:
        case.compare_logits(Runner(config, loaders).logits, "transformers")


def _config(case: Case, source: Source, names: list[str]) -> Any:
    stated = language_config(without_absent_vision(read_json(source.folder / CONFIG), names), source.notes)
    try:
        config = transformers.AutoConfig.for_model(**{k: v for k, v in stated.items() if k != "quantization_config"})
        family_settings(config)
    # Its validation raises many kinds.
    except Exception as error:
        fault = " ".join(str(error).split())[:200]
        case.verdict.warn(
            "config", f"transformers can't read the source's config, so the repaired one is used: {fault}"
        )
        return read_config(case.inputs / "checkpoint")
    return config
