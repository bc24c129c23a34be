"""The prompts whose greedy answers an artifact should share with its source. The first of each kind is a sample."""

from itertools import chain
from typing import Any

import tokenizers

from weightsmith.evaluate.reference import chat
from weightsmith.evaluate.reference.answers import Question

QUESTIONS = (
    "Why is the sky blue?",
    "Write a Python function that reverses a list.",
    "A train covers 150 km in two hours. How far does it get in five?",
    "Write a short note that thanks a neighbour for watering the plants.",
)
OPENINGS = (
    "A good cup of tea begins with",
    "The first steam engines were built to",
    "To change a flat bicycle tyre, first",
    "The old lighthouse keeper had never",
)
# For each, the source reads all its weights.
ANSWER_TOKENS = 24


def greedy_questions(tokenizer: tokenizers.Tokenizer, templates: Any, stop_ids: list[int]) -> list[Question]:
    """Returns chats and texts to continue, in turn. A model without a template continues the questions too."""
    prompts = {}
    for text in chain(*zip(QUESTIONS, OPENINGS, strict=True)):
        rendered = chat.render(templates, [{"role": "user", "content": text}]) if text in QUESTIONS else None
        prompts[text] = tokenizer.encode(rendered or text, add_special_tokens=not rendered).ids
    return [Question(text, ids, ANSWER_TOKENS, stop_ids, []) for text, ids in prompts.items()]


def samples_among(answered: list[Question], *, has_template: bool) -> list[Question]:
    """Returns the questions whose answers are shown."""
    shown = [QUESTIONS[0], OPENINGS[0]] if has_template else [OPENINGS[0]]
    return [each for each in answered if each.text in shown]
