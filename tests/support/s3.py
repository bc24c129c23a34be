"""SeaweedFS's S3 server, in a network namespace that has loopback alone."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from support.oracles import DOWNLOADS, made_once
from weightsmith.base.jsonfiles import read_json
from weightsmith.host.images.packages import install_conda
from weightsmith.host.store.digests import hash_file

LOCK = Path(__file__).parents[1] / "data/seaweedfs.lock.json"
SECRET = "not-for-logs"
ENVIRONMENT = {
    "AWS_ENDPOINT_URL": "http://127.0.0.1:8333",
    "AWS_ACCESS_KEY_ID": "team",
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_PROXY": "127.0.0.1",
}
START_SECONDS = 90


def in_s3(workspace, statement):
    """Runs Python with `s3` as the file system."""
    return workspace.run(sys.executable, "-c", f"import s3fs; s3 = s3fs.S3FileSystem(); {statement}")


@contextmanager
def running_s3(workspace, folder):
    """Yields the workspace, moved into the server's namespace. The bucket is `team`."""
    if os.geteuid() or not shutil.which("ip"):
        pytest.skip("needs root and iproute2")
    with made_once(name := f"seaweedfs-{hash_file(LOCK)[:16]}") as draft:
        if draft:
            install_conda(read_json(LOCK)["conda"], draft, DOWNLOADS / name)
    folder.mkdir()
    identity = {"name": "team", "credentials": [{"accessKey": "team", "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    flags = [
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-dir=.",
        "-s3",
        "-s3.config=s3.json",
        "-master.volumeSizeLimitMB=64",
    ]
    start = [
        "sh",
        "-c",
        'ip link set lo up && touch started && exec "$@"',
        "sh",
        DOWNLOADS / name / "bin/weed",
        "server",
    ]
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(["unshare", "--net", *start, *flags], cwd=folder, stdout=log, stderr=log)
    try:
        inside = replace(workspace, prefix=("nsenter", f"--net=/proc/{process.pid}/ns/net")).with_environment(
            **ENVIRONMENT
        )
        deadline, greeting = time.monotonic() + START_SECONDS, "s3.makedirs('team', True); s3.pipe('team/hello', b'x')"
        while not (folder / "started").exists() or in_s3(inside, greeting).status:
            assert process.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()[-3000:]
            time.sleep(0.5)
        yield inside
    finally:
        process.kill()
        process.wait()
