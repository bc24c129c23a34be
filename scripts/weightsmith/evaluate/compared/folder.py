"""The step that reads anyone's Hugging Face or ONNX folder: its tokenizer, chat template and stop ids."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from weightsmith.base.errors import UserError, listing
from weightsmith.base.jsonfiles import Json, read_json
from weightsmith.base.step import Job
from weightsmith.evaluate.checks.token_ids import describe, differing
from weightsmith.evaluate.compared.reading import save_reading, tasks_of
from weightsmith.evaluate.compared.sameness import Shape, refuse_other_model, respelled
from weightsmith.evaluate.exams.tasks.prepare_prompts import Prompter
from weightsmith.evaluate.exams.tasks.questions import question_for
from weightsmith.evaluate.reference import chat
from weightsmith.evaluate.reference.expected import Expected, read_expected
from weightsmith.model.checkpoint import AnyModel, read_any_checkpoint
from weightsmith.model.description import CONTEXT_KEYS
from weightsmith.model.names import CONFIG, GENAI_CONFIG, GENERATION_CONFIG, TOKENIZER


def run(job: Job) -> None:
    """Refuses a folder of another model. Else writes its findings, its exam and its tokenizer.

    `files` are as they were given. `artifact` is the same, or for a Hugging Face model its canonical checkpoint.
    """
    folder, checkpoint = job.inputs / "artifact", job.inputs / "checkpoint"
    source, findings = read_any_checkpoint(checkpoint) if checkpoint.exists() else None, []
    config = _config(folder)
    if not (folder / TOKENIZER).exists():
        if not source:
            raise UserError(f"There is no {TOKENIZER} beside it. Copy that and {CONFIG} there, or give --source.")
        folder, findings = checkpoint, [f"There is no {TOKENIZER} beside it, so the source's was used."]
    prompter = _prompter(folder)
    # The given files come first, since the checkpoint has had a missing stop id repaired.
    stop_ids = _stated_stop_ids(job.inputs / "files") or _stated_stop_ids(folder) or _usual_stop_ids(prompter, source)
    if source:
        tokens = {id_: token for token, id_ in prompter.tokenizer.get_vocab().items()}
        findings += refuse_other_model(Shape.of(config), tokens, source)
        findings += _differences(prompter, tokens, stop_ids, source, read_expected(job.inputs / "reference"))
    text = config.get("text_config") or config
    context = next((text[key] for key in ("context_length", *CONTEXT_KEYS) if text.get(key)), None)
    shutil.copyfile(folder / TOKENIZER, job.output / TOKENIZER)
    save_reading(
        findings, tasks_of(job), lambda task: question_for(task, prompter.ids_of(task), context, stop_ids), job.output
    )


def _prompter(folder: Path) -> Prompter:
    try:
        return Prompter(folder)
    # tokenizers raises no class of its own.
    except Exception as error:
        raise UserError(f"Its tokenizer's files are damaged: {error!s:.300}. Download them again.") from None


def _config(folder: Path) -> Json:
    """Returns the model's settings, by transformers' names."""
    if (folder / GENAI_CONFIG).exists():
        model = read_json(folder / GENAI_CONFIG).get("model", {})
        return dict(model | model.get("decoder", {}))
    return read_json(folder / CONFIG) if (folder / CONFIG).exists() else {}


def _stated_stop_ids(folder: Path) -> list[int]:
    """Returns those that its runtime would take: GenAI reads only its own config."""
    has_generation_config = (folder / GENERATION_CONFIG).exists() and not (folder / GENAI_CONFIG).exists()
    stated = (read_json(folder / GENERATION_CONFIG) if has_generation_config else _config(folder)).get("eos_token_id")
    return [id_ for id_ in (stated if isinstance(stated, list) else [stated]) if isinstance(id_, int)]


def _usual_stop_ids(prompter: Prompter, source: AnyModel | None) -> list[int]:
    if source:
        return list(source.stop_ids)
    return [] if prompter.templates.eos_token_id is None else [prompter.templates.eos_token_id]


def _differences(
    prompter: Prompter, tokens: dict[int, str], stop_ids: list[int], source: AnyModel, expected: Expected
) -> Iterator[str]:
    source_tokens, wanted = source.tokenizer.tokens(), expected.token_ids
    found = {text: prompter.tokenizer.encode(text).ids for text in wanted}
    if ids := respelled(tokens, source_tokens):
        yield f"Its tokenizer differs from the source's. It lacks or respells the tokens {listing(map(str, ids))}."
    elif ids := sorted(tokens.keys() - source_tokens.keys()):
        yield f"Its tokenizer differs from the source's. It adds the tokens {listing(repr(tokens[n]) for n in ids)}."
    elif texts := differing(wanted, found):
        yield f"Its tokenizer differs from the source's. {describe(texts[0], wanted, found, 'the file')}"
    if source.embeds:
        return
    for probe in expected.chats:
        prompt = chat.render(prompter.templates, probe["messages"], probe.get("tools"))
        if prompt != probe["prompt"]:
            own = "no prompt" if prompt is None else repr(prompt[-200:])
            yield f"Its chat template differs from the source's. It gives {own}, and that {probe['prompt'][-200:]!r}."
            break
    if set(stop_ids) != set(source.stop_ids):
        yield f"Its stop ids differ from the source's. They are {stop_ids}, and the source's {list(source.stop_ids)}."
