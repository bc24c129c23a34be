"""A job that is a fork of the server behaves as a process of its own would."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack

import pytest

from support.soundness import leaving_nothing_running
from weightsmith.host.steps.job_client import SERVER_VARIABLE
from weightsmith.host.steps.job_server import CLIENT, serving_jobs

JOB = """
import os, signal, sys, time
IMPORTED_BY = os.getpid()

def main():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
    print(os.getpid(), os.getpid() != IMPORTED_BY, ascii(os.environ.get("GIVEN")), os.getcwd(), flush=True)
    if sys.argv[1] == "wait":
        time.sleep(600)
    sys.exit(int(sys.argv[1]))

if __name__ == "__main__":
    main()
"""


@pytest.fixture
def start(tmp_path, monkeypatch):
    (tmp_path / "some_job.py").write_text(JOB)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv(SERVER_VARIABLE, "none-by-this-name")
    with leaving_nothing_running(), ExitStack() as held:

        def call(argument, **variables):
            command = [sys.executable, "-IS", CLIENT, "some_job", argument]
            client = subprocess.Popen(command, env=os.environ | variables, cwd=tmp_path, stdout=subprocess.PIPE)
            return held.enter_context(client), client.stdout.readline().decode().split()

        yield call


def test_each_job_has_its_own_arguments_variables_and_status_with_a_server_or_without(start, tmp_path):
    client, (_, is_fork, *_) = start("3")
    assert (client.wait(), is_fork) == (3, "False")
    with serving_jobs():
        client, (_, *said) = start("4", GIVEN="\udcff")
        assert (client.wait(), said) == (4, ["True", ascii("\udcff"), str(tmp_path)])
        client, (_, *said) = start("0")
        assert (client.wait(), said) == (0, ["True", "None", str(tmp_path)])


def test_a_job_and_its_client_end_together(start):
    with serving_jobs():
        client, _ = start("wait")
        client.terminate()
        assert client.wait() == 7, "the job has had its time to clean up"

        client, (job, *_) = start("wait")
        os.kill(int(job), signal.SIGKILL)
        assert client.wait() == 128 + signal.SIGKILL

        client, _ = start("wait")
        client.kill()
        assert client.stdout.read() == b"", "the job has let go of the pipe too"


def test_the_slurm_plugin_gets_pandas_only_when_it_uses_it():
    script = (
        "import sys; from weightsmith.host.snakemake.launcher import import_with_stand_ins as run; run()\n"
        "from snakemake_executor_plugin_slurm import efficiency_report\n"
        "print('pandas' in sys.modules, efficiency_report.parse_maxrss('2G'), sys.modules['pandas'].__name__)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["False", "2048.0", "pandas"]
