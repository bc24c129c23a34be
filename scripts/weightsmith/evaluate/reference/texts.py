"""All of a reference that needs no run of the model: its settings, and what its tokenizer makes of texts and chats."""

from functools import partial
from pathlib import Path

import tokenizers
import transformers

from weightsmith.base.evaluation_text import DEFAULT_TEXT, OPTION
from weightsmith.base.rows import documents
from weightsmith.evaluate.reference import chat
from weightsmith.evaluate.reference.expected import Expected, Window
from weightsmith.evaluate.reference.probes import probe_strings
from weightsmith.evaluate.reference.settings import family_settings
from weightsmith.evaluate.reference.windows import cut_into_windows, labelled_tokens, sample_windows
from weightsmith.model.checkpoint import AnyModel
from weightsmith.model.foreign import has_projector
from weightsmith.model.native import has_family
from weightsmith.running.loading import model_class, read_config


class Texts:
    """For the checkpoint of a model that generates text."""

    def __init__(self, folder: Path, model: AnyModel) -> None:
        self.kind = model_class(model.spec.model_type, sees=has_projector(model))
        """transformers' class for the model, or None if it has none."""
        self.is_family = has_family(folder)
        # Of other architectures only the context is compared.
        self._settings = {"context": model.spec.context, "sliding_window": None, "short_context": None}
        if self.is_family:
            self._settings = family_settings(read_config(folder))
        self.tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.templates = transformers.PreTrainedTokenizerFast.from_pretrained(folder)

    def windows(self, text: Path, most: int, *, answers_only: bool = False) -> list[Window]:
        """Returns the windows of a file's first `most` tokens."""
        rendering = chat.render if text == DEFAULT_TEXT else chat.render_users_chat
        render = partial(rendering, self.templates, open_turn=False)
        labelled = labelled_tokens(text, self.tokenizer, render, most, answers_only=answers_only)
        return cut_into_windows(*labelled, self.tokenizer, self._settings)

    def expected(self, builtin: list[Window]) -> Expected:
        """Returns the probes' token ids and prompts, with a sample of these windows of the built-in text."""
        builtin_texts = documents(DEFAULT_TEXT, OPTION, partial(chat.render, self.templates, open_turn=False))
        strings = (*probe_strings(self.tokenizer), *builtin_texts)
        return Expected(
            windows=sample_windows(builtin, is_family=self.is_family),
            token_ids={string: self.tokenizer.encode(string).ids for string in strings},
            chats=chat.probe_prompts(self.templates),
            settings=self._settings,
            peak_activation=0.0,
            questions=[],
            has_reference=self.kind is not None,
        )
