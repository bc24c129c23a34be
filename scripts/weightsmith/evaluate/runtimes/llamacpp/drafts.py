"""Has llama-server answer greedily with its draft and without, since only the server can draft."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.evaluate.runtimes.client import Client, running_server
from weightsmith.evaluate.runtimes.engines.records import DraftTrial
from weightsmith.evaluate.runtimes.llamacpp.serve import gpu_flags, model_flags
from weightsmith.evaluate.runtimes.serving import Served
from weightsmith.model.gguf.drafting import NO_DRAFT, OPTION
from weightsmith.model.gguf.header import read_header
from weightsmith.records.drafting import Drafting

NOTICE = (
    "The library is open from nine to five on weekdays, and from ten to two on Saturdays. Books may be kept for three "
    "weeks, and renewed twice unless another reader has asked for them."
)
# Each as a request, and as an opening for a model that has no chat template. N-grams help only with the last.
PROMPTS = (
    ("Explain why the sky is blue.", "The sky is blue because"),
    ("Write a Python function that tells whether a number is prime.", "def is_prime(number):"),
    (f"Repeat this text twice, word for word:\n\n{NOTICE}", f"{NOTICE}\n\n{NOTICE}\n\nThe library"),
)
SERVER = "llama-server"
ANSWER_TOKENS = 64
LISTED_TOKENS = 20


def try_draft(
    server: Sequence[object], served: Served, folder: Path, scratch: Path, gpu: str | None, cpu: str
) -> DraftTrial:
    """Returns the speeds, and how far below the best token the draft has led where the answers part."""
    is_chat = "tokenizer.chat_template" in read_header(folder / served.file)[0]

    def command(each: Served) -> list[object]:
        return [*server, *model_flags(each, folder), *(gpu_flags(each) if gpu else []), "--host"]

    try:
        with running_server(SERVER, command(served), scratch) as client:
            prompts = [_prompt(client, texts, served.context, is_chat=is_chat) for texts in PROMPTS]
            drafted = [greedy_answer(client, prompt, min(ANSWER_TOKENS, served.context // 3)) for prompt in prompts]
    except UserError as error:
        raise UserError(f"{error} To build the engine without a draft, set {OPTION} to none.") from None
    with running_server(SERVER, command(replace(served, draft=NO_DRAFT)), scratch) as client:
        plain = [
            greedy_answer(client, prompt, len(each["tokens"])) for prompt, each in zip(prompts, drafted, strict=True)
        ]
        regrets = [
            regret(client, prompt, ours["tokens"], theirs["tokens"])
            for prompt, ours, theirs in zip(prompts, drafted, plain, strict=True)
        ]
    counts = [sum(each["timings"].get(key, 0) for each in drafted) for key in ("draft_n", "draft_n_accepted")]
    return DraftTrial(Drafting(served.draft, counts[0], counts[1], speed(drafted), speed(plain), gpu or cpu), regrets)


def _prompt(client: Client, texts: tuple[str, str], context: int, *, is_chat: bool) -> list[int]:
    request, text = texts
    if is_chat:
        text = client.ask("/apply-template", {"messages": [{"role": "user", "content": request}]})["prompt"]
    ids: list[int] = client.ask("/tokenize", {"content": text, "add_special": True})["tokens"]
    return ids[-context // 2 :]


def greedy_answer(client: Client, prompt: list[int], most_tokens: int, **more: object) -> Json:
    """Returns the server's answer with its `tokens` and `timings`, free of any penalty that the file sets."""
    greedy = {"temperature": 0, "repeat_penalty": 1, "return_tokens": True, "cache_prompt": False}
    return client.ask("/completion", {"prompt": prompt, "n_predict": most_tokens, **greedy, **more})


def speed(answers: Sequence[Json]) -> float:
    """Returns the tokens a second over several answers."""
    tokens, milliseconds = (sum(each["timings"][key] for each in answers) for key in ("predicted_n", "predicted_ms"))
    return round(float(1000 * tokens / milliseconds), 2) if milliseconds else 0.0


def regret(client: Client, prompt: list[int], drafted: list[int], plain: list[int]) -> float:
    """Returns how far below its best logit the server puts the first token in which two answers differ."""
    place = next(
        (place for place, (ours, theirs) in enumerate(zip(drafted, plain, strict=False)) if ours != theirs), None
    )
    if place is None:
        return 0.0
    # The bias comes after the probabilities. It picks a whole character, since the server reports on no other token.
    answer = greedy_answer(client, prompt + plain[:place], 1, n_probs=LISTED_TOKENS, logit_bias=[["a", 1000]])
    listed = {token["id"]: token["logprob"] for token in answer["completion_probabilities"][0]["top_logprobs"]}
    return float(max(listed.values()) - listed.get(drafted[place], min(listed.values())))
