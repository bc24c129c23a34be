"""A speed says when and under what load it was measured."""

import subprocess
import sys

from weightsmith.evaluate.metrics.speed import ProcessorLoad, tokens_per_second
from weightsmith.release.pages.summary import doubtful_speeds

STARTED = "2026-03-02T10:00:00+00:00"
FRESH = {"tokens_per_second": 50.0, "threads": 2, "hardware": "Xeon", "measured_at": "2026-03-02T10:00:05+00:00"}


def test_the_summary_names_each_speed_that_this_run_did_not_measure_on_an_idle_machine():
    earlier = FRESH | {"measured_at": "2026-03-01T09:00:00+00:00", "threads": 1}
    speeds = {"a": FRESH, "b": earlier, "c": earlier, "d": FRESH | {"busy_share": 0.5}, "e": {"hardware": "Orin"}}
    assert doubtful_speeds(speeds, STARTED) == [
        "note: the speed of b, c was measured in an earlier run, on 2026-03-01, on Xeon with 1 thread.",
        "note: the speed of d was measured on 2026-03-02, on Xeon with 2 threads, while other programs took 50% of "
        "its time.",
        "note: the speed of e was measured in an earlier run, on Orin.",
    ]


def test_another_programs_work_counts_as_load():
    load = ProcessorLoad()
    subprocess.run([sys.executable, "-c", "import time\nwhile time.process_time() < 0.5: pass"], check=True)
    assert load.busy_share() > 0


def test_one_stall_does_not_move_a_speed():
    assert tokens_per_second([0.01] * 20 + [2.0] + [0.01] * 27) == 100
