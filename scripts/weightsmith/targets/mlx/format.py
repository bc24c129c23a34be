"""MLX's line in the table of formats."""

from weightsmith.model.grid import Scheme
from weightsmith.targets.context import within_window
from weightsmith.targets.format import Format, Kind, StepCode, Usage
from weightsmith.targets.mlx import support

# A scale and a bias of 16 bits for each group.
EXTRA_BITS = 32 / support.GROUP

MLX = Format(
    name="mlx",
    runtime="mlx",
    kinds={kind: Kind(bits=bits + EXTRA_BITS, calibrated=True) for kind, bits in support.BITS.items()},
    families=support.MODEL_TYPES,
    steps={
        "targets.mlx.convert": StepCode("targets.mlx.convert"),
        "evaluate.mlx.observe": StepCode("evaluate.runtimes.mlx.observe"),
        "evaluate.mlx.judge": StepCode("evaluate.formats.mlx.judge"),
    },
    usage=lambda kind, files: Usage("sh", "mlx_lm.chat --model .\nmlx_lm.server --model ."),
    scheme=lambda kind, options: Scheme(support.grid_of(kind)),
    refuse_inexpressible=support.refuse_inexpressible,
    longest_context=within_window,
)
