"""The native families. Each is the `FAMILY` of a file that is named for its model type.

There is no list of them, since a step is given only its own model's file.
"""

from importlib import import_module
from pkgutil import iter_modules

from weightsmith.model.family import Family

BY_MODEL_TYPE: dict[str, Family] = {
    module.name: import_module(f"{__name__}.{module.name}").FAMILY for module in iter_modules(__path__)
}
