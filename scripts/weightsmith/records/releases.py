"""What it takes to read the records of earlier releases. Entries are added here, and never changed."""

from collections.abc import Collection, Mapping, Sequence

from weightsmith.base.jsonfiles import Json
from weightsmith.records.steps import Step

# Later releases state their commit themselves.
COMMITS = {"0.1.0": "cd97cf21b45097f5a89df564a4532232ae820d58"}

# 0.1.0 keyed a download by its code and image too. These are their digests, the latter for each platform.
FETCH_CODE_OF_0_1_0 = "ada9a48688dc2f05d3364f72869e16d3226c17142c381b211c5fac060bbd4aaa"
FETCH_RECIPES_OF_0_1_0 = (
    "5f13421ce69fd103753e89d7fa49e918cd709f2c95aa9d35c2693b07343460f9",
    "71f72234771720fc697bc12226c1113850ee7cafb24961e67b990960fb294f8f",
)


def with_released_defaults(
    options: Mapping[str, Json], steps: Sequence[Step], source_files: Collection[str]
) -> dict[str, Json]:
    """Fills in the options that a record does not state, as its release took them.

    These are literal on purpose: they must stay when today's defaults change.
    """
    params = {step.step: step.params for step in reversed(steps)}
    defaults: dict[str, Json] = {"normalize": {"text_only": False}}
    defaults["eval"] = {"tokens": 4096, "chat_turns": "all", "activations": "float32"}
    defaults["quantize"] = {"method": "rtn", "tokens": 16384}
    if any(name.endswith("params.json") for name in source_files):
        defaults["normalize"]["variant"] = "instruct"
    undescribed = {"name": "", "license": "", "base_model": ""}
    if "targets.gguf.convert" in params:
        defaults["gguf"] = {"converter": "native", **undescribed}
    if "targets.gguf.upstream" in params:
        defaults["gguf"] = {"converter": "upstream", **undescribed}
    if "targets.onnx.convert" in params:
        is_portable = str(params["targets.onnx.convert"].get("kind")).startswith("portable-")
        defaults["onnx"] = {
            "converter": "native",
            "provider": "cpu",
            "block_size": 64 if is_portable else 32,
            "keep_8bit": ["embed_tokens", "lm_head", "k_proj", "v_proj"],
        }
    if "targets.onnx.upstream" in params:
        defaults["onnx"] = {"converter": "upstream", "provider": "cpu", "block_size": 32}
    if "targets.trtllm.convert" in params:
        defaults["trtllm"] = {"tensor_parallel": 1, "group_size": 0}
    if "targets.mlc.convert" in params:
        defaults["mlc"] = {"prefill_chunk": 8192}
    return {block: defaults.get(block, {}) | options.get(block, {}) for block in (*defaults, *options)}
