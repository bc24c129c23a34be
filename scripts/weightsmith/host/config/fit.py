"""options.quantize.fit: a size, or a device whose memory gives one."""

from weightsmith.base.amounts import SIZE_UNITS, parse_amount
from weightsmith.base.devices import GIB, RUNTIME_BYTES, Device, parse_device
from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json

USUAL_CONTEXT = 4096


def parse_fit(fit: str | int) -> int | Device:
    """Returns the bytes, or the device, that the option names."""
    if (size := parse_amount(str(fit), SIZE_UNITS)) is not None:
        return round(size)
    if not str(fit).strip()[:1].isalpha():
        raise UserError(f"`{fit}` is not a size. Write it like 90MB or 1.5GB, or name a device.")
    return parse_device(str(fit))


def fit_params(fit: str | int, context: int | None, batch: int | None = None, memory_gb: float | None = None) -> Json:
    """Returns the bytes that there are, and what they must hold beside the files. Takes the engine's options."""
    parsed = parse_fit(fit)
    if not isinstance(parsed, Device):
        return {"bytes": parsed, "context": 0}
    usable = memory_gb * GIB if memory_gb else parsed.usable_bytes
    return {
        "bytes": max(int(usable - RUNTIME_BYTES), 0),
        "context": context or USUAL_CONTEXT,
        "batch": batch or 1,
        "shares_memory": parsed.shares_memory,
    }
