"""options.quantize."""

from dataclasses import dataclass
from typing import Literal

from weightsmith.records.options import option

TEXT_ROLE, TEXT_OPTION = "quantize_text", "options.quantize.text"
FIT_OPTION, MIX_OPTION = "options.quantize.fit", "options.quantize.mix"
# Two of llama-imatrix's chunks, with room for a tokenizer that cuts the text a little otherwise.
FEWEST_TOKENS = 1280


@dataclass(frozen=True)
class QuantizeOptions:
    method: Literal["rtn", "gptq"] = option("rtn rounds each weight to the nearest value, and gptq calibrates.", "rtn")
    text: str | None = option("The path of a text, or of JSON rows, to calibrate on.", role=TEXT_ROLE)
    tokens: int = option("The most tokens to calibrate on.", 8192, minimum=FEWEST_TOKENS, maximum=1 << 20)
    device: Literal["auto", "cpu", "cuda"] = option("Where calibration runs the model.", "auto")
    fit: str | int | list[str | int] | None = option(
        "For gguf-auto: a size such as 90MB, a device such as orin-nano-8gb-jp6.2, `smallest`, or several."
    )
    mix: list[str] | None = option("For gguf-auto: each matrix's type as NAME=TYPE, in place of the search.")

    @property
    def calibrates(self) -> bool:
        """Returns whether the method runs a text through the model."""
        return self.method == "gptq"
