"""What each image is made from. A recipe's digest stands for the image in every step's key."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import yaml

from weightsmith.base.jsonfiles import Json
from weightsmith.host.images.locks import PLATFORMS, Platform, lock_path, read_lock, this_platform
from weightsmith.host.locations import WORKFLOW
from weightsmith.host.store.code import read_module
from weightsmith.host.store.digests import value_digest

IMAGE_GLIBC = "2.39"
LAYOUT_MODULE = "weightsmith.host.images.rootfs"
BOARD_MODULE = "weightsmith.host.images.board_libraries"


@dataclass(frozen=True)
class Recipe:
    name: str
    lock: Json
    drop: list[str]
    digest: str
    llamacpp: Json | None = None
    """The part of llama.cpp that it has."""
    uncompiled: Sequence[str] = ()
    """Regular expressions for the modules that get no bytecode."""

    @property
    def compiles(self) -> bool:
        """Whether the image has a compiler, and so must keep its toolchain."""
        return any(package["name"].startswith("gcc_impl") for package in self.lock["conda"])


@cache
def _definitions() -> Json:
    # In C, since every job reads this.
    definitions: Json = yaml.load((WORKFLOW / "containers/images.yaml").read_text(), yaml.CSafeLoader)
    return definitions


def image_names() -> list[str]:
    """Returns the images that containers/images.yaml defines."""
    return list(_definitions()["images"])


def locked_images() -> list[str]:
    """Returns the names of the images that have a lock for this platform."""
    return [name for name in image_names() if lock_path(name).exists()]


def recipe(name: str, platform: Platform | None = None) -> Recipe:
    """Returns what an image is made from, by default on this platform."""
    return _recipe(name, platform or this_platform())


def recipes_of_all_platforms() -> list[Recipe]:
    """Returns the recipe of every lock, since a cache on a shared disk may serve several platforms."""
    return [
        recipe(name, each) for each in PLATFORMS.values() for name in image_names() if lock_path(name, each).exists()
    ]


@cache
def _recipe(name: str, platform: Platform) -> Recipe:
    lock = read_lock(name, platform)
    drop = _definitions()["common"]["drop"] + _definitions()["images"][name].get("drop", [])
    uncompiled = _definitions()["common"]["uncompiled"]
    made_from = [lock, drop, uncompiled, read_module(LAYOUT_MODULE).digest]
    if part := _definitions()["images"][name].get("llamacpp"):
        # Imported here because few jobs need the recipe of such an image.
        from weightsmith.host.images.llamacpp.parts import describe_part

        llamacpp = describe_part(part, platform)
        return Recipe(name, lock, drop, value_digest([*made_from, llamacpp]), llamacpp, uncompiled)
    if "board_wheels" in lock:
        made_from.append(read_module(BOARD_MODULE).digest)
    return Recipe(name, lock, drop, value_digest(made_from), uncompiled=uncompiled)
