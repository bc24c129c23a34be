"""What the records of 0.1.0 leave unsaid. Later ones state their commit and all their options."""

from collections.abc import Mapping

from weightsmith.base.jsonfiles import Json

COMMITS = {"0.1.0": "cd97cf21b45097f5a89df564a4532232ae820d58"}
# Without these, the figures of its gate and the weights in its hand-offs would be taken for others.
UNSTATED_OPTIONS: dict[str, Json] = {
    "eval": {"chat_turns": "all", "activations": "float32"},
    "trtllm": {"group_size": 0},
}


def with_unstated_options(options: Mapping[str, Json]) -> dict[str, Json]:
    """Returns a record's options, with those that it lacks and that meant something else than today's defaults."""
    return {block: UNSTATED_OPTIONS.get(block, {}) | stated for block, stated in options.items()}
