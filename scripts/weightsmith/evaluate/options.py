"""options.eval."""

from dataclasses import dataclass
from typing import Literal

from weightsmith.records.options import option


@dataclass(frozen=True)
class EvalOptions:
    enabled: bool = option("Write false to skip the gate.", True)
    text: str | None = option("The path of a text or JSON Lines file to evaluate on.", role="text")
    tokens: int = option("The most tokens of the text to evaluate on.", 4096, minimum=64)
    chat_turns: Literal["assistant", "all"] = option("Which turns of a chat are scored.", "assistant")
    activations: Literal["runtime", "float32"] = option("What a GGUF or vllm-fp8 is measured with.", "runtime")
    device: Literal["auto", "cpu", "cuda"] = option("Where the reference and llama.cpp run.", "auto")
    tasks: str | None = option("The path of JSON rows with your prompts and their expected answers.", role="tasks")
    long_context: int | None = option("Also measure the KL by position in a text of so many tokens.", minimum=256)
    min_task_score: float | None = option(
        "The lowest share of the tasks that an artifact must get right, from 0 to 1.", minimum=0, maximum=1
    )
    max_task_drop: float | None = option(
        "The largest share of the tasks by which an artifact may fall behind its source, from 0 to 1.",
        minimum=0,
        maximum=1,
    )
    lm_eval: list[str] | str | None = option(
        "Tasks of lm-evaluation-harness, by their names or by the paths of their YAML files.", role="lm_eval"
    )
    lm_eval_limit: int | None = option("The most examples of each of those tasks.", minimum=1)
    max_kl: float | None = option("The highest mean KL divergence from the source that passes.", minimum=0)
    min_top1: float | None = option("The lowest top-1 agreement that passes, from 0 to 1.", minimum=0, maximum=1)
    max_perplexity_ratio: float | None = option(
        "The highest perplexity that passes, as a multiple of the source's.", exclusiveMinimum=0
    )
