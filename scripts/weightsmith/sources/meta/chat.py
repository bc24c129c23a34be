"""Meta's chat formats. Its downloads hold no template, and do not say whether the model chats."""

from dataclasses import replace

from weightsmith.model.notes import Notes
from weightsmith.model.tokenizer import DEFAULT_TEMPLATE, Tokenizer
from weightsmith.sources.options import USUAL_VARIANT, NormalizeOptions

LLAMA3_TEMPLATE = (
    "{{ bos_token }}{% for turn in messages %}"
    "{{ '<|start_header_id|>' ~ turn.role ~ '<|end_header_id|>\n\n' ~ turn.content | trim ~ '<|eot_id|>' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|start_header_id|>assistant<|end_header_id|>\n\n' }}{% endif %}"
)
LLAMA2_TEMPLATE = (
    "{% set briefed = messages[0].role == 'system' %}{% for turn in messages %}"
    "{% if turn.role == 'user' %}{{ bos_token ~ '[INST] ' }}"
    "{% if briefed and loop.index0 == 1 %}{{ '<<SYS>>\n' ~ messages[0].content ~ '\n<</SYS>>\n\n' }}{% endif %}"
    "{{ turn.content | trim ~ ' [/INST]' }}"
    "{% elif turn.role == 'assistant' %}{{ ' ' ~ turn.content | trim ~ ' ' ~ eos_token }}{% endif %}"
    "{% endfor %}"
)
TURN_END = "<|eot_id|>"


def with_chat(tokenizer: Tokenizer, options: NormalizeOptions, notes: Notes) -> tuple[Tokenizer, tuple[int, ...]]:
    """Returns the stop ids too."""
    if options.variant is None:
        notes.inferred(
            "The files do not say whether the model chats. It is taken for `instruct`, and gets Meta's chat "
            "template and stop ids; for a base model, set options.normalize.variant to `base`."
        )
    stops = [tokenizer.role_id("eos")]
    if (options.variant or USUAL_VARIANT) == "instruct":
        template, special = LLAMA2_TEMPLATE, dict(tokenizer.special)
        if tokenizer.id_of(TURN_END) is not None:
            template, special["eos"] = LLAMA3_TEMPLATE, TURN_END
            stops += [tokenizer.id_of("<|eom_id|>"), tokenizer.id_of(TURN_END)]
        tokenizer = replace(tokenizer, special=special, chat_templates={DEFAULT_TEMPLATE: template})
    return tokenizer, tuple(id_ for id_ in stops if id_ is not None)
