"""Which type each tensor of an ONNX target gets."""

from dataclasses import dataclass

from weightsmith.model.grid import matches_any
from weightsmith.model.spec import Spec
from weightsmith.model.tensors import F16, F32, DType
from weightsmith.targets.onnx.options import PORTABLE, OnnxOptions, with_defaults


@dataclass(frozen=True)
class Precisions:
    portable: bool
    activations: DType
    bits: int | None
    block_size: int
    kept_in_8_bits: tuple[str, ...]
    tied: bool

    def bits_of(self, module: str) -> int | None:
        """Returns the bits of a module's matrix, or None where it stays float."""
        return 8 if self.bits and matches_any(module, self.kept_in_8_bits, tied=self.tied) else self.bits


def choose_precisions(kind: str, options: OnnxOptions, spec: Spec) -> Precisions:
    """Returns the types for a kind. Quantised ones have float32 activations only in GenAI on a CPU."""
    options = with_defaults(kind, options, "native")
    assert options.block_size is not None and options.keep_8bit is not None
    portable, precision = kind.startswith(PORTABLE), kind.removeprefix(PORTABLE)
    bits = {"int8": 8, "int4": 4}.get(precision)
    on_cpu = not portable and options.provider == "cpu"
    return Precisions(
        portable=portable,
        activations=F32 if precision == "fp32" or (bits and on_cpu) else F16,
        bits=bits,
        block_size=options.block_size,
        kept_in_8_bits=tuple(options.keep_8bit),
        tied=spec.tied,
    )
