"""The threads that share calibration's work."""

import pytest

from support import oracles


@pytest.mark.containers
def test_all_threads_work_at_once_and_results_keep_their_order_and_no_error_is_lost():
    assert oracles.ask("shared_work") == {
        "nested": [[base**power for power in range(4)] for base in range(9)],
        "empty": [],
        "failures": ["planted", "planted", None],
    }
