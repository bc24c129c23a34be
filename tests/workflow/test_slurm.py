"""Through a real Slurm. Each job there starts Snakemake three times, so only the first test is for every CI run."""

import json
import zipfile
from dataclasses import replace

import pytest

from support import miniatures
from support.jetsons import H100, RTX_4090, stand_in_nvidia_smi
from support.registry import running_registry
from support.slurm import running_slurm
from support.stand_in_image import push_stand_in_image
from support.workspace import NO_EVAL, SHORT_EVAL, Workspace, digests, edit
from weightsmith.snakefile import SNAKEFILE

pytestmark = pytest.mark.containers

# sacct needs a database, which a cluster of one node does without.
IMPATIENT = (
    "--seconds-between-status-checks=1",
    "--slurm-status-command=squeue",
    "--slurm-init-seconds-before-status-checks=1",
    "--slurm-no-account",
)
USERS_WORKFLOW = f"""
import os
module ws:
    snakefile: {SNAKEFILE!r}
    config: config
use rule * from ws as ws_*
rule all:
    input: "where.txt", "results/broken/hf"
rule theirs:
    input: "results/phi/hf/config.json"
    output: "where.txt"
    run:
        with open(output[0], "w") as note:
            print(os.environ["SLURM_JOB_ID"], os.environ.get("HF_HUB_OFFLINE"), file=note)
"""


def submit(workspace, slurm, models, *flags):
    """Returns the run, and the jobs that it gave to Slurm. Without flags it uses the profile as it is shipped."""
    known = {job["JobId"] for job in slurm.jobs()}
    inside = replace(workspace, prefix=slurm.inside(workspace.folder))
    flags = (*(flags or ("--profile", workspace.project / "slurm")), *IMPATIENT)
    run = inside.snakemake({"isolation": "required", "models": models}, *flags)
    return run, [job for job in slurm.jobs() if job["JobId"] not in known]


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    with running_slurm(tmp_path_factory.mktemp("slurm")) as running:
        yield running


@pytest.fixture
def phi(tmp_path):
    return {"source": miniatures.phi3().save(tmp_path / "phi"), "targets": ["hf"], "options": NO_EVAL}


@pytest.mark.extended
def test_a_users_workflow_runs_on_the_executor_alone_and_only_real_work_is_queued(workspace, slurm, phi, tmp_path):
    broken = miniatures.llama32()
    del broken.weights["model.norm.weight"]
    models = {"phi": phi, "broken": phi | {"source": broken.save(tmp_path / "broken")}}
    # The whole cluster is offline, so this is done from outside.
    workspace.snakemake({"models": models}, "images").ok()
    (snakefile := tmp_path / "Snakefile").write_text(USERS_WORKFLOW)
    flags = ("-s", snakefile, "--executor=slurm", "--jobs=4", "--retries=1", "--keep-going")
    run, jobs = submit(workspace, slurm, models, *flags)
    last = run.refused("rule theirs:", "steps: 2 ran, 0 cached").output.splitlines()[-1]
    assert last.startswith("error: broken normalize:") and "model.norm.weight" in last
    # The failed one is not queued again, since more memory would not mend it.
    assert sorted(job["JobState"] for job in jobs) == [*["COMPLETED"] * 3, "FAILED"]
    assert (workspace.folder / "where.txt").read_text().split() == [jobs[-1]["JobId"], "None"]
    run, jobs = submit(workspace.elsewhere(), slurm, {"phi": phi})
    assert "steps: 0 ran, 2 cached" in run.ok().output and jobs == []


@pytest.fixture(scope="module")
def cluster(slurm, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    workspace = Workspace.create(folder)
    workspace = workspace.with_programs(stand_in_nvidia_smi(folder / "bin", H100, only_in_gpu_jobs=True))
    with running_registry(folder / "registry") as registry:
        options = SHORT_EVAL | {"engine": {"device": "h100", "image": push_stand_in_image(registry), "context": 512}}
        source = miniatures.llama32().save(folder / "llama")
        models = {"llama": {"source": source, "targets": ["hf", "engine-tensorrt-fp16"], "options": options}}
        workspace.snakemake({"models": models}, "images", "--profile", workspace.project / "slurm", "-e", "local").ok()
    return workspace, models, *submit(workspace, slurm, models)


def again_elsewhere(workspace, name):
    other = workspace.elsewhere(name)
    other.run("cp", workspace.folder / "weightsmith.lock.json", ".").ok()
    return other


@pytest.mark.release
def test_a_stand_in_gpu_serves_only_gpu_steps(cluster):
    workspace, models, run, jobs = cluster
    assert f"steps: {len(jobs)} ran, 0 cached" in run.ok().output
    assert {job["JobState"] for job in jobs} == {"COMPLETED"}
    with_gpu = sorted(job["Comment"].partition("_wildcards")[0] for job in jobs if "gpu" in job.get("TresPerJob", ""))
    assert with_gpu == ["rule_build_engine", "rule_run_engine"]
    assert all(job["TimeLimit"] == "00:20:00" and job["MinMemoryNode"] != "0" for job in jobs)
    for name, model in models.items():
        for target in model["targets"]:
            definition = workspace.record(target, "provenance.json", name)["predicate"]["buildDefinition"]
            assert definition["internalParameters"]["isolated"]
    record = workspace.record("engine-tensorrt-fp16", name="llama")
    assert (record["level"], record["speed"]["hardware"]) == ("ran", "NVIDIA H100 80GB HBM3")
    assert record["speed"]["peak_memory_bytes"] > 256 * 1024 * 4
    assert workspace.record("engine-tensorrt-fp16", "engine.json", "llama")["device"]["driver"] == "580.65.06"
    told = zipfile.ZipFile(workspace.result("engine-tensorrt-fp16", "llama") / "model.engine").read("told.json")
    assert json.loads(told)["gpu"] == "GPU-aaaa"


@pytest.mark.release
def test_a_built_engine_submits_no_job_even_in_a_new_folder(cluster, slurm):
    workspace, models, _, first_jobs = cluster
    run, jobs = submit(workspace, slurm, models)
    assert "Nothing to be done" in run.ok().output and jobs == []
    other = again_elsewhere(workspace, "second")
    run, jobs = submit(other, slurm, models)
    assert f"steps: 0 ran, {len(first_jobs)} cached" in run.ok().output and jobs == []
    assert digests(other.result("hf", "llama")) == digests(workspace.result("hf", "llama"))


@pytest.mark.release
def test_a_stand_in_of_the_wrong_gpu_is_named_and_not_tried_again(cluster, slurm, tmp_path):
    workspace, models, *_ = cluster
    llama = models["llama"] | {"options": NO_EVAL | {"engine": models["llama"]["options"]["engine"] | {"context": 600}}}
    programs = stand_in_nvidia_smi(tmp_path / "bin", RTX_4090.replace("1,", "0,", 1), only_in_gpu_jobs=True)
    run, jobs = submit(again_elsewhere(workspace, "third").with_programs(programs), slurm, {"llama": llama})
    ending = run.refused().output.rpartition("tokens/s")[2]
    assert "The engine is for h100 (SM 90, 80 GB), and the machine that got the job has NVIDIA GeForce" in ending
    assert [job["JobState"] for job in jobs] == ["FAILED"]


@pytest.mark.release
def test_a_record_is_reproduced_on_the_cluster(workspace, slurm, phi):
    workspace.snakemake({"models": {"phi": phi}}).ok()
    known, other = len(slurm.jobs()), workspace.elsewhere("reproduction")
    record = (workspace.result("hf", "phi"), "--source", phi["source"])
    inside = replace(other, prefix=slurm.inside(other.folder))
    run = inside.weightsmith("reproduce", *record, "--profile", "slurm", "--", *IMPATIENT)
    assert "verdict: identical" in run.ok().output
    jobs = [(job["Comment"].partition("_wildcards")[0], job["JobState"]) for job in slurm.jobs()[known:]]
    assert jobs == [("rule_normalize", "COMPLETED"), ("rule_convert_hf", "COMPLETED")]


@pytest.mark.release
def test_a_step_that_runs_out_of_memory_is_queued_again_with_more(workspace, slurm, phi):
    workspace = workspace.with_own_code()
    edit(workspace.code("sources/normalize.py"), "(job: Job) -> None:\n", "(job: Job) -> None:\n    bytes(1 << 60)\n")
    run, jobs = submit(workspace, slurm, {"phi": phi})
    run.refused("The step ran out of memory (MemoryError)")
    first, second, third = (int(job["MinMemoryNode"].removesuffix("M")) for job in jobs)
    assert (second, third) == (2 * first, 4 * first)
