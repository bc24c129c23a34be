"""What the records of earlier releases leave unsaid. After 0.1.0 they state their commit and all their options."""

from collections.abc import Mapping

from weightsmith.base.jsonfiles import Json

COMMITS = {"0.1.0": "cd97cf21b45097f5a89df564a4532232ae820d58"}
# Without these, the figures of its gate and the weights in its hand-offs would be taken for others.
UNSTATED_OPTIONS: dict[str, Json] = {
    "eval": {"chat_turns": "all", "activations": "float32"},
    "trtllm": {"group_size": 0},
}
# The releases in which a step that is bit-stable today was not. Their llama-quantize fused multiply-adds on aarch64.
UNSTABLE_IN = {"targets.gguf.quantize": ("0.1.0", "0.2.0")}


def with_unstated_options(options: Mapping[str, Json]) -> dict[str, Json]:
    """Returns a record's options, with those that it lacks and that meant something else than today's defaults."""
    return {block: UNSTATED_OPTIONS.get(block, {}) | stated for block, stated in options.items()}
