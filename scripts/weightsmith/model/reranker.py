"""A reranker: a text generator that is shown a query and a document, and whose odds of "yes" to "no" are the score.

Its settings are in the files of a sentence-transformers CrossEncoder, and its prompt is a chat template.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.model.chat import render_chat
from weightsmith.model.companions import LENGTH_FILE, PROMPTS_FILE, SCORED_TOKENS
from weightsmith.model.fields import Fields
from weightsmith.model.tokenizer import DEFAULT_TEMPLATE, Tokenizer

# llama.cpp's name for the prompt in a GGUF, and the marks that it fills in.
RERANK_TEMPLATE, QUERY, DOCUMENT = "rerank", "{query}", "{document}"
# Among the arguments that sentence-transformers gives a chat template.
NO_VARIABLES = ("chat_template", "add_generation_prompt", "restore_suffix")


@dataclass(frozen=True)
class Reranker:
    yes: int
    no: int | None
    """Without one, the logit of `yes` is itself the log-odds."""
    template: str
    """The chat template's name."""
    open_turn: bool
    variables: Json
    instruction: str

    def messages(self, query: str, document: str) -> list[Json]:
        """Returns the chat that asks for one document's score, after any instruction."""
        system = [{"role": "system", "content": self.instruction}] if self.instruction else []
        return [*system, {"role": "query", "content": query}, {"role": "document", "content": document}]

    def prompt_with_marks(self, tokenizer: Tokenizer) -> str:
        """Returns the prompt with llama.cpp's marks in the places of the query and the document."""
        messages = self.messages(QUERY, DOCUMENT)
        prompt = render_chat(
            tokenizer, messages, open_turn=self.open_turn, name=self.template, variables=self.variables
        )
        if not prompt or QUERY not in prompt or DOCUMENT not in prompt:
            raise UserError(
                "This reranker's chat template does not print the messages with the roles `query` and `document`, so "
                "its prompt is unknown. Put a template that does in chat_template.jinja."
            )
        return prompt


def read_reranker(files: Mapping[str, Any]) -> Reranker:
    """Returns a reranker's settings from the content of its companion files."""
    tokens = Fields(files[SCORED_TOKENS], SCORED_TOKENS)
    yes, no = tokens.ids("true_token_id"), tokens.ids("false_token_id")
    if len(yes) != 1 or len(no) > 1:
        raise tokens.refusal("false_token_id" if len(yes) == 1 else "true_token_id", "one token id")
    call = Fields(files[LENGTH_FILE], LENGTH_FILE).section("processing_kwargs").section("chat_template")
    prompts = Fields(files[PROMPTS_FILE], PROMPTS_FILE)
    return Reranker(
        yes=yes[0],
        no=no[0] if no else None,
        template=call.text("chat_template", DEFAULT_TEMPLATE),
        open_turn=call.flag("add_generation_prompt", False),
        variables={key: value for key, value in call.values.items() if key not in NO_VARIABLES},
        instruction=prompts.section("prompts").text(prompts.text("default_prompt_name", ""), ""),
    )
