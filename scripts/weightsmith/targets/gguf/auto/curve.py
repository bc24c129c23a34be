"""The step that predicts the KL divergence of the best mix at each size, to guide the search for the smallest."""

import numpy as np

from weightsmith.base.jsonfiles import read_json, write_json
from weightsmith.base.step import Job
from weightsmith.model.gguf.names import CURVE_FILE, LOSSES_FILE
from weightsmith.quantize.knapsack import least_losses
from weightsmith.targets.gguf.auto.choose import choices_for
from weightsmith.targets.gguf.auto.room import room_for

SIZES = 129


def run(job: Job) -> None:
    """Writes sizes from the smallest mix's to the largest's, each a like share above the last, with their KLs."""
    room = room_for(job)
    choices = choices_for(room, read_json(job.inputs / "losses" / LOSSES_FILE))
    beside_matrices = job.params["bytes"] - room.size
    least, most = (sum(pick(each.size for each in own) for own in choices.values()) for pick in (min, max))
    sizes = np.unique(np.geomspace(least, most, SIZES).round().astype(np.int64))
    curve = {"bytes": (sizes + beside_matrices).tolist(), "mean_kl": least_losses(choices, sizes).tolist()}
    write_json(job.output / CURVE_FILE, curve)
