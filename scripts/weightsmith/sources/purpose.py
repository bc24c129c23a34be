"""Tells a model that generates text from one that shares its layers and does something else. Runs on the host too."""

from collections.abc import Collection, Iterable

from weightsmith.errors import UserError
from weightsmith.jsonfiles import Json

NO_GENERATOR = "and not a text generator"
CLASS_ENDINGS = {
    "ForSequenceClassification": "a classifier or reward model",
    "ForTokenClassification": "a token classifier",
    "ForQuestionAnswering": "an extractive question-answering model",
    "ForMaskedLM": "a masked language model",
    "RewardModel": "a reward model",
}
ADAPTER_TASKS = {
    "SEQ_CLS": CLASS_ENDINGS["ForSequenceClassification"],
    "TOKEN_CLS": CLASS_ENDINGS["ForTokenClassification"],
    "QUESTION_ANS": CLASS_ENDINGS["ForQuestionAnswering"],
    "FEATURE_EXTRACTION": "an embedding model",
}
HEADS = {
    "score": "a classifier or reward model",
    "classifier": "a classifier",
    "qa_outputs": ADAPTER_TASKS["QUESTION_ANS"],
}
SENTENCE_TRANSFORMERS = "modules.json"


def refuse_other_side_files(names: Collection[str]) -> None:
    if SENTENCE_TRANSFORMERS in names:
        raise _refusal(SENTENCE_TRANSFORMERS, "an embedding model or reranker of sentence-transformers")


def refuse_other_classes(config: Json) -> None:
    """Takes a model's config or an adapter's."""
    classes = config.get("architectures")
    for name in map(str, classes if isinstance(classes, list) else ()):
        for ending, kind in CLASS_ENDINGS.items():
            if name.endswith(ending):
                raise _refusal(f"The class {name}", kind)
    if (task := str(config.get("task_type"))) in ADAPTER_TASKS and "peft_type" in config:
        raise _refusal(f"The adapter's task, {task},", ADAPTER_TASKS[task])


def refuse_other_heads(names: Iterable[str]) -> None:
    for name in names:
        if kind := HEADS.get(name.partition(".")[0]):
            raise _refusal(f"The tensor {name}", kind)


def _refusal(sign: str, kind: str) -> UserError:
    return UserError(
        f"{sign} shows that this is {kind}, {NO_GENERATOR}. Weightsmith converts only text generators, and would "
        "lose the part that gives this model's output. Export it with sentence-transformers or Optimum instead."
    )
