"""Writes down what an artifact was made from, and by which steps."""

from collections.abc import Iterable, Mapping, Sequence

from weightsmith.base.jsonfiles import Json
from weightsmith.host.images.locks import this_platform
from weightsmith.host.images.recipes import locked_images, recipe
from weightsmith.records import provenance as shapes
from weightsmith.records.evaluation import EVALUATION, Evaluation
from weightsmith.records.orders import ReleaseOrder
from weightsmith.records.provenance import DigestSet, GateClaim, Resource, ResultFile, Statement
from weightsmith.records.steps import NO_ISOLATION, Origin, Step, StoredStep
from weightsmith.records.version import VERSION, commit

PACKAGE_FIELDS = ("name", "version", "build", "sha256")


def image_contents(steps: Iterable[Step]) -> dict[str, Json]:
    """Returns the packages of these steps' images by recipe, for those that are still defined so here."""
    used = {step.recipe for step in steps}
    return {
        each.digest: {
            "platform": this_platform().conda,
            "conda": _packages(each.lock["conda"]),
            "wheels": _packages(each.lock["wheels"] + each.lock.get("board_wheels", [])),
            **({"sources": _packages([each.llamacpp])} if each.llamacpp else {}),
        }
        for each in map(recipe, locked_images())
        if each.digest in used
    }


def _packages(locked: list[Json]) -> list[Json]:
    return [{key: package[key] for key in PACKAGE_FIELDS if key in package} for package in locked]


def provenance(
    order: ReleaseOrder,
    files: Mapping[str, str],
    beside: Mapping[str, str],
    sources: Mapping[str, Origin],
    steps: Sequence[StoredStep],
    gate: Evaluation,
) -> Statement:
    """Returns a result's in-toto statement.

    `files` are the artifact's digests, and `beside` those of the other files in its folder.
    """
    claim = GateClaim(gate.passed, gate.level, gate.quality, gate.source.lossy)
    byproducts = [
        ResultFile(name, DigestSet(digest), claim if name == EVALUATION else None) for name, digest in beside.items()
    ]
    return Statement(
        subject=[ResultFile(name, DigestSet(digest)) for name, digest in files.items()],
        predicate=shapes.Predicate(
            _definition(order, sources, steps), shapes.RunDetails(_builder(order, steps), byproducts)
        ),
    )


def _definition(
    order: ReleaseOrder, sources: Mapping[str, Origin], steps: Sequence[StoredStep]
) -> shapes.BuildDefinition:
    uris = {role: origin.uri for role, origin in sources.items()}
    return shapes.BuildDefinition(
        build_type=shapes.BUILD_TYPE,
        external_parameters=shapes.ExternalParameters(order.name, order.target, order.options, uris),
        internal_parameters=shapes.InternalParameters(
            platform=this_platform().conda,
            isolated=all(step.isolation != NO_ISOLATION for step in steps),
            steps=[Step(**{field: getattr(step, field) for field in Step.__struct_fields__}) for step in steps],
        ),
        resolved_dependencies=[
            Resource(f"{role}/{name}", DigestSet(digest))
            for role, origin in sources.items()
            for name, digest in origin.files.items()
        ],
    )


def _builder(order: ReleaseOrder, steps: Sequence[Step]) -> shapes.BuilderDetails:
    contents = order.handed_images | image_contents(steps)
    used = dict.fromkeys((step.recipe, step.image) for step in steps)
    images = [
        Resource(image.name, DigestSet(image.sha256), {"recipe": digest, **contents.get(digest, {})})
        for digest, image in used
    ]
    return shapes.BuilderDetails("urn:weightsmith", shapes.Version(VERSION, commit()), images)
