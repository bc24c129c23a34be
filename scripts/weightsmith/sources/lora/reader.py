"""An adapter's folder and its base as one model."""

from dataclasses import replace

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import read_json
from weightsmith.model.checkpoint import AnyModel
from weightsmith.model.spec import Spec
from weightsmith.sources.generation import read_generation
from weightsmith.sources.layout import ADAPTER_CONFIG, VOCABULARIES
from weightsmith.sources.lora.merge import MOST_SHARE_LOST, Merge, merged, merged_by_name
from weightsmith.sources.lora.settings import read_lora_settings
from weightsmith.sources.lora.tokenizer_changes import describe_own_tokenizer
from weightsmith.sources.source import Source
from weightsmith.sources.tokenizer.files import chat_templates, read_tokenizer
from weightsmith.sources.weight_files import read_weight_files


def has_own_tokenizer(source: Source) -> bool:
    """Returns whether an adapter's folder has a vocabulary, which then replaces the base's."""
    return any(files[0] in source.layout.others for files in VOCABULARIES)


def read_adapter(source: Source, base: AnyModel) -> AnyModel:
    """Returns the base with the adapter merged in, and with any tokenizer and settings that the adapter brings."""
    notes, settings = source.notes, read_lora_settings(read_json(source.folder / ADAPTER_CONFIG))
    if not (weights := read_weight_files(source)):
        raise UserError(f"{source.layout.weights[0]} holds no tensors. Save the adapter again.")
    # Only a family's config can be written anew, with a head that has parted from its embedding.
    if isinstance(spec := base.spec, Spec):
        merge, spec = merged(base.tensors, weights, settings), replace(spec, tied=False)
    else:
        merge = merged_by_name(base.tensors, weights, settings)
    is_exact = _needs_float32(merge, base, source)
    tensors = merge.exact() if is_exact else merge.rounded()
    tokenizer = base.tokenizer
    if has_own_tokenizer(source):
        own = read_tokenizer(source.folder, notes)
        notes.inferred(describe_own_tokenizer(own, base.tokenizer))
        tokenizer = replace(own, special={**base.tokenizer.special, **own.special}, named=base.tokenizer.named)
    tokenizer = replace(tokenizer, chat_templates=chat_templates(source.folder) or base.tokenizer.chat_templates)
    tokenizer, stop_ids, sampling = read_generation(source, tokenizer)
    stop_ids += tuple(id_ for id_ in base.stop_ids if id_ in tokenizer.tokens())
    return replace(
        base,
        spec=spec,
        tensors=tensors,
        tokenizer=tokenizer,
        stop_ids=stop_ids,
        sampling=base.sampling | sampling,
        needs_float32=is_exact,
    )


def _needs_float32(merge: Merge, base: AnyModel, source: Source) -> bool:
    """Says in the notes what becomes of the sums."""
    is_merged = "The adapter is merged into its base"
    if source.headers_only:
        source.notes.repaired(f"{is_merged}, in {base.dtype} unless that would round much of it away.")
        return False
    if (lost := merge.share_lost()) > MOST_SHARE_LOST:
        source.notes.repaired(
            f"{is_merged}. The merged weights stay in float32, since rounding them to {base.dtype} would lose "
            f"{lost:.0%} of its changes."
        )
        return True
    source.notes.repaired(f"{is_merged}, and the sums are rounded to {base.dtype}.")
    return False
