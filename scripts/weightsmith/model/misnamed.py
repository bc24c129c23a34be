"""The refusal of weights that lack some tensors and have others, which no new download would change."""

from collections.abc import Sequence

from weightsmith.base.errors import listing


def under_other_names(missing: Sequence[str], strange: Sequence[str]) -> str:
    """Returns the message, from the names that the config needs and those that the weights have instead."""
    return (
        f"{listing(missing, 3)} is missing, while the weights have {listing(strange, 3)}, which config.json's model "
        "does not. So they were saved under other names, or belong to another config. Rename them, or have the tool "
        "that saved them export a folder for transformers."
    )
