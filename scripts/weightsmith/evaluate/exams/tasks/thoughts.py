"""Separates an answer from the thinking before it, in each family's way of marking that."""

import re

# What opens a thought, and what closes it.
MARKS = {
    "<think>": "</think>",  # Qwen, DeepSeek, GLM, SmolLM3, Nemotron
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",  # EXAONE Deep
    "<reasoning>": "</reasoning>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",  # Mistral
    "◁think▷": "◁/think▷",  # Kimi
    "<|channel>thought": "<channel|>",  # Gemma 4
    "<|channel|>analysis": "<|end|>",  # gpt-oss
    "<|START_THINKING|>": "<|END_THINKING|>",  # Command
    "<|inner_prefix|>": "<|inner_suffix|>",  # Apertus
    "<|begin_of_thought|>": "<|end_of_thought|>",
    "Here is my thought process:": "Here is my response:",  # Granite 3.2
    "Here are my reasoning steps:": "[BEGIN FINAL RESPONSE]",  # Apriel
}
# This one also ends any turn of Phi's, so alone it says nothing of a thought.
SHARED_CLOSING = "<|end|>"
AROUND_THE_ANSWER = re.compile(
    r"\A.*<\|channel\|>final<\|message\|>|<\|(START|END)_RESPONSE\|>|<\|(begin|end)_of_solution\|>"
    r"|</?(answer|response)>|\[END FINAL RESPONSE\]",
    re.DOTALL,
)


def opened_by(prompt: str) -> str:
    """Returns the mark with which a chat template has opened a thought for the model to go on with, if any."""
    return next((opening for opening in MARKS if prompt.rstrip().endswith(opening)), "")


def final_answer(reply: str, opened: str = "") -> str | None:
    """Returns what follows the thoughts, or None where the last one was never finished."""
    text = opened + reply
    for opening, closing in MARKS.items():
        if opening in text or closing != SHARED_CLOSING:
            start = text.rfind(opening)
            end = text.find(closing, start) if closing == SHARED_CLOSING else text.rfind(closing)
            if end < start:
                return None
            text = text[end + len(closing) :] if end >= 0 else text
    return AROUND_THE_ANSWER.sub("", text).strip()
