"""`weightsmith lock`: solves the environments anew."""

from argparse import Namespace

from weightsmith.errors import UserError, suggestion
from weightsmith.host.images.locks import PLATFORMS, lock_path, this_platform
from weightsmith.host.images.solver import environment_names, renew_lock


def run(arguments: Namespace) -> int:
    known = environment_names()
    for name in arguments.environments:
        if name not in known:
            raise UserError(f"There is no environment `{name}`. {suggestion(name, known)}")
    target = next((each for each in PLATFORMS.values() if each.conda == arguments.platform), this_platform())
    for name in arguments.environments or [name for name in known if lock_path(name, target).exists()]:
        print(f"wrote {renew_lock(name, target)}")
    return 0
