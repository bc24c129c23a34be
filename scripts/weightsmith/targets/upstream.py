"""What the steps share that run an upstream converter."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.model.checkpoint import AnyModel
from weightsmith.targets.refusals import TEXT_ONLY, refuse_losing_vision, refuse_unclaimed


def older_spellings(config: Json) -> Json:
    """Returns the keys that transformers 5 has moved or dropped, and that the converters still look for."""
    text = config.get("text_config") or config
    rope = text.get("rope_parameters") or {}
    older = {
        "rope_theta": rope.get("full_attention", rope).get("rope_theta"),
        "rope_local_base_freq": rope.get("sliding_attention", {}).get("rope_theta"),
        **dict.fromkeys(("partial_rotary_factor", "rotary_pct"), rope.get("partial_rotary_factor")),
        "n_ctx": text.get("n_positions"),
    }
    return {key: value for key, value in older.items() if value is not None and text.get(key) is None}


@contextmanager
def converting(
    format_name: str, converter: str, model: AnyModel, params: Json, *, holds_vision: bool = False
) -> Iterator[None]:
    """Turns whatever the converter raises into a message."""
    refuse_unclaimed(format_name, converter, model.spec)
    if model.has_vision and not holds_vision and not params[TEXT_ONLY]:
        refuse_losing_vision()
    try:
        yield
    except UserError:
        raise
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise UserError(
            f"The upstream converter, {converter}, can't convert this model: {cause:.400}\n"
            "The job's log has its output. Check that the config and the weights belong together, "
            "or ask for another target."
        ) from None
