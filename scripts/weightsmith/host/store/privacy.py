"""Which steps' outputs hold the user's texts, and who may read an output."""

import os
import re
import stat
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from weightsmith.base.errors import UserError
from weightsmith.host.locations import cache_folder
from weightsmith.host.store.digests import value_digest
from weightsmith.host.store.manifest import Manifest, joint_history
from weightsmith.host.store.store import EVERYONE, OWNER, OWNER_AND_GROUP
from weightsmith.records.steps import Identity, Step

USERS_TEXT_ROLES = frozenset({"text", "tasks", "calibration", "quantize_text", "lm_eval"})
# These turn a text into weights or figures, as each judge does. Any other step is taken to pass on what it reads.
STEPS_THAT_KEEP_NO_TEXT = (
    "quantize.round",
    "targets.gguf.quantize",
    "targets.gguf.head_noise",
    "targets.gguf.auto.measure",
    "targets.gguf.auto.choose",
    "targets.gguf.auto.curve",
    "evaluate.lm_eval.grade",
    "evaluate.reference.short",
)
# `quantize.sensitivity` is not among these: its gradients could give a text away.
JUDGE_OR_MEASUREMENT = re.compile(r"evaluate\.\w+\.(judge|measure).*")


def steps_with_users_text(roles: Collection[str], steps: Sequence[Step]) -> set[str]:
    """The keys of those whose output holds a user's text, its token ids, or statistics that could give it away.

    Takes the roles of the files that the user has given, and the steps in an order in which they can run.
    """
    keys: set[str] = set()
    outputs: set[str] = set()
    for step in steps:
        is_given_one = USERS_TEXT_ROLES.intersection(roles, step.inputs) or outputs.intersection(step.inputs.values())
        if is_given_one and not _keeps_no_text(step):
            keys.add(step.key)
            outputs.add(value_digest(step.outputs))
    return keys


def _keeps_no_text(step: Identity) -> bool:
    return step.step in STEPS_THAT_KEEP_NO_TEXT or bool(JUDGE_OR_MEASUREMENT.fullmatch(step.step))


def holds_users_text(manifest: Manifest) -> bool:
    """Returns whether these files are a text of the user's, or were made from one and could give it away."""
    if not manifest.steps:
        return not USERS_TEXT_ROLES.isdisjoint(manifest.sources)
    return manifest.steps[-1].key in steps_with_users_text(manifest.sources, manifest.steps)


def require_own_roles(inputs: Mapping[str, Manifest]) -> None:
    """Refuses a rule that renames one of the user's texts. A record shows who has read a text by its role alone."""
    for role, manifest in inputs.items():
        if not manifest.steps and holds_users_text(manifest) and role not in manifest.sources:
            raise UserError(f"The rule's input `{role}` is a user's text. Name it `{next(iter(manifest.sources))}`.")


def will_hold_users_text(step: Identity, inputs: Mapping[str, Manifest]) -> bool:
    """Returns whether a step's output has to stay private, before that step has run."""
    return not _keeps_no_text(step) and any(map(holds_users_text, inputs.values()))


def mode_of_weights(inputs: Mapping[str, Manifest]) -> int:
    """Returns the mode of an output that holds no text: nobody may read it who may not read the model's files."""
    mode = EVERYONE
    for manifest in inputs.values():
        if not holds_users_text(manifest):
            for name in manifest.present:
                mode &= _readers(manifest.path(name))
    return mode


def _readers(path: Path) -> int:
    try:
        status = path.stat()
    except OSError:
        # The step will say which input is missing.
        return EVERYONE
    if status.st_mode & stat.S_IROTH:
        return EVERYONE
    return OWNER_AND_GROUP if status.st_mode & stat.S_IRGRP and status.st_gid == _group_of_new_blobs() else OWNER


def _group_of_new_blobs() -> int:
    status = cache_folder().stat()
    return status.st_gid if status.st_mode & stat.S_ISGID else os.getegid()


def shareable_steps(manifests: Iterable[Manifest]) -> list[str]:
    """Returns the keys of the steps behind these manifests that may go to a shared cache."""
    sources, steps = joint_history(manifests)
    private = steps_with_users_text(sources, steps)
    return [step.key for step in steps if step.key not in private]


def has_builtin_reference(roles: Collection[str], steps: Iterable[Step]) -> bool:
    """Returns whether an engine was measured on the built-in text, since a hand-off can't carry the user's."""
    return "text" in roles and any(step.step == "evaluate.reference" and "text" not in step.inputs for step in steps)
