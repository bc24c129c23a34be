"""How two files differ on the same text and tasks, and whether that is more than noise."""

from weightsmith.records.evaluation import Evaluation
from weightsmith.records.intervals import Difference, difference_of_means, difference_of_scores

KL, TASKS = "mean_kl", "tasks"


def basis_of(gate: Evaluation) -> tuple[str, str | None]:
    """Returns what two files must share to be compared. An equal perplexity of the source shows the same text too."""
    perplexity = gate.quality.get("source_perplexity")
    return f"{perplexity:.4g}" if perplexity else "", (gate.tasks.tasks_sha256 or "unknown") if gate.tasks else None


def differences(first: Evaluation, second: Evaluation) -> dict[str, Difference]:
    """Returns the second file's mean KL and share of right rows, less the first's, as far as both have the figures."""
    found = {}
    (text, tasks), (second_text, second_tasks) = basis_of(first), basis_of(second)
    is_same_text = text == second_text and first.quality.get("tokens") == second.quality.get("tokens")
    if is_same_text and len(first.kl_runs) == len(second.kl_runs) > 1:
        found[KL] = difference_of_means(first.kl_runs, second.kl_runs)
    if first.tasks and second.tasks and tasks == second_tasks:
        before, after = first.tasks.wrong_rows, second.tasks.wrong_rows
        if before is not None and after is not None:
            found[TASKS] = difference_of_scores(before, after, first.tasks.total)
    return found


def difference_from_source(gate: Evaluation) -> Difference | None:
    """Returns a file's share of right rows, less its source's."""
    scores = gate.tasks
    if scores is None or scores.wrong_rows is None or scores.source_wrong_rows is None:
        return None
    return difference_of_scores(scores.source_wrong_rows, scores.wrong_rows, scores.total)


def differences_in_words(first: Evaluation, second: Evaluation) -> str:
    """Returns a sentence about the second file for each figure."""
    found, sentences = differences(first, second), []
    if tasks := found.get(TASKS):
        sentences.append(f"On the tasks it is {tasks_in_words(tasks)}.")
    if kl := found.get(KL):
        size = f"{abs(kl.value):.2g} {'higher' if kl.value > 0 else 'lower'}"
        interval = f"95% interval {kl.low:+.2g} to {kl.high:+.2g}"
        sentences.append(
            f"Its mean KL is {size} ({interval}){_verdict(kl)}." if kl.value else "Its mean KL is the same."
        )
    return " ".join(sentences)


def tasks_in_words(difference: Difference) -> str:
    """Returns a phrase that completes "On the tasks it is"."""
    points = f"{round(abs(100 * difference.value), 1):g} points {'ahead' if difference.value > 0 else 'behind'}"
    interval = f"95% interval {100 * difference.low:+.0f} to {100 * difference.high:+.0f} points"
    return f"{points} ({interval}){_verdict(difference)}" if difference.value else f"level ({interval})"


def _verdict(difference: Difference) -> str:
    return ", which may be noise" if difference.is_noise else ", which is more than noise"
