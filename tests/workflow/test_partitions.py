"""Which jobs ask Slurm for a GPU. Dry runs, with a stand-in for sinfo."""

import re

import pytest

from support.workspace import NO_EVAL
from weightsmith.host.locations import WORKFLOW
from weightsmith.snakefile import SNAKEFILE

PARTITIONS = ["batch gpu:h100:4(S:0-1)", "batch (null)", "cpu-only (null)", "licensed nvme:1"]
PROFILE = ["--profile", WORKFLOW / "slurm"]
RENAMING = f"module ws:\n    snakefile: {SNAKEFILE!r}\n    config: config\nuse rule * from ws as ws_*\n"
NO_PROFILE = ["--executor=slurm", "--jobs=1", "-s", "renaming.smk"]


@pytest.mark.parametrize(
    ("default", "flags", "wanted"),
    [
        ("batch", PROFILE, {"write_text_to_calibrate_on", "measure_sensitivity", "round_weights"}),
        ("batch", [*PROFILE, "--default-resources", "slurm_partition=cpu-only"], set()),
        (
            "cpu-only",
            [*NO_PROFILE, "--set-resources", "ws_measure_sensitivity:slurm_partition=batch"],
            {"ws_measure_sensitivity"},
        ),
    ],
)
def test_a_gpu_is_asked_for_only_in_a_partition_that_has_one(workspace, llama, tmp_path, default, flags, wanted):
    (sinfo := tmp_path / "bin/sinfo").parent.mkdir()
    listing = "\n".join(PARTITIONS).replace(f"{default} ", f"{default}* ")
    sinfo.write_text(f"#!/bin/sh\necho '{listing}'\n")
    sinfo.chmod(0o755)
    (workspace.folder / "renaming.smk").write_text(RENAMING)
    flags = ["--dry-run", *flags]
    options = NO_EVAL | {"quantize": {"method": "gptq"}}
    output = workspace.with_programs(sinfo.parent).build(llama, "vllm-int4", options=options, flags=flags).ok().output
    jobs = dict(re.findall(r"^(?:local)?rule (\w+):\n((?:    .*\n)+)", output, re.MULTILINE))
    assert {"measure_sensitivity", "ws_measure_sensitivity"} & jobs.keys(), output
    assert {rule for rule, job in jobs.items() if "gpu=1" in job} == wanted
    assert {rule for rule, job in jobs.items() if re.search(r"input: \S*/cuda\.", job)} == wanted


def test_each_rule_chooses_its_image_by_its_own_partition():
    text = "".join(path.read_text() for path in WORKFLOW.glob("rules/**/*.smk"))
    pairs = re.findall(r' (\w+)(?: with)?:\n(?:    """.*\n)?    input:\n +image=image_for\(\w+, "(\w+)"\)', text)
    assert len(pairs) == text.count("=image_for(") > 0
    assert [(rule, named) for rule, named in pairs if rule != named] == []
