"""Reads the hand-off that carries a model's portable stage to the device that builds its engines.

Step keys differ between platforms, so its files enter that run as inputs, by digest, and not through the store.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec import structs

from weightsmith.base.errors import UserError, suggestion
from weightsmith.base.jsonfiles import Json, read_json
from weightsmith.engines.builders import BUILDERS, LLAMACPP, Builder, EngineTarget
from weightsmith.host.locations import HANDOFF
from weightsmith.host.store.digests import fingerprint
from weightsmith.host.store.manifest import Manifest
from weightsmith.model.description import Description
from weightsmith.model.names import CONFIG
from weightsmith.model.notes import Notes
from weightsmith.records.codec import from_json
from weightsmith.records.handoff import HANDOFF_FILE, HandoffRecord
from weightsmith.records.orders import HandedOrder
from weightsmith.records.releases import with_unstated_options
from weightsmith.sources.architecture import read_architecture
from weightsmith.targets.edgellm.support import GROUP

COPY_AGAIN = "Copy the hand-off again."
EDGELLM_INT4 = "edgellm-int4"


def checked_part(order: HandedOrder) -> Manifest:
    """Returns the manifest of a part of a hand-off, once its files have their recorded digests."""
    manifest = Manifest(**structs.asdict(order.part), outside=order.paths)
    if changed := manifest.changed_files():
        raise UserError(f"{manifest.path(changed[0])} is not the file that was checked. {COPY_AGAIN}")
    return manifest


@dataclass(frozen=True)
class Handoff:
    folder: Path
    record: HandoffRecord

    def builder(self, target: EngineTarget) -> Builder:
        """Returns the builder that the hand-off was made for, and refuses one that this release lacks."""
        builder = BUILDERS.get(self.record.engines[target.name])
        if builder is None or builder.own_precision(target.precision) not in builder.portables:
            raise UserError(f"{self.folder / HANDOFF_FILE}: {target.name} has no builder here. Upgrade Weightsmith.")
        if builder.portable(target.precision).name == EDGELLM_INT4 and not self._has_edgellms_groups():
            raise UserError(
                f"{self.folder} is from Weightsmith 0.2.0 or earlier, whose 4-bit groups TensorRT Edge-LLM misreads. "
                "Make the hand-off again with this release."
            )
        return builder

    def _has_edgellms_groups(self) -> bool:
        export = self.record.parts.get(f"{EDGELLM_INT4}/artifact")
        return export is not None and any(step.params.get("group_size") == GROUP for step in export.steps)

    def order(self, part: str) -> HandedOrder:
        """Returns the order that takes in one part, and refuses a hand-off that lacks it."""
        if part.endswith("/measured") and part not in self.record.parts:
            # Up to 0.2.0 the judge's verdict held the figures too.
            part = part.removesuffix("measured") + "verdict"
        if part not in self.record.parts:
            raise UserError(f"{self.folder} has no {part}. Make it again, with the gate if that is to run here.")
        paths = {name: self.folder / part / name for name in self.record.parts[part].files}
        if missing := [path for path in paths.values() if not path.is_file()]:
            raise UserError(f"{missing[0]} is missing. {COPY_AGAIN}")
        fingerprints = [fingerprint(path) for path in paths.values()]
        return HandedOrder(self.record.parts[part], {name: str(path) for name, path in paths.items()}, fingerprints)

    def spec(self) -> Description | None:
        """Reads the model's description, or returns None for llama.cpp, whose engines are sized by their GGUF."""
        if set(self.record.engines.values()) == {LLAMACPP.name}:
            return None
        return read_architecture(read_json(checked_part(self.order("checkpoint")).path(CONFIG)), Notes())


def read_handoffs(setting: Any) -> dict[str, Handoff]:
    """Reads the hand-offs by their models' names, from the folder of all models or that of one."""
    folder = Path(os.path.normpath(Path(str(setting)).expanduser().absolute()))
    own = folder / HANDOFF_FILE
    paths = [own] if own.exists() else sorted(folder.glob(f"[!.]*/{HANDOFF_FILE}"))
    if not paths:
        raise UserError(f"{folder} holds no {HANDOFF_FILE}. Set `handoff` to a copy of the folder `{HANDOFF}`.")
    return {path.parent.name: Handoff(path.parent, _read_record(path)) for path in paths}


def _read_record(path: Path) -> HandoffRecord:
    return from_json(read_json(path), HandoffRecord, f"{path}: damaged, or from a later release", COPY_AGAIN)


def handed_models(handoffs: Mapping[str, Handoff], given: Any) -> Json:
    """Returns the config's models for these hand-offs. Of those that the user gives, only the options count."""
    given = given if isinstance(given, Mapping) else {}
    if unknown := [name for name in given if str(name) not in handoffs]:
        raise UserError(f"models.{unknown[0]} is not in the hand-off. {suggestion(str(unknown[0]), handoffs)}")
    models = {}
    for name, handoff in handoffs.items():
        own = given[name] if isinstance(given.get(name), Mapping) else {}
        fixed = {"source": str(handoff.folder), "targets": list(handoff.record.engines)}
        models[name] = _merged({"options": with_unstated_options(handoff.record.options)}, own) | fixed
    return models


def _merged(first: Any, second: Any) -> Any:
    if not (isinstance(first, Mapping) and isinstance(second, Mapping)):
        return second
    return {**first, **{key: _merged(first.get(key), value) for key, value in second.items() if value is not None}}
