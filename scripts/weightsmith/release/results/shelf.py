"""All of a model's results in the working folder, also those of earlier runs, and which of them to ship."""

from weightsmith.host.files import load_record
from weightsmith.host.locations import HANDOFF, RESULTS, result_folder
from weightsmith.records.evaluation import EVALUATION, Evaluation
from weightsmith.records.handoff import HANDOFF_FILE, HandoffRecord
from weightsmith.release.choosing.recommendation import Recommendation, recommendations
from weightsmith.release.pages.figures import before_building
from weightsmith.release.results.outdated import why_outdated


def figures_of(name: str, target: str, *, is_deferred: bool = False) -> Evaluation | None:
    """Returns a result's eval.json, or for a deferred engine that of what it will be built from."""
    if not is_deferred:
        return load_record(result_folder(name, target) / EVALUATION, Evaluation)
    handoff = load_record(HANDOFF / name / HANDOFF_FILE, HandoffRecord)
    return before_building(handoff.evaluations[target]) if handoff and target in handoff.evaluations else None


def recommended_results(name: str) -> list[Recommendation]:
    """Returns the recommendations among the results that `publish` would take."""
    paths = [path for path in sorted((RESULTS / name).glob(f"[!.]*/{EVALUATION}")) if not why_outdated(path.parent)]
    return recommendations({path.parent.name: gate for path in paths if (gate := load_record(path, Evaluation))})
