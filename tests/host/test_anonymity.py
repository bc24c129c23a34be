import json

import pytest

from support.jetsons import JETSONS, ORIN_NANO, Jetson
from weightsmith.cli import doctor_engines
from weightsmith.host.anonymity import anonymous
from weightsmith.host.locations import FAILURES

PRIVATE = [
    "https://store.example/model.bin?sig=MARKER&se=2030",
    "https://store.example/MARKER/model.bin",
    "/mnt/MARKER/image.sif",
    "'/mnt/my MARKER files/image.sif'",
    "MARKER.corp.example:3128",
    "MARKER",
    "MARKER-proxy",
    "Authorization: Bearer hf_MARKER",
    "--api-key=MARKER",
    "me@MARKER.example",
    "[fd00::MARKER]:443",
    "libMARKER.so",
    "MARKERError:",
]


@pytest.fixture(autouse=True)
def someone(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("socket.gethostname", lambda: "builder.corp.example")
    variables = {"LOGNAME": "judge", "APPTAINER_DOCKER_PASSWORD": "open the gate", "https_proxy": "http://mirror:3128"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("/home/judge/a.sif and /nvme/model/cache", "<…> and <…>"),
        ("judge on builder, with open the gate, through mirror", "<…> on <…>, with <…>, through <…>"),
        ("No such file: '/mnt/the new model/a.sif'.", "No such file: '<…>'."),
        ("from 192.0.2.7 to 2001:db8::1 (GPU-1a2b3c4d-0000-1111-2222-333344445555)", "from <…> to <…> (<…>)"),
        ("the key 8675309123 of model-gate", "the key <…> of <…>"),
    ],
)
def test_what_is_not_known_to_be_harmless_is_left_out(text, wanted):
    assert anonymous(text) == wanted


@pytest.mark.parametrize(
    "text",
    [
        "TensorRT 10.16.1, driver 580.65.06",
        "ImportError: libnvinfer.so.10: cannot open shared object file: No such file or directory",
        'File "/job/code/weightsmith/engines/trtllm.py", line 10, in run',
        "CUDA error: out of memory (cudaErrorMemoryAllocation), with 5.7 GB free on sm_87",
        "The gate's check `logits` failed, so nothing was released. The mean KL is 1.2e-02.",
        "NVIDIA Jetson Orin Nano Engineering Reference Developer Kit Super, NVIDIA A100-SXM4-80GB",
    ],
)
def test_what_explains_a_failure_is_kept(text):
    assert anonymous(text) == text


def test_no_marker_in_any_log_error_or_system_name_reaches_the_doctors_file(own_cache, tmp_path, monkeypatch):
    marker = "quokka7"
    said = "\n".join(f"error: can't open {each}" for each in PRIVATE).replace("MARKER", marker)

    def failing_run(config, profile, flags, folder):
        targets = config["models"]["tiny"]["targets"]
        (folder / FAILURES).parent.mkdir(parents=True)
        (folder / FAILURES).write_text(json.dumps({f"tiny/{target}": said for target in targets}))
        for target in targets:
            (folder / "logs/tiny" / target).mkdir(parents=True)
            (folder / "logs/tiny" / target / "build.log").write_text(said)

    Jetson(JETSONS["6.2"].release, (f"{marker} carrier for Orin", *ORIN_NANO[1:])).save(tmp_path / "root")
    monkeypatch.setenv("WEIGHTSMITH_SYSTEM_ROOT", str(tmp_path / "root"))
    monkeypatch.setattr("platform.release", lambda: f"5.15.148-{marker}")
    monkeypatch.setattr(doctor_engines, "run_workflow", failing_run)
    assert not doctor_engines.try_engines()
    (path,) = tmp_path.glob("weightsmith-doctor-*.json")
    assert marker not in path.read_text()
    report = json.loads(path.read_text())
    assert (report["machine"]["kernel"], report["machine"]["device"]["l4t"]) == ("5.15.148", "36.4.3")
    assert report["engines"]["engine-trtllm-fp16"]["logs"]["build.log"][0] == "error: can't open <…>"
    assert (own_cache / "doctor-logs/tiny/engine-trtllm-fp16/build.log").read_text() == said
