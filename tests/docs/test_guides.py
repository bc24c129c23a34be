"""Runs the commands of the README and the guides, with a miniature in SmolLM2's place and a stand-in for the Hub."""

import re
import shlex
import tomllib

import pytest
from packaging.specifiers import SpecifierSet

from support import miniatures
from support.hub import REPOSITORY, Hub
from support.pages import SHORTER, commands
from support.workspace import Workspace
from weightsmith.host.locations import WORKFLOW

# test_fine_tune.py follows the other two.
GUIDES = [page for page in sorted(WORKFLOW.glob("docs/guides/*.md")) if page.stem not in ("fine-tune", "ci")]
PAGES = [WORKFLOW / "README.md", *GUIDES]
ALL_PAGES = [
    WORKFLOW / "README.md",
    *WORKFLOW.glob("docs/**/*.md"),
    WORKFLOW / "config/README.md",
    *WORKFLOW.glob("C*.md"),
]
STAND_INS = {"HuggingFaceTB/SmolLM2-135M-Instruct": REPOSITORY, "hf://you": f"hf://{REPOSITORY}", "90MB": "900kB"}
INSTALL_UV = "python3 -m venv ~/.uv && ~/.uv/bin/pip install uv"
# With the real model, by test_default_run.py and test_install.py, or by .ci/run itself.
RUN_ELSEWHERE = (
    "uv run snakemake --cores all",
    "uv run snakemake --profile jetson",
    "uv tool install .",
    INSTALL_UV,
    'export PATH="$PATH:$HOME/.uv/bin:$HOME/.local/bin"',
    f"{INSTALL_UV} && ~/.uv/bin/uv run pytest",
)


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    root = tmp_path_factory.mktemp("guides")
    workspace = Workspace.create(root).with_common_store()
    with Hub(miniatures.llama32().save(workspace.folder / "tuned")) as hub:
        yield workspace.with_environment(**hub.writers_environment(root / "hf"))


@pytest.mark.containers
@pytest.mark.extended
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_command_works(reader, page):
    lines = [line for line in commands(page) if line not in RUN_ELSEWHERE]
    assert lines
    for line in lines:
        for real, stand_in in STAND_INS.items():
            line = line.replace(real, stand_in)
        program, *words = shlex.split(line)
        assert program == "weightsmith"
        reader.weightsmith(*words, *{"build": SHORTER, "compare": SHORTER[:2]}.get(words[0], ())).ok()


@pytest.mark.parametrize("page", ALL_PAGES, ids=lambda page: f"{page.parent.name}/{page.stem}")
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], path


def test_no_page_installs_into_the_systems_python():
    """Ubuntu 24.04, and so JetPack 7, refuses that."""
    assert not [page.name for page in ALL_PAGES if re.search(r"(?<!/bin/)pip3? install uv", page.read_text())]
    assert all(INSTALL_UV in (WORKFLOW / name).read_text() for name in ("README.md", "docs/jetson.md"))


def test_uv_fetches_no_python_that_the_pinned_packages_lack_wheels_for():
    admitted = SpecifierSet(tomllib.loads((WORKFLOW / "pyproject.toml").read_text())["project"]["requires-python"])
    assert [minor for minor in range(9, 20) if f"3.{minor}.0" in admitted] == [11, 12, 13]
