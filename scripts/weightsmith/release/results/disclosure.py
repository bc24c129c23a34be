"""What a result tells of the user's texts and addresses, and the refusal of one that tells too much."""

from collections.abc import Iterator
from dataclasses import replace

from msgspec import structs

from weightsmith.evaluate.exams.harness.files import FILES_ROLE
from weightsmith.host.config.addresses import WEB_SCHEMES, may_be_recorded
from weightsmith.host.store.privacy import USERS_TEXT_ROLES
from weightsmith.records.evaluation import EVALUATION, Evaluation
from weightsmith.records.provenance import PROVENANCE
from weightsmith.records.scores import Regression
from weightsmith.release.results.record import Record


def without_rows(gate: Evaluation) -> Evaluation:
    """Returns the evaluation with only the numbers of its regressions. A hand-off of 0.2.0 has their texts."""
    if gate.tasks is None:
        return gate
    numbers = [Regression(row=each["row"]) for each in gate.tasks.regressions]
    return structs.replace(gate, tasks=replace(gate.tasks, regressions=numbers))


def private_contents(record: Record, gate: Evaluation) -> Iterator[str]:
    """Yields what an earlier release has written into a result, and today's keeps out."""
    if without_rows(gate).tasks != gate.tasks:
        yield f"{EVALUATION} holds prompts and answers of your tasks"
    if not all(map(str.isdecimal, record.files_of(FILES_ROLE))):
        yield f"{PROVENANCE} names the files of your benchmarks"
    links = [link for uri in record.sources.values() if isinstance(uri, list) for link in uri]
    if not all(may_be_recorded(link) for link in links if link.startswith(WEB_SCHEMES)):
        yield f"{PROVENANCE} holds the path of a URL, which may have a token in it"


def what_is_told(record: Record, gate: Evaluation) -> str | None:
    """Returns a sentence on what a result gives away of the user's texts, if it was made with any."""
    if USERS_TEXT_ROLES.isdisjoint(record.sources):
        return None
    names = [*(gate.kl_by_kind if "text" in record.sources else ()), *(each.task for each in gate.lm_eval)]
    named = f" Its figures are named for: {', '.join(dict.fromkeys(names))}." if names else ""
    return f"Of your texts and tasks it holds only figures, row numbers and digests.{named}"
