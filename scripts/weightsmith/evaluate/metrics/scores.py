"""How far two rerankers' scores are apart. Each row holds the chances of yes and of no for one pair of texts."""

import numpy as np

from weightsmith.evaluate.metrics.logits import Logits
from weightsmith.records.verdict import Figures

# Two float32 programs differ by about 1e-5. This moves a score by 0.0005 at most.
SAME_MODEL_LOG_ODDS = 0.002


def log_odds(chances: Logits) -> Logits:
    """Returns each pair's log-odds of yes.

    Most scores lie so near 0 or 1 that their own differences would hide a fault that changes the order.
    """
    logarithms = np.log(np.maximum(chances.astype(np.float64), np.finfo(np.float32).tiny))
    odds: Logits = logarithms[:, 0] - logarithms[:, 1]
    return odds


def worst_error(wanted: Logits, found: Logits) -> float:
    """Returns the largest difference in log-odds, or infinity unless the runtime gives two chances for each pair."""
    return float(np.abs(log_odds(wanted) - log_odds(found)).max()) if wanted.shape == found.shape else np.inf


def score_figures(wanted: Logits, found: Logits) -> Figures:
    """Returns the errors in log-odds, and the share of pairs of scores that keep their order."""
    first, second = log_odds(wanted), log_odds(found)
    order, found_order = (np.sign(odds[:, None] - odds) for odds in (first, second))
    return {
        "mean_log_odds_error": float(np.abs(first - second).mean()),
        "worst_log_odds_error": worst_error(wanted, found),
        "order_agreement": float((order == found_order)[np.triu_indices(len(first), 1)].mean()),
    }
