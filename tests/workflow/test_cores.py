"""Which jobs hold how many cores."""

import pytest

from support.workspace import one_model
from weightsmith.snakefile import SNAKEFILE

RESULT = "results/m/gguf-f16"
# It holds one of two cores until the result is there.
WAITING = f"""
include: {SNAKEFILE!r}
rule wait:
    output: "waited"
    priority: 100
    shell: "for _ in $(seq 600); do test -e {RESULT} && exec touch {{output}}; sleep 0.2; done; exit 1"
"""


@pytest.mark.containers
@pytest.mark.release
def test_a_step_that_the_store_has_does_not_wait_for_its_cores(workspace, llama):
    workspace.build(llama, "gguf-f16").ok()
    second = workspace.elsewhere()
    (second.folder / "Snakefile").write_text(WAITING)
    run = second.snakemake(one_model(llama, ["gguf-f16"]), "-s", "Snakefile", "-c2", "--", "waited", RESULT)
    assert run.ok().ran == []
