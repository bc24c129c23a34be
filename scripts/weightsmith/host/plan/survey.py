"""Plans a model's inputs: which files it needs, where they are, and what they say it is."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.host.config.addresses import Address, HubAddress, Links, local_folder, parse_source
from weightsmith.host.plan.inputs import Input, hub_input, link_input, local_input
from weightsmith.host.plan.listings import HubListing, LinkListing, list_hub, remember
from weightsmith.model.companions import has_processor, is_embedder
from weightsmith.model.description import Description, with_plain_floats
from weightsmith.model.fields import Fields
from weightsmith.model.names import CONFIG
from weightsmith.model.notes import Notes
from weightsmith.records.pins import Licence
from weightsmith.sources.architecture import is_minicpmv, read_architecture
from weightsmith.sources.folder import FolderListing, list_folder, refuse_placeholders
from weightsmith.sources.layout import ADAPTER_CONFIG, Layout, find_layout
from weightsmith.sources.licence import licence_in_folder
from weightsmith.sources.lora.settings import read_lora_settings
from weightsmith.sources.options import NormalizeOptions
from weightsmith.sources.purpose import refuse_other_classes
from weightsmith.sources.quantized.methods import read_quantization

BASE_OPTION = "options.normalize.base"
BITSANDBYTES_SUFFIX = re.compile(r"(-unsloth)?-bnb-[48]bit$")
KIND_OF_OPTION = {"variant": "meta", "rope_factor": "meta", "context": "meta", "base": "adapter"}
KIND_NAMES = {"meta": "a source in Meta's format", "adapter": "a LoRA adapter"}

AnyListing = FolderListing | HubListing | LinkListing


@dataclass(frozen=True)
class Survey:
    inputs: dict[str, Input]
    layouts: dict[str, Layout] = field(default_factory=dict)
    spec: Description | None = None
    """Where a config gives it before any weights are fetched."""
    licences: dict[str, Licence] = field(default_factory=dict)
    """By role."""
    has_vision: bool = False
    folders: list[Path] = field(default_factory=list)
    """Those on this machine that were named as a source."""
    repositories: list[str] = field(default_factory=list)
    """Those on the Hub: the source's, and then its base's."""
    unused_task_keys: list[str] = field(default_factory=list)

    @property
    def embeds(self) -> bool:
        """Whether it is an embedding model or a reranker."""
        return any(layout.embeds for layout in self.layouts.values())

    @property
    def has_processor(self) -> bool:
        """Whether the files that prepare its images are there."""
        return any(has_processor(layout.others) for layout in self.layouts.values())

    @property
    def size(self) -> int:
        """The bytes of all its inputs, as far as they are known."""
        return sum(given.size for given in self.inputs.values())

    @property
    def reader_image(self) -> str:
        """The image that reads it, which has PyTorch only where there are pickles."""
        return "reference" if any(layout.has_pickles for layout in self.layouts.values()) else "convert"


@dataclass(frozen=True)
class _Found:
    given: Input
    layout: Layout
    settings: Json
    """The config of a Hugging Face folder or an adapter, where it can be read now."""
    spec: Description | None
    licence: Licence | None
    folder: Path | None
    repository: str | None


def survey_source(
    source: str | list[str], options: NormalizeOptions, *, pin: bool = True, online: bool = True
) -> Survey:
    """Learns a source's files and architecture, and an adapter's base, without reading any weights."""
    address = parse_source(source)
    found = {"source": _find(address, options.text_only, pin=pin, online=online)}
    if found["source"].layout.kind == "adapter":
        try:
            base = parse_source(options.base) if options.base else _base_of(address, found["source"].settings)
            found["base"] = _find(base, options.text_only, pin=pin, online=online)
            if found["base"].layout.kind == "adapter":
                raise UserError(f"{base} is an adapter itself.")
        except UserError as error:
            raise UserError(f"The adapter's base: {error} {_base_remedy(found['source'].settings)}") from None
    kinds = [each.layout.kind for each in found.values()]
    for option, kind in KIND_OF_OPTION.items():
        if getattr(options, option) is not None and kind not in kinds:
            raise UserError(f"options.normalize.{option} is only for {KIND_NAMES[kind]}. Remove it.")
    inputs, layouts = {role: f.given for role, f in found.items()}, {role: f.layout for role, f in found.items()}
    licences = {role: each.licence for role, each in found.items() if each.licence}
    whole = found.get("base", found["source"])
    has_vision = bool(whole.spec and whole.spec.has_vision) or is_minicpmv(whole.settings)
    folders = [each.folder for each in found.values() if each.folder]
    repositories = [each.repository for each in found.values() if each.repository]
    return Survey(inputs, layouts, whole.spec, licences, has_vision, folders, repositories)


def _base_remedy(settings: Json) -> str:
    named = str(settings.get("base_model_name_or_path"))
    likely = BITSANDBYTES_SUFFIX.sub("", named)
    example = f"`--base {likely}`, if that is its float model," if likely != named else "`--base`"
    return f"Name the base to merge into with {example} or in {BASE_OPTION}."


def listing_of(address: Address, *, online: bool) -> AnyListing:
    """Lists the files at an address."""
    if isinstance(address, HubAddress):
        return list_hub(address, online=online)
    try:
        return LinkListing(address) if isinstance(address, Links) else list_folder(address)
    except UserError as error:
        raise UserError(f"{address}: {error}") from None


def input_of(listing: AnyListing, names: list[str], notes: Notes, *, pin: bool = True) -> Input:
    """Plans the hashing or the download of these files of a listing."""
    if isinstance(listing, FolderListing):
        return local_input({name: listing.paths[name] for name in names}, notes)
    if isinstance(listing, LinkListing):
        return link_input(listing.address, names, notes)
    if pin:
        remember(listing)
    return hub_input(listing, names, notes)


def _find(address: Address, text_only: bool, *, pin: bool, online: bool) -> _Found:
    notes = Notes()
    listing = listing_of(address, online=online)
    try:
        layout = _layout_of(listing, notes)
        if isinstance(listing, FolderListing):
            refuse_placeholders(listing.paths[name] for name in layout.files)
        settings, spec = _read_settings(listing, layout)
    except UserError as error:
        raise UserError(f"{address}: {error}") from None
    # Behind links it is not yet known whether the model takes images.
    if text_only or (spec and not spec.has_vision):
        layout = layout.without_processor()
    given = input_of(listing, layout.files, notes, pin=pin)
    licence = listing.pinned.licence if isinstance(listing, HubListing) else None
    # A file that is named alone may lie among those of other models.
    if folder := local_folder(address):
        licence = Licence(**licence_in_folder(folder))
    repository = address.repository if isinstance(address, HubAddress) else None
    return _Found(given, layout, settings, spec, licence, folder, repository)


def _layout_of(listing: AnyListing, notes: Notes) -> Layout:
    try:
        return find_layout(listing, notes)
    except UserError:
        # That a model for images or sound has no tokenizer is not what its user needs to hear.
        if CONFIG in listing.names and not isinstance(listing, LinkListing):
            refuse_other_classes(listing.extract(CONFIG, with_plain_floats), embeds=is_embedder(listing.names))
        raise


def _read_settings(listing: AnyListing, layout: Layout) -> tuple[Json, Description | None]:
    if isinstance(listing, LinkListing) or layout.kind not in ("hf", "adapter"):
        return {}, None
    if layout.kind == "adapter":
        return dict(read_lora_settings(listing.extract(ADAPTER_CONFIG, dict)).config.values), None
    config = listing.extract(CONFIG, with_plain_floats)
    stated, spec = (
        read_quantization(config),
        read_architecture(config, Notes(), embeds=layout.embeds, ranks=layout.ranks),
    )
    if stated.refusal and stated.only_stores and _is_surely_packed(listing, layout, spec):
        raise stated.refusal
    return config, spec


def _is_surely_packed(listing: FolderListing | HubListing, layout: Layout, spec: Description) -> bool:
    """Saves a download. A config alone proves nothing, since tools leave it as it was when they save floats."""
    if isinstance(listing, FolderListing):
        return bool(BITSANDBYTES_SUFFIX.search(listing.folder.name))
    stored = sum(listing.pinned.files[name]["size"] for name in layout.weights)
    # A float takes two bytes or more. The margin is for a head that is tied although the config does not say so.
    is_small = stored < 1.5 * spec.parameters
    return is_small or bool(BITSANDBYTES_SUFFIX.search(listing.address.repository))


def _base_of(adapter: Address, settings: Json) -> Address:
    config = Fields(settings, ADAPTER_CONFIG)
    name = config.text("base_model_name_or_path", "")
    if not name:
        raise UserError("it is not known which model that is.")
    # An adapter from elsewhere may not choose files on this machine.
    if isinstance(adapter, Path):
        folder = adapter if adapter.is_dir() else adapter.parent
        if path := next(filter(os.path.exists, (Path(name), folder / name, folder.parent / name)), None):
            return path.absolute()
    if name.count("/") != 1 or name.startswith((".", "/", "~")):
        raise UserError(f"{ADAPTER_CONFIG} names `{name}`, which is not here.")
    return HubAddress(name, config.text("revision", "main"))
