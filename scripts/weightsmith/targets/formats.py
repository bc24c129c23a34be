"""The table of formats. Needs no numpy, so the host can plan with it."""

from dataclasses import replace

from weightsmith.targets.edgellm.format import EDGELLM
from weightsmith.targets.format import Format, Target
from weightsmith.targets.gguf.format import GGUF
from weightsmith.targets.gguf.kinds import split_size
from weightsmith.targets.hf.format import HF
from weightsmith.targets.mlc.format import MLC
from weightsmith.targets.mlx.format import MLX
from weightsmith.targets.onnx.format import ONNX
from weightsmith.targets.trtllm.format import TRTLLM
from weightsmith.targets.vllm.format import VLLM

FORMATS: dict[str, Format] = {each.name: each for each in (HF, GGUF, ONNX, TRTLLM, MLC, VLLM, MLX, EDGELLM)}

ARTIFACTS: dict[str, Target] = {
    (target := Target(each, kind)).name: target for each in FORMATS.values() for kind in each.kinds
}
"""Also those that a user can't ask for, such as `gguf-lossless`."""


def artifact_named(name: str) -> Target:
    """Returns one of ARTIFACTS, with any size that its name ends in."""
    plain, size = split_size(name)
    return replace(ARTIFACTS[plain], size=size)
