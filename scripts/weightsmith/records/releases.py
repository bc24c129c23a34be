"""What the records of 0.1.0 leave unsaid. Later ones state their commit and all their options."""

from collections.abc import Mapping

from weightsmith.base.jsonfiles import Json

COMMITS = {"0.1.0": "cd97cf21b45097f5a89df564a4532232ae820d58"}
# Without these, the figures of its gate and the weights in its hand-offs would be taken for others.
UNSTATED_OPTIONS: dict[str, Json] = {
    "eval": {"chat_turns": "all", "activations": "float32"},
    "trtllm": {"group_size": 0},
}

# 0.1.0 keyed a download by its code and image too. These are their digests, the latter for each platform.
FETCH_CODE_OF_0_1_0 = "ada9a48688dc2f05d3364f72869e16d3226c17142c381b211c5fac060bbd4aaa"
FETCH_RECIPES_OF_0_1_0 = (
    "5f13421ce69fd103753e89d7fa49e918cd709f2c95aa9d35c2693b07343460f9",
    "71f72234771720fc697bc12226c1113850ee7cafb24961e67b990960fb294f8f",
)


def with_unstated_options(options: Mapping[str, Json]) -> dict[str, Json]:
    """Returns a record's options, with those that it lacks and that meant something else than today's defaults."""
    return {block: UNSTATED_OPTIONS.get(block, {}) | stated for block, stated in options.items()}
