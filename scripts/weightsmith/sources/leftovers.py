"""Explains a folder that a training tool has left, and that is no model as it stands. Runs on the host too."""

import posixpath
import re

from weightsmith.base.errors import UserError, listing
from weightsmith.sources.weight_sets import NOT_WEIGHTS, WEIGHT_SUFFIXES, Listing

THEN = "and name the folder that it writes"
# By a pattern for a file's path.
LEFTOVERS = {
    r"zero_to_fp32\.py|.*_(model|optim)_states\.pt": f"a DeepSpeed ZeRO checkpoint. Run its `zero_to_fp32.py`, {THEN}",
    r".*\.distcp": f"a sharded FSDP checkpoint. Run `accelerate merge-weights`, {THEN}",
    r"(.*/)?model_world_size_\d+_rank_\d+\.pt": f"a verl checkpoint. Run `python -m verl.model_merger merge`, {THEN}",
    r"(.*/)?model_optim_rng\.pt|latest_checkpointed_iteration\.txt": (
        f"a Megatron checkpoint. Export it to Hugging Face with Megatron Bridge, {THEN}"
    ),
    r".*\.nemo": f"a NeMo archive. Export it with NeMo's `export_ckpt`, {THEN}",
    r"lit_model\.pth(\.lora)?": "a LitGPT checkpoint. Run `litgpt convert_from_litgpt`, and save that in transformers",
    r"(\d+_)?adapters\.(safetensors|npz)": f"an MLX adapter. Run `mlx_lm.fuse`, {THEN}",
    r"(hf_model_\d+|meta_model|adapter)_\d+\.pt": (
        "an early torchtune checkpoint. Load it with torchtune's checkpointer and save it again with a current release"
    ),
    r".*\.ckpt": "a Lightning checkpoint. Load it, call `save_pretrained` on the model inside, and name that folder",
    r"tf_model.*\.h5|flax_model.*\.msgpack": (
        "a TensorFlow or Flax model. Load it in transformers 4 with `from_tf` or `from_flax`, and save it again"
    ),
    r"[^/]*\.onnx": "an ONNX export, which can't be read back. Name the model that it was made from",
}


def refuse_leftovers(source: Listing, weights: list[str] | None) -> None:
    """Refuses a trainer's leftovers, or a folder above the model's, and says what it is.

    `weights` are the files that would be read. None where the folder has no layout that we know.
    """
    own = [name for name in source.names if _is_weights(name)]
    if weights is None and not own:
        _refuse_parent_folder(source)
    for name in weights or own or [*source.names, *source.nested]:
        if what := _leftover(name):
            raise UserError(f"{name} shows that this is {what}.")


def _leftover(name: str) -> str | None:
    return next((what for pattern, what in LEFTOVERS.items() if re.fullmatch(pattern, name)), None)


def _is_weights(name: str) -> bool:
    return name.endswith(WEIGHT_SUFFIXES) and not NOT_WEIGHTS.match(posixpath.basename(name))


def _refuse_parent_folder(source: Listing) -> None:
    """None is chosen for the user, since a run's last checkpoint need not be its best."""
    folders = {posixpath.dirname(name) for name in source.nested if _is_weights(name) and not _leftover(name)}
    if folders:
        latest_first = sorted(folders, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(20), name), reverse=True)
        raise UserError(
            f"there are no weights in this folder itself, but there are in {listing(latest_first, 12)}. "
            f"Name one, such as `{source.address_of(latest_first[0])}`."
        )
