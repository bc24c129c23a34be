import pytest

from weightsmith.base.errors import UserError
from weightsmith.host.images.locks import PLATFORMS
from weightsmith.host.images.solver import _solve_wheels


def test_a_failed_solution_gives_its_cause_and_looks_for_no_other_python(own_cache, tmp_path, monkeypatch):
    (tmp_path / "index").mkdir()
    monkeypatch.setenv("UV_DEFAULT_INDEX", (tmp_path / "index").as_uri())
    monkeypatch.setenv("UV_PYTHON_INSTALL_MIRROR", (tmp_path / "no-pythons").as_uri())
    monkeypatch.setattr("weightsmith.host.images.solver.PYTHON_OF_TOOLS", "3.9.1")
    with pytest.raises(UserError, match="absent-package was not found") as error:
        _solve_wheels(["absent-package"], [], [], PLATFORMS["x86_64"].wheel_tag("2.28"))
    assert "download" not in str(error.value).lower()
