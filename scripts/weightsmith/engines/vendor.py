"""Imports the package that a vendor image is there for."""

import importlib
from typing import Any

from weightsmith.base.errors import UserError


def import_from_image(module: str) -> Any:
    """Returns a vendor's module, or raises with what to do about an image that lacks it."""
    try:
        return importlib.import_module(module)
    except (ImportError, OSError) as error:
        raise UserError(
            f"The image can't import {module}: {error}. If a library of the driver is missing, see `weightsmith "
            "doctor`. Otherwise name an image for this machine in options.engine.image."
        ) from None
