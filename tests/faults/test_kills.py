"""A run is killed once in each of its jobs, and each time started again as if nothing had happened.

KILL_SEEDS sets the number of such chains. The short one has no gate, and builds no image.
"""

import os
import re
import signal
import time
from itertools import cycle, pairwise
from random import Random
from typing import NamedTuple

import pytest

from support import miniatures
from support.hub import REPOSITORY, Hub
from support.soundness import assert_nothing_half_written, leaving_nothing_running, stopped_in_a_step
from support.workspace import NO_EVAL, PROGRAMS, Workspace, finish

pytestmark = pytest.mark.containers

TARGET = "gguf-q4_0"
BORROWED_IMAGES = ("fetch", "llamacpp", "reference")
EVERY_CHAIN = {"m/source", "m/normalize", f"m/{TARGET}/release"}
# A terminal signals the whole group, a queue may, and `kill` or the kernel picks one process.
WAYS = [
    (os.kill, signal.SIGKILL),
    (os.killpg, signal.SIGKILL),
    (os.kill, signal.SIGTERM),
    (os.killpg, signal.SIGTERM),
    (os.killpg, signal.SIGINT),
]


class Chain(NamedTuple):
    options: dict
    borrowed_images: tuple
    own_jobs: set


SHORT = Chain(NO_EVAL, (*BORROWED_IMAGES, "convert"), set())
WHOLE = Chain({"eval": {"tokens": 64}}, BORROWED_IMAGES, {"image/convert", "m/reference"})


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(SHORT, id="short", marks=pytest.mark.extended),
        pytest.param(WHOLE, id="whole", marks=pytest.mark.release),
    ],
)
def chain(request):
    return request.param


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    with Hub(miniatures.llama32().save(tmp_path_factory.mktemp("hub"))) as running:
        yield running


def start(workspace, hub, chain):
    user = workspace.with_environment(HF_ENDPOINT=hub.address, HF_HUB_CACHE=workspace.folder / "hub", no_proxy="*")
    # Whoever started the tests may have had Ctrl-C ignored.
    user = user.after("env", "--default-signal=INT")
    # With Snakemake's own log, which says when each job starts.
    return user.start_build(REPOSITORY, TARGET, options=chain.options, flags=["-p"])


def jobs_of(process, said):
    """Yields each job's name as it starts."""
    for line in process.stdout:
        said.append(line)
        if job := re.fullmatch(r" +log: logs/(\S+)\.log\n", line):
            yield job[1]


def outcome(workspace):
    record = workspace.record(TARGET, "provenance.json")
    steps = record["predicate"]["buildDefinition"]["internalParameters"]["steps"]
    return record["subject"], [(step["step"], step["image"], step["outputs"]) for step in steps]


@pytest.fixture(scope="module")
def undisturbed(hub, chain, tmp_path_factory):
    """Its outcome, and the seconds of each job."""
    workspace = Workspace.create(tmp_path_factory.mktemp("undisturbed")).with_own_images(*chain.borrowed_images)
    process, said = start(workspace, hub, chain), []
    starts = [*((job, time.monotonic()) for job in jobs_of(process, said)), ("", time.monotonic())]
    assert finish(process).status == 0, "".join(said)
    seconds = {job: end - began for (job, began), (_, end) in pairwise(starts)}
    return outcome(workspace), {job: each for job, each in seconds.items() if job[6:] not in chain.borrowed_images}


@pytest.mark.parametrize("seed", range(int(os.environ.get("KILL_SEEDS", 1))))
def test_a_run_that_is_killed_in_every_job_ends_like_an_undisturbed_one(workspace, hub, chain, undisturbed, seed):
    workspace, random = workspace.with_own_images(*chain.borrowed_images), Random(seed)
    if chain is WHOLE and seed % 2 == 0:
        workspace = workspace.with_sif_files()
    spared, ways, kills = dict(undisturbed[1]), cycle(random.sample(WAYS, len(WAYS))), []
    assert EVERY_CHAIN | chain.own_jobs <= spared.keys()
    while True:
        process, said = start(workspace, hub, chain), []
        victim = next((job for job in jobs_of(process, said) if job in spared), None)
        if victim is None:
            break
        time.sleep(random.uniform(0, 0.8 * spared.pop(victim)))
        send, number = next(ways)
        kills.append((victim, send.__name__, number.name))
        with leaving_nothing_running():
            send(process.pid, number)
            process.wait()
        process.stdout.close()
        assert_nothing_half_written(workspace.folder, workspace.cache)
    assert finish(process).status == 0, (kills, "".join(said))
    assert outcome(workspace) == undisturbed[0]
    assert len(kills) >= len(WAYS)
    print(f"{len(kills)} kills: {kills}")

    stored = set(workspace.cache.glob("store/steps/*.json"))
    workspace.weightsmith("cache", "gc").ok()
    leftovers = ("tmp/*", "downloads/*", "images/.*", "store/steps/.*", "stamps/.*")
    assert not [path for pattern in leftovers for path in workspace.cache.glob(pattern)]
    assert set(workspace.cache.glob("store/steps/*.json")) == stored


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_the_build_command_takes_its_workflow_with_it(workspace, llama, number):
    in_background = workspace.after("env", "--ignore-signal=INT")
    with leaving_nothing_running():
        process = in_background.start(PROGRAMS / "weightsmith", "build", llama, "--name=m", f"--to={TARGET}")
        with stopped_in_a_step(process, workspace.cache):
            process.send_signal(number)
        assert finish(process).status
    assert not workspace.result(TARGET).exists()
