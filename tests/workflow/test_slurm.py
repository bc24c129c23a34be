"""Through a real Slurm, with the profile as it is shipped. Only its waiting times are shortened."""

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

pytestmark = [pytest.mark.containers, pytest.mark.extended]

# sacct needs a database, which a cluster of one node does without.
IMPATIENT = (
    "--seconds-between-status-checks=1",
    "--slurm-status-command=squeue",
    "--slurm-init-seconds-before-status-checks=1",
    "--slurm-no-account",
)


def submit(workspace, slurm, models):
    """Returns the run, and the jobs that it gave to Slurm."""
    known = {job["JobId"] for job in slurm.jobs()}
    inside = replace(workspace, prefix=slurm.inside(workspace.folder))
    flags = ("--profile", workspace.project / "slurm", *IMPATIENT)
    run = inside.snakemake({"isolation": "required", "models": models}, *flags)
    return run, [job for job in slurm.jobs() if job["JobId"] not in known]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slurm")
    workspace = Workspace.create(folder)
    workspace = workspace.with_programs(stand_in_nvidia_smi(folder / "bin", H100, only_in_gpu_jobs=True))
    with running_slurm(folder / "slurm") as slurm:
        with running_registry(folder / "registry") as registry:
            engine = {"device": "h100", "image": push_stand_in_image(registry), "context": 512}
            models = {
                "llama": {
                    "source": miniatures.llama32().save(folder / "llama"),
                    "targets": ["onnx-portable-fp16", "engine-tensorrt-fp16"],
                    "options": SHORT_EVAL | {"engine": engine},
                },
                "phi": {
                    "source": miniatures.phi3().save(folder / "phi"),
                    "targets": ["gguf-q8_0", "mlc-q4f16_1"],
                    "options": NO_EVAL,
                },
            }
            # The whole cluster is offline, so this is done from outside.
            workspace.snakemake(
                {"models": models}, "images", "--profile", workspace.project / "slurm", "--executor=local"
            ).ok()
        yield workspace, slurm, models, *submit(workspace, slurm, models)


def again_elsewhere(workspace, name):
    other = workspace.elsewhere(name)
    other.run("cp", workspace.folder / "weightsmith.lock.json", ".").ok()
    return other


def test_two_models_go_through_slurm_and_a_stand_in_gpu_serves_only_gpu_steps(cluster):
    workspace, _, models, run, jobs = cluster
    assert "steps: 13 ran, 0 cached" in run.ok().output
    assert [job["JobState"] for job in jobs] == ["COMPLETED"] * 13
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


def test_a_second_run_submits_no_job_even_in_a_new_folder(cluster):
    workspace, slurm, models, *_ = cluster
    run, jobs = submit(workspace, slurm, models)
    assert "Nothing to be done" in run.ok().output
    assert jobs == []
    other = again_elsewhere(workspace, "second")
    run, jobs = submit(other, slurm, models)
    assert "steps: 0 ran, 13 cached" in run.ok().output
    assert jobs == []
    assert digests(other.result("gguf-q8_0", "phi")) == digests(workspace.result("gguf-q8_0", "phi"))


def test_a_record_is_reproduced_on_the_cluster(cluster):
    workspace, slurm, models, *_ = cluster
    known, other = len(slurm.jobs()), workspace.elsewhere("reproduction")
    record = (workspace.result("gguf-q8_0", "phi"), "--source", models["phi"]["source"])
    inside = replace(other, prefix=slurm.inside(other.folder))
    run = inside.weightsmith("reproduce", *record, "--profile", "slurm", "--", *IMPATIENT)
    assert "verdict: identical" in run.ok().output
    assert [job["JobState"] for job in slurm.jobs()[known:]] == ["COMPLETED"] * 2


def test_the_causes_of_failed_jobs_reach_the_terminal_with_a_stand_in_of_the_wrong_gpu(cluster, tmp_path):
    workspace, slurm, models, *_ = cluster
    broken = miniatures.llama32()
    del broken.weights["model.norm.weight"]
    llama = models["llama"] | {"options": NO_EVAL | {"engine": models["llama"]["options"]["engine"] | {"context": 600}}}
    models = {"llama": llama, "broken": {"source": broken.save(tmp_path / "broken"), "targets": ["hf"]}}
    programs = stand_in_nvidia_smi(tmp_path / "bin", RTX_4090.replace("1,", "0,", 1), only_in_gpu_jobs=True)
    run, jobs = submit(again_elsewhere(workspace, "third").with_programs(programs), slurm, models)
    ending = run.refused().output.rpartition("tokens/s")[2]
    assert "error: broken normalize:" in ending and "model.norm.weight" in ending
    assert "The engine is for h100 (SM 90, 80 GB), and the machine that got the job has NVIDIA GeForce" in ending
    # Neither is queued again, since more memory would not mend it.
    assert [job["JobState"] for job in jobs] == ["FAILED"] * 2


def test_a_step_that_runs_out_of_memory_is_queued_again_with_more(cluster):
    workspace, slurm, models, *_ = cluster
    workspace = again_elsewhere(workspace, "memory").with_own_code()
    edit(workspace.code("sources/normalize.py"), "(job: Job) -> None:\n", "(job: Job) -> None:\n    bytes(1 << 60)\n")
    run, jobs = submit(workspace, slurm, {"phi": models["phi"] | {"targets": ["hf"]}})
    run.refused("The step ran out of memory (MemoryError)")
    first, second, third = (int(job["MinMemoryNode"].removesuffix("M")) for job in jobs)
    assert (second, third) == (2 * first, 4 * first)
