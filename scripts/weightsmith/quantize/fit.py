"""options.quantize.fit: a size, or a device whose memory gives one. Runs on the host."""

from weightsmith.amounts import SIZE_UNITS, parse_amount
from weightsmith.engines.devices import Device, parse_device
from weightsmith.errors import UserError
from weightsmith.jsonfiles import Json

USUAL_CONTEXT = 4096
# CUDA's context, and llama.cpp's buffers for a batch.
RUNTIME_BYTES = 800_000_000


def parse_fit(fit: str | int) -> int | Device:
    if (size := parse_amount(str(fit), SIZE_UNITS)) is not None:
        return round(size)
    if not str(fit).strip()[:1].isalpha():
        raise UserError(f"`{fit}` is not a size. Write it like 90MB or 1.5GB, or name a device.")
    return parse_device(str(fit))


def fit_params(fit: str | int, context: int | None) -> Json:
    """The bytes that there are, and the tokens whose KV cache they must hold beside the files."""
    parsed = parse_fit(fit)
    if isinstance(parsed, Device):
        return {"bytes": parsed.usable_bytes - RUNTIME_BYTES, "context": context or USUAL_CONTEXT}
    return {"bytes": parsed, "context": 0}
