"""`weightsmith bundle`: packs a llama.cpp engine for a machine that has nothing of Weightsmith's."""

import shlex
from argparse import Namespace

from weightsmith.base.errors import printable, readable_size
from weightsmith.release.bundle.contents import gather
from weightsmith.release.bundle.writing import is_archive, refuse_unfit_place, top_folder, write_bundle


def run(arguments: Namespace) -> int:
    """Writes the bundle, and says what to do with it."""
    result, destination = arguments.result, arguments.destination
    # People name the model's file as often as its folder.
    result = result.parent if result.is_file() else result
    refuse_unfit_place(destination, result)
    bundle = gather(result)
    size = readable_size(write_bundle(bundle, destination))
    print(printable(f"bundled: {destination}, {size}, for {bundle.machine}. Its version is {bundle.digest[:12]}."))
    folder = top_folder(bundle) if is_archive(destination) else destination.resolve().name
    unpacking = f"tar xf {shlex.quote(destination.name)} && " if is_archive(destination) else ""
    print(printable(f"Copy it there, and run: {unpacking}sudo {shlex.quote(f'./{folder}/install')}"))
    return 0
