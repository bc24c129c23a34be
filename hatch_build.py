"""Puts the commit into a wheel or a source archive, so that an installed Weightsmith can record it."""

import runpy
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

RECORDS = "weightsmith/records"


class CommitHook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        module = runpy.run_path(f"{self.root}/scripts/{RECORDS}/version.py")
        # An editable install asks git when it runs, and a source archive has the file already.
        if version == "editable" or module["COMMIT_FILE"].exists() or not (commit := module["commit"]()):
            return
        file = Path(self._scratch.name, module["COMMIT_FILE"].name)
        file.write_text(commit)
        folder = RECORDS if self.target_name == "wheel" else f"scripts/{RECORDS}"
        build_data["force_include"][str(file)] = f"{folder}/{file.name}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
