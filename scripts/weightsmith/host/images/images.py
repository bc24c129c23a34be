"""The images in the cache: built or pulled once from a recipe, and checked against their digest before use."""

import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from msgspec import Struct

from weightsmith.base.errors import UserError
from weightsmith.host.files import load_record, mutex, save_record, scratch_folder, swap_in
from weightsmith.host.images import rootfs, sif, vendor
from weightsmith.host.images.board_libraries import add_board_libraries
from weightsmith.host.images.packages import install_wheels
from weightsmith.host.images.recipes import IMAGE_GLIBC, Recipe, recipe
from weightsmith.host.images.unpacking import is_untouched, is_worth_unpacking
from weightsmith.host.locations import cache_folder
from weightsmith.host.store.digests import has_digest, hash_file, remember
from weightsmith.host.store.promises import promise
from weightsmith.host.trees import remove_tree
from weightsmith.records.images import ImageName, VendorImage
from weightsmith.records.steps import ImageUsed


class ImageRecord(Struct):
    format_version: Literal[1]
    name: str
    recipe: str
    sha256: str


@dataclass(frozen=True)
class Image:
    recipe: Recipe | VendorImage
    sha256: str

    @property
    def is_ours(self) -> bool:
        """Whether it is built from one of our recipes, and not pulled from a vendor."""
        return isinstance(self.recipe, Recipe)

    @property
    def file(self) -> Path:
        """The SIF file: in the cache, or where the user keeps their own."""
        own = self.recipe.file if isinstance(self.recipe, VendorImage) else None
        return Path(own) if own else image_folder(self.recipe) / "image.sif"

    @property
    def wheels(self) -> Path | None:
        """The folder with what a vendor's image lacks for this use, where it lacks something."""
        if isinstance(self.recipe, VendorImage) and self.recipe.wheels:
            return image_folder(self.recipe) / f"wheels-{_digest(self.recipe)[:16]}"
        return None

    @property
    def prefers_folder(self) -> bool:
        """Whether it should run unpacked even where its SIF file can be mounted."""
        return is_worth_unpacking(_label(self.recipe), image_folder(self.recipe))

    def description(self) -> ImageUsed:
        """Returns the name and the digest by which a record knows the image."""
        # No two pulls give the same SIF file, so the registry's digest stands for a vendor's image.
        if isinstance(self.recipe, VendorImage):
            return ImageUsed(*self.recipe.pinned_name.rsplit("@sha256:", 1))
        return ImageUsed(self.recipe.name, self.sha256)

    def unpacked(self) -> Path:
        """Returns the root file system as a folder, which is unpacked once, and again if it has been changed."""
        folder = image_folder(self.recipe) / "root"
        if not self._is_unpacked_in(folder):
            with mutex(folder.with_name("lock")), scratch_folder(images_folder()) as draft:
                if not self._is_unpacked_in(folder):
                    sif.unpack(self.file, draft / "root")
                    swap_in(draft / "root", folder)
        return folder

    def _is_unpacked_in(self, folder: Path) -> bool:
        try:
            return is_untouched(folder) if self.is_ours else folder.is_dir()
        # Also while another run replaces it.
        except FileNotFoundError:
            return False


def _recipe_of(name: ImageName) -> Recipe | VendorImage:
    return recipe(name) if isinstance(name, str) else name


def _label(wanted: Recipe | VendorImage) -> str:
    return wanted.name if isinstance(wanted, Recipe) else vendor.VENDOR


def _digest(wanted: Recipe | VendorImage) -> str:
    return wanted.digest if isinstance(wanted, Recipe) else vendor.vendor_digest(wanted)


def _file_digest(wanted: Recipe | VendorImage) -> str:
    """Returns the digest of all that the SIF file is made from."""
    return wanted.digest if isinstance(wanted, Recipe) else vendor.pull_digest(wanted)


def recipe_digest(name: ImageName) -> str:
    """Returns the digest that stands for the image in a step's key. The image need not exist."""
    return _digest(_recipe_of(name))


def recorded_digest(folder: Path) -> str:
    """Returns the SHA-256 that an image's file had when it was made, or "" if the folder has no image."""
    record = load_record(folder / "image.json", ImageRecord)
    return record.sha256 if record else ""


def images_folder() -> Path:
    """Returns the cache's folder of images, with any link to it resolved."""
    return (cache_folder() / "images").resolve()


def image_folder(wanted: Recipe | VendorImage) -> Path:
    """Returns the folder for this recipe, so that images of several releases can lie side by side."""
    return images_folder() / f"{_label(wanted)}-{_file_digest(wanted)[:16]}"


def find_image(name: ImageName) -> Image | None:
    """Returns the image if it is in the cache and whole, and notes that it was used. It stays until the run ends."""
    wanted = _recipe_of(name)
    promise(image_folder(wanted).name)
    if isinstance(wanted, VendorImage) and wanted.file:
        image = Image(wanted, wanted.pinned_name.rpartition(":")[2])
    else:
        image = Image(wanted, recorded_digest(image_folder(wanted)))
    # The time of last use, by which an old image is dropped.
    with suppress(OSError):
        os.utime(image_folder(wanted))
    has_wheels = image.wheels is None or image.wheels.is_dir()
    return image if has_wheels and has_digest(image.file, image.sha256) else None


def ensure_image(name: ImageName, threads: int, *, rebuild: bool = False) -> Image:
    """Returns the image, building or pulling it first if need be. Runs that want the same one take turns."""
    wanted = _recipe_of(name)
    own_file = wanted.file if isinstance(wanted, VendorImage) else None
    if (own_file or not rebuild) and (image := find_image(name)):
        return image
    if own_file:
        raise UserError(f"{own_file} changed during the run. Run again.")
    with mutex(image_folder(wanted) / "lock", waiting=f"image {_label(wanted)}: waiting for another run to build it"):
        if isinstance(wanted, VendorImage):
            _add_wheels(wanted, again=rebuild)
        return (None if rebuild else find_image(name)) or _make(wanted, threads)


def _make(wanted: Recipe | VendorImage, threads: int) -> Image:
    with scratch_folder(images_folder()) as draft:
        if isinstance(wanted, Recipe):
            _build(wanted, draft, threads)
        else:
            _pull(wanted, draft)
        image = Image(wanted, hash_file(draft / "image.sif"))
        (draft / "image.sif").replace(image.file)
    remember(image.file, image.sha256)
    record = ImageRecord(1, _label(wanted), _file_digest(wanted), image.sha256)
    save_record(image.file.with_name("image.json"), record)
    return image


def _build(wanted: Recipe, draft: Path, threads: int) -> None:
    count = len(wanted.lock["conda"]) + len(wanted.lock["wheels"])
    print(f"image {wanted.name}: installing {count} locked packages", file=sys.stderr)
    (lay_out_with_llamacpp if wanted.llamacpp else rootfs.lay_out)(wanted, draft / "root", threads)
    if for_board := wanted.lock.get("board_wheels"):
        add_board_libraries(for_board, draft / "root" / rootfs.PREFIX)
    print(f"image {wanted.name}: packing", file=sys.stderr)
    sif.pack(draft / "root", draft / "image.sif", threads)
    remove_tree(draft / "root")


def lay_out_with_llamacpp(wanted: Recipe, root: Path, threads: int) -> None:
    """Lays out an image that has a part of llama.cpp. The packages are installed while the compiler runs."""
    # Imported here because most jobs build no image.
    from concurrent.futures import ThreadPoolExecutor

    from weightsmith.host.images.llamacpp import parts

    assert wanted.llamacpp
    part, prefix = wanted.llamacpp["part"], root / rootfs.PREFIX
    version = next(each["version"] for each in wanted.lock["conda"] if each["name"] == "python")

    def lay_out() -> None:
        parts.add_modules(part, prefix, prefix / f"lib/python{version.rpartition('.')[0]}/site-packages")
        rootfs.lay_out(wanted, root, threads)

    with ThreadPoolExecutor(1) as beside:
        laying_out = beside.submit(lay_out)
        archives = parts.compiled_archives(part, threads)
        laying_out.result()
    parts.add_programs(archives, prefix)


def _add_wheels(wanted: VendorImage, *, again: bool) -> None:
    folder = Image(wanted, "").wheels
    if folder and wanted.python and (again or not folder.is_dir()):
        with scratch_folder(images_folder()) as draft:
            install_wheels(wanted.wheels, draft / "wheels", wanted.python, IMAGE_GLIBC)
            swap_in(draft / "wheels", folder)


def _pull(wanted: VendorImage, draft: Path) -> None:
    print(f"image {wanted.pinned_name}: pulling, which takes long for NVIDIA's", file=sys.stderr)
    vendor.pull(wanted.pinned_name, draft / "image.sif")
