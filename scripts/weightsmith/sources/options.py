"""options.normalize. Runs on the host too."""

from dataclasses import dataclass
from typing import Final, Literal

from weightsmith.records.options import option

SOURCE_ADVICE = "Write hf://org/name[@revision][/file], org/name, a path, or a list of URL#sha256=DIGEST."


@dataclass(frozen=True)
class NormalizeOptions:
    base: str | list[str] | None = option(
        SOURCE_ADVICE, role="base", minLength=1, minItems=1, items={"type": "string", "minLength": 1}
    )
    text_only: bool = option(
        "Write true to let a target that can't hold a vision part take the language model alone.", False
    )
    variant: Literal["base", "instruct"] | None = option("Whether a model in Meta's format chats.")
    rope_factor: float | None = option(
        "The factor of llama3 rope scaling for a model in Meta's format.", minimum=1, maximum=1_000_000
    )
    context: int | None = option("The context length of a model in Meta's format.", minimum=1, maximum=1 << 26)


USUAL_VARIANT: Final = "instruct"
READING_OPTIONS = ("variant", "rope_factor", "context")
"""Those that change the canonical checkpoint."""
