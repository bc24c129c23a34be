"""check.json: what a bundle's `check` has found on a machine. docs/bundles.md describes its keys."""

from typing import Literal

from msgspec import Struct

from weightsmith.records.codec import Digest

DEVICE_CHECK = "check.json"
DIGESTS = "SHA256SUMS"
"""The list of a bundle's files, whose own digest names the bundle."""


class CheckedFigures(Struct, frozen=True):
    mean_kl: float
    most_kl: float
    tokens_per_second: float
    draft_acceptance: float | None = None


class DeviceCheck(Struct, frozen=True):
    format_version: Literal[1]
    bundle: Digest
    failed: str
    """The name of the check that has failed, or nothing."""
    hardware: str
    checked_at: str
    figures: CheckedFigures | None
