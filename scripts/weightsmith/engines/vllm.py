"""The step that makes an engine of a vLLM folder: the same files, and the settings that its server needs here."""

from collections.abc import Callable

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json, read_json
from weightsmith.base.step import Job
from weightsmith.engines.folder import copy_from_artifact, finish
from weightsmith.engines.vendor import import_from_image

WEIGHTS = "model.safetensors"
# vLLM's parser for the first marker that a chat template has.
TOOL_PARSERS = {
    "<|tool_call>": "gemma4",
    "<function=": "qwen3_coder",
    "<tool_call>": "hermes",
    "<|tool_call_start|>": "lfm2",
    "<|tool_call|>": "granite",
    "<|tool|>": "phi4_mini_json",
    "Environment: ipython": "llama3_json",
}
Render = Callable[..., str]
"""Takes a template's variables, and returns the prompt of a chat with one message."""


def run(job: Job) -> None:
    """Copies the folder, and adds the parsers that its chat template calls for to engine.json."""
    artifact = job.inputs / "artifact"
    tokenizer = import_from_image("transformers").PreTrainedTokenizerFast.from_pretrained(artifact)
    has_mtp = any(name.startswith("mtp.") for name in _tensor_names(job))
    if job.params["draft"] == "mtp" and not has_mtp:
        raise UserError("options.engine.draft is mtp, and this model has no layers for multi-token prediction.")

    def render(**variables: object) -> str:
        messages = [{"role": "user", "content": "Hello!"}]
        return str(tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False, **variables))

    job.params["vllm"] |= parsers_for(str(tokenizer.chat_template), render) | {"has_mtp": has_mtp}
    job.params["vllm"]["has_vision"] = bool(read_json(artifact / "config.json").get("vision_config"))
    copy_from_artifact(job, (path.name for path in artifact.iterdir()))
    finish(job, WEIGHTS, f"vLLM {import_from_image('vllm').__version__}")


def _tensor_names(job: Job) -> list[str]:
    with import_from_image("safetensors").safe_open(job.inputs / "artifact" / WEIGHTS, "np") as file:
        return list(file.keys())


def parsers_for(template: str, render: Render) -> Json:
    """Returns the parsers of tool calls and of reasoning, and whether the template thinks unless told not to."""
    tools = next((parser for marker, parser in TOOL_PARSERS.items() if marker in template), None)
    reasoning, thinks = "gemma4" if "<|channel>" in template else None, True
    if "<think>" in template:
        usual, on, off = render(), render(enable_thinking=True), render(enable_thinking=False)
        # A template may name the tag only to take it out of earlier turns. A parser would then hide every answer.
        if on != off:
            reasoning, thinks = "qwen3", usual != off
        elif usual.rstrip().endswith("<think>"):
            reasoning = "deepseek_r1"
    return {"tool_parser": tools, "reasoning_parser": reasoning, "thinks": thinks}
