"""The chat formats that are built into Ollama, for the architectures on which `ollama create` forces one.

For those it uses neither a Modelfile's template nor the file's Jinja. A Modelfile can only choose among the renderers.
"""

from dataclasses import dataclass

from weightsmith.model.chat import render_chat
from weightsmith.model.tokenizer import Tokenizer

# Each with whether thinking is on.
SAMPLE_CHATS = (
    ([{"role": "user", "content": "U"}], True),
    ([{"role": role, "content": role[0].upper()} for role in ("system", "user", "assistant", "user")], False),
)


@dataclass(frozen=True)
class Renderer:
    name: str
    parser: str
    since: str
    """The first Ollama whose renderer gives these prompts."""
    prompts: tuple[str, str]
    """Of the sample chats."""


_GEMMA_THINKING = "<bos><|turn>system\n<|think|>\n<turn|>\n<|turn>user\nU<turn|>\n<|turn>model\n"
_GEMMA_CHAT = (
    "<bos><|turn>system\nS<turn|>\n<|turn>user\nU<turn|>\n<|turn>model\nA<turn|>\n<|turn>user\nU<turn|>\n<|turn>model\n"
)
_NEMOTRON_TURN = "<|im_end|>\n<|im_start|>user\nU<|im_end|>\n<|im_start|>assistant\n<think>"
_LAGUNA_SYSTEM = (
    "You are a helpful, conversationally-fluent assistant made by Poolside. "
    "You are here to be helpful to users through natural language conversations."
)
_LAGUNA_TURN = "<user>\nU\n</user>\n<assistant>\n"
# By how a config's model type starts.
RENDERERS = {
    "gemma4": (
        Renderer("gemma4-small", "gemma4", "0.22.1", (_GEMMA_THINKING, _GEMMA_CHAT)),
        Renderer("gemma4-large", "gemma4", "0.22.1", (_GEMMA_THINKING, _GEMMA_CHAT + "<|channel>thought\n<channel|>")),
    ),
    "nemotron_h": (
        Renderer(
            "nemotron-3-nano",
            "nemotron-3-nano",
            "0.32.9",
            (
                f"<|im_start|>system\n{_NEMOTRON_TURN}\n",
                f"<|im_start|>system\nS{_NEMOTRON_TURN}</think>A{_NEMOTRON_TURN}</think>",
            ),
        ),
    ),
    "laguna": (
        Renderer(
            "laguna",
            "laguna",
            "0.32.2",
            (
                f"〈|EOS|〉<system>\n\n{_LAGUNA_SYSTEM}\n</system>\n{_LAGUNA_TURN}<think>",
                f"〈|EOS|〉<system>\n\nS\n</system>\n{_LAGUNA_TURN}</think>\nA\n</assistant>\n{_LAGUNA_TURN}</think>",
            ),
        ),
        Renderer(
            "poolside-v1",
            "poolside-v1",
            "0.32.3",
            (
                f"〈|EOS|〉<system>{_LAGUNA_SYSTEM}</system>\n<user>U</user>\n<assistant><think>",
                "〈|EOS|〉<system>S</system>\n<user>U</user>\n<assistant></think>A</assistant>\n"
                "<user>U</user>\n<assistant></think>",
            ),
        ),
    ),
}


def renderers_for(model_type: str) -> tuple[Renderer, ...]:
    """Empty where Ollama forces none."""
    return next((renderers for start, renderers in RENDERERS.items() if model_type.startswith(start)), ())


def fitting_renderer(renderers: tuple[Renderer, ...], tokenizer: Tokenizer) -> Renderer | None:
    """The one that gives the prompts of the tokenizer's chat template."""
    prompts = tuple(
        render_chat(tokenizer, messages, variables={"enable_thinking": thinks}) for messages, thinks in SAMPLE_CHATS
    )
    return next((renderer for renderer in renderers if renderer.prompts == prompts), None)
