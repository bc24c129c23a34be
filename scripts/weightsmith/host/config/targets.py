"""The targets that a config can name. A target's name is looked up here, and never taken apart."""

from weightsmith.engines.builders import ENGINE_TARGETS, EngineTarget
from weightsmith.targets.format import Target
from weightsmith.targets.formats import ARTIFACTS

AnyTarget = Target | EngineTarget

TARGETS: dict[str, AnyTarget] = {
    **{name: target for name, target in ARTIFACTS.items() if target.traits.offered},
    **ENGINE_TARGETS,
}
