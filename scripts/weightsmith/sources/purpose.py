"""Tells a reranker by its card, and names the kinds of model that are not converted. Runs on the host too."""

import re
from collections.abc import Collection, Iterable

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json

WHAT_IS_CONVERTED = "Weightsmith converts text generators, with or without vision, and embedding models."
NO_GENERATOR = "and not a text generator"
CLASS_ENDINGS = {
    "ForSequenceClassification": "a classifier or reward model",
    "ForTokenClassification": "a token classifier",
    "ForQuestionAnswering": "an extractive question-answering model",
    "ForMaskedLM": "a masked language model",
    "RewardModel": "a reward model",
    "ForMultipleChoice": "a multiple-choice classifier",
    "ForImageClassification": "an image classifier",
    "ForObjectDetection": "an object detector",
    "Segmentation": "an image segmentation model",
    "ForDepthEstimation": "a depth estimator",
    "ForAudioClassification": "an audio classifier",
    **dict.fromkeys(("ForCTC", "WhisperForConditionalGeneration"), "a speech recogniser"),
    **dict.fromkeys(("CLIPModel", "SiglipModel", "Siglip2Model"), "a model that matches images with texts"),
}
ADAPTER_TASKS = {
    "SEQ_CLS": CLASS_ENDINGS["ForSequenceClassification"],
    "TOKEN_CLS": CLASS_ENDINGS["ForTokenClassification"],
    "QUESTION_ANS": CLASS_ENDINGS["ForQuestionAnswering"],
    "FEATURE_EXTRACTION": "an adapter for an embedding model",
}
HEADS = {
    "score": "a classifier or reward model",
    "classifier": "a classifier",
    "qa_outputs": ADAPTER_TASKS["QUESTION_ANS"],
}
DIFFUSERS = "model_index.json"
RANKING = "text-ranking"
# llama.cpp computes the score of no other text generator.
RERANKER_CLASS = "Qwen3ForCausalLM"
# A card's header is at its start, and this is longer than any but a list of benchmark results.
CARD_BYTES = 1 << 20


def task_in_card(card: bytes) -> str:
    """Returns the `pipeline_tag` in a model card's header, or an empty text."""
    header = re.match(rb"(?:\xef\xbb\xbf)?\s*---[ \t\r]*\n(.*?)\n---", card[:CARD_BYTES], re.DOTALL)
    stated = header and re.search(rb"^pipeline_tag:[ \t]*['\"]?([\w-]+)", header[1], re.MULTILINE)
    return stated[1].decode() if stated else ""


def refuse_other_rerankers(config: Json) -> None:
    """Refuses a reranker of a class whose score llama.cpp does not compute."""
    if config.get("architectures") != [RERANKER_CLASS]:
        raise UserError(
            f"This is a reranker of the type `{config.get('model_type')}`, {NO_GENERATOR}, and Weightsmith converts "
            f"only those of the class {RERANKER_CLASS}. To convert a language model and read the scores from its "
            "logits yourself, name a copy of its folder without README.md and modules.json."
        )


def refuse_other_side_files(names: Collection[str]) -> None:
    """Refuses a diffusion pipeline, which its files show."""
    if DIFFUSERS in names:
        raise _refusal(DIFFUSERS, "a diffusion pipeline")


def refuse_other_classes(config: Json, *, embeds: bool = False) -> None:
    """Refuses a classifier and the like by its class or task.

    Takes a model's config or an adapter's. Many embedding models still name the class that they began as.
    """
    classes = config.get("architectures")
    for name in map(str, classes if isinstance(classes, list) else ()):
        for ending, kind in CLASS_ENDINGS.items():
            if name.endswith(ending) and not (embeds and ending == "ForMaskedLM"):
                raise _refusal(f"The class {name}", kind)
    if (task := str(config.get("task_type"))) in ADAPTER_TASKS and "peft_type" in config:
        raise _refusal(f"The adapter's task, {task},", ADAPTER_TASKS[task])


def refuse_other_heads(names: Iterable[str]) -> None:
    """Refuses a classifier and the like by the names of its tensors."""
    for name in names:
        if kind := HEADS.get(name.partition(".")[0]):
            raise _refusal(f"The tensor {name}", kind)


def _refusal(sign: str, kind: str) -> UserError:
    return UserError(
        f"{sign} shows that this is {kind}, {NO_GENERATOR}. {WHAT_IS_CONVERTED} Export this one with Optimum instead."
    )
