"""options.quantize.fit: sizes, devices whose memory gives one, and the word `smallest`."""

import re

from weightsmith.base.amounts import SIZE_UNITS, parse_amount
from weightsmith.base.devices import RUNTIME_BYTES, Device, parse_device
from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.engines.sizing import nominal_room
from weightsmith.model.gguf.cache import FLOAT_CACHE
from weightsmith.model.gguf.drafting import NO_DRAFT
from weightsmith.records.engine_options import EngineOptions
from weightsmith.targets.gguf.kinds import SIZE_IN_NAME

USUAL_CONTEXT = 4096
SMALLEST = "smallest"
# What stands for the size in the names of the files that are tried for it, as in gguf-auto-try1.
TRIALS = tuple(f"try{number}" for number in range(1, 6))
ANY_SIZE = 1 << 52
HOW_TO_WRITE = (
    "Write it like 90MB or 1.5GB, name a device, or write `smallest`. Put commas between several, as in 71MB,78MB."
)
# No GGUF has so few bytes, so in a list this is what a comma has cut off a number.
PART_OF_A_NUMBER = re.compile(r"\d{1,4}(\.\d+)?")


def is_smallest(fit: str | int) -> bool:
    """Tells whether an entry asks for the smallest file that meets the budgets."""
    return _compact(fit) == SMALLEST


def parse_fit(fit: str | int) -> int | Device:
    """Returns the bytes, or the device, that one entry of the option names."""
    if is_smallest(fit):
        return ANY_SIZE
    if not str(fit).strip()[:1].isalpha():
        size = parse_amount(str(fit), SIZE_UNITS)
        if size is None or not re.fullmatch(SIZE_IN_NAME, _compact(fit)):
            raise UserError(f"`{fit}` is not a size. {HOW_TO_WRITE}")
        return round(size)
    return parse_device(str(fit))


def size_in_name(fit: str | int) -> str:
    """Returns an entry as a target's name has it, such as `71mb`. `parse_fit` reads that too."""
    parsed = parse_fit(fit)
    return parsed.written if isinstance(parsed, Device) and parsed.jetpack else _compact(fit)


def _compact(fit: str | int) -> str:
    return "".join(str(fit).lower().split())


def listed_fits(option: str | int | list[str | int] | None) -> list[str]:
    """Returns the option's entries as they were written, less any that means the same as an earlier one."""
    if option is None:
        return []
    text = ",".join(map(str, option)) if isinstance(option, list) else str(option)
    entries = [entry.strip() for entry in text.split(",") if entry.strip()]
    if not entries:
        raise UserError(f"It names no size. {HOW_TO_WRITE}")
    if len(entries) > 1 and any(map(PART_OF_A_NUMBER.fullmatch, entries)):
        raise UserError(
            f"`{text}` is not a list of sizes: a comma separates two, and each needs its own unit, as in 71MB,78MB. "
            "Write one size with a point and no other mark, like 1.5GB or 1500MB."
        )
    by_meaning: dict[int | Device, str] = {}
    for entry in entries:
        by_meaning.setdefault(parse_fit(entry), entry)
    return list(by_meaning.values())


def fit_params(fit: str | int, engine: EngineOptions | None = None, draft: str = NO_DRAFT) -> Json:
    """Returns the bytes that there are, and what they must hold beside the files."""
    parsed, engine = parse_fit(fit), engine or EngineOptions()
    if not isinstance(parsed, Device):
        return {"bytes": parsed, "context": 0}
    return {
        "bytes": max(int(nominal_room(parsed, engine).run - RUNTIME_BYTES), 0),
        # An engine's default context grows to hold a longer prompt.
        "context": engine.context or max(USUAL_CONTEXT, (engine.prompt or 0) + 1),
        "batch": engine.batch or 1,
        "shares_memory": parsed.shares_memory,
        "kv_cache": engine.kv_cache or FLOAT_CACHE,
        "draft": draft,
    }
