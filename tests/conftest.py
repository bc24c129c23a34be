import itertools
import os
import re
import tempfile

import pytest
from hypothesis import settings

from support import miniatures, oracles, preloaded
from support.steps import Normalized
from support.workspace import COMMON_STORE_VARIABLE, Workspace
from weightsmith.base.errors import UserError
from weightsmith.host.images.unpacking import UNPACK_VARIABLE
from weightsmith.host.start import keep_bytecode
from weightsmith.host.steps.program import step_variables

keep_bytecode()
os.environ.update({"ORT_DISABLE_TELEMETRY": "1", "KMP_BLOCKTIME": "0", UNPACK_VARIABLE: "all"})
# The workers hold all cores, so a library's second thread would only spin. Memory is reused as in a step.
os.environ.update({name: value for name, value in step_variables(1).items() if re.search("THREADS|MALLOC", name)})
# They start first, so that no core is left idle at the end.
SLOWEST_FILES = (
    "test_default_run.py",
    "test_bundle.py",
    "test_vllm.py",
    "test_llamacpp.py",
    "test_fine_tune.py",
    "test_compare.py",
    "test_recent_architectures.py",
    "test_foreign.py",
    "test_exams.py",
    "test_fit.py",
    "test_meta.py",
    "test_fetch.py",
    "test_caching.py",
    "test_reproduce.py",
    "test_gguf_against_upstream.py",
    "test_gate.py",
    "test_calibrated.py",
    "test_families_in_folders.py",
    "test_on_a_jetson.py",
    "test_slurm.py",
    "test_upstream_route.py",
    "test_kills.py",
    "test_workflow.py",
)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=300)
settings.load_profile("seeded")


def pytest_configure(config):
    if "PYTEST_XDIST_WORKER" in os.environ:
        return
    # Not below pytest's own folder, since a socket's path must be short.
    sockets = tempfile.TemporaryDirectory(prefix="preloaded-")
    config.add_cleanup(sockets.cleanup)
    os.environ[preloaded.FOLDER_VARIABLE] = sockets.name


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """One more than the cores, since many tests wait for an image, a server or a lock."""
    return len(os.sched_getaffinity(0)) + 1


def pytest_collection_modifyitems(items):
    for item in items:
        if not item.get_closest_marker("containers") and not item.get_closest_marker("hardware"):
            item.add_marker("quick")
    slow = {item.path for item in items if not item.get_closest_marker("quick")}
    items.sort(key=lambda item: (item.path.name not in SLOWEST_FILES, item.path not in slow))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("CI") and not item.get_closest_marker("hardware"):
        report.outcome, report.longrepr = "failed", f"CI installs all that tests need, yet: {report.longrepr}"
    return report


@pytest.fixture
def workspace(tmp_path):
    """A working folder with an empty store. The images are the user's own, since they take minutes."""
    return Workspace.create(tmp_path)


@pytest.fixture(scope="session", autouse=True)
def common_store(tmp_path_factory):
    own = tmp_path_factory.getbasetemp()
    of_session = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    os.environ[COMMON_STORE_VARIABLE] = str(of_session / "store")


@pytest.fixture
def warm(workspace):
    """A working folder whose store has what other tests have computed, such as a miniature's reference."""
    return workspace.with_common_store()


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """An empty cache for the code that a test calls in its own process."""
    monkeypatch.setenv("WEIGHTSMITH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def llama(tmp_path):
    return miniatures.llama32().save(tmp_path / "llama")


@pytest.fixture(scope="session")
def real_llama3_tokenizer():
    return oracles.real_llama3_tokenizer()


@pytest.fixture
def normalize(tmp_path):
    """Takes a path or a miniature."""
    numbers = itertools.count()

    def call(source, **options):
        folder = tmp_path / f"normalized-{next(numbers)}"
        if isinstance(source, miniatures.Miniature):
            source = source.save(folder / "source")
        return Normalized(source, folder, **options)

    return call


@pytest.fixture
def refused(normalize):
    """Asserts that a source is refused with a message that holds all the phrases."""

    def call(source, *phrases, **options):
        with pytest.raises(UserError) as refusal:
            normalize(source, **options)
        assert all(phrase in str(refusal.value) for phrase in phrases), refusal.value

    return call
