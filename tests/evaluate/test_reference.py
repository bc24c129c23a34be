"""What the reference records beside its logits."""

import pytest

from support import gate, miniatures
from weightsmith.evaluate.reference.expected import read_expected

pytestmark = pytest.mark.containers


def test_a_template_that_prints_the_date_is_shown_the_fixed_day(normalize):
    (reference,) = gate.references([normalize(miniatures.llama32())], tokens=64)
    prompts = [chat["prompt"] for chat in read_expected(reference).chats]
    assert len(prompts) == 3 and all("26 Jul 2024" in prompt for prompt in prompts)
