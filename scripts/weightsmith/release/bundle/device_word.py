"""Reads what a board says of a bundle. Nobody signs that, so it is the device's own word."""

from pathlib import Path

from weightsmith.base.jsonfiles import read_json
from weightsmith.records.codec import from_json
from weightsmith.records.device_check import DIGESTS, DeviceCheck
from weightsmith.release.results.record import Record


def read_device_check(path: Path) -> DeviceCheck:
    """Reads a check.json from anywhere."""
    return from_json(read_json(path), DeviceCheck, f"{path}: no result of a bundle's check", "Run `check` again.")


def fault_in(check: DeviceCheck, bundle: Record | None) -> str | None:
    """Returns why this is no word of a passed check of that bundle, or None."""
    if bundle and check.bundle != bundle.beside.get(DIGESTS):
        return f"is of another bundle, {check.bundle[:12]}"
    if check.failed:
        return f"says that the check `{check.failed}` failed on {check.hardware or 'its machine'}"
    if check.figures is None or not check.figures.mean_kl <= check.figures.most_kl:
        return "says that it passed, and its figures do not"
    return None


def in_words(check: DeviceCheck) -> str:
    """Returns a sentence on a check that has passed."""
    assert check.figures is not None
    return (
        f"{check.hardware or 'a machine'} ran the bundle {check.bundle[:12]} at {check.checked_at}, with a mean KL of "
        f"{check.figures.mean_kl:.2g} from the PC, at {check.figures.tokens_per_second:.1f} tokens a second"
    )
