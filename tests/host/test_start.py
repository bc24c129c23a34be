"""How our processes start."""

import os
import subprocess
import sys


def test_bytecode_is_kept_of_what_was_imported_before_and_after(tmp_path):
    for name in ("before", "after", "never"):
        (tmp_path / f"{name}.py").write_text(f"print('{name}')")
    script = "import before; from weightsmith.host.start import keep_bytecode; keep_bytecode(); import after"
    variables = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=variables, text=True)
    assert printed.split() == ["before", "after"]
    assert sorted(path.name.partition(".")[0] for path in tmp_path.glob("__pycache__/*")) == ["after", "before"]
