import pytest

from weightsmith.host.anonymity import anonymous


@pytest.fixture(autouse=True)
def someone(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("socket.gethostname", lambda: "lab-orin")
    variables = {"HOME": "/home/user7", "LOGNAME": "user7", "WEIGHTSMITH_CACHE": "/nvme/team/cache"}
    for name, value in (variables | {"APPTAINER_DOCKER_PASSWORD": "sesame"}).items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("/home/user7/a.sif and /nvme/team/cache/tmp", "<home>/a.sif and <cache>/tmp"),
        ("user7 on lab-orin, with sesame", "<user> on <host>, with <secret>"),
        ("via http://me:pw@proxy.example:3128/x to 192.0.2.7.", "via http://<host>/x to <address>."),
        ("GPU-1a2b3c4d-0000-1111-2222-333344445555 of me@example.org", "GPU-<uuid> of <email>"),
        ("TensorRT 10.16.1, driver 580.65.06", "TensorRT 10.16.1, driver 580.65.06"),
    ],
)
def test_what_tells_of_the_user_is_taken_out(text, wanted):
    assert anonymous(text) == wanted
