"""Starts Snakemake as `python -m snakemake` does, but without the half second that pandas and numpy take to import."""

import importlib
import runpy
import sys
from types import ModuleType
from typing import Any

# Snakemake always imports these two, and they the other two: for a report of Slurm's, and for templates in YAML.
IMPORTERS, RARELY_USED = ("snakemake_executor_plugin_slurm", "yte"), ("pandas", "numpy")


class _Deferred(ModuleType):
    """Stands in for a module, and imports that when it is first used."""

    def __getattr__(self, name: str) -> Any:
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(importlib.import_module(self.__name__), name)


def import_with_stand_ins() -> None:
    """Imports those packages with stand-ins that they alone get."""
    stand_ins = {name: _Deferred(name) for name in RARELY_USED if name not in sys.modules}
    sys.modules.update(stand_ins)
    for name in IMPORTERS:
        importlib.import_module(name)
    for name, stand_in in stand_ins.items():
        if sys.modules.get(name) is stand_in:
            del sys.modules[name]


if __name__ == "__main__":
    import_with_stand_ins()
    runpy.run_module("snakemake", run_name="__main__", alter_sys=True)
