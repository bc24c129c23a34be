"""An order is the file that tells a job what to do. It is private to one installation.

Snakemake reruns a job when its order changes, so some fields are there only to change with what the job depends on.
"""

from msgspec import Struct

from weightsmith.base.devices import Device
from weightsmith.base.jsonfiles import Json
from weightsmith.records.engine_options import EngineOptions
from weightsmith.records.handoff import Part
from weightsmith.records.images import ImageName
from weightsmith.records.pins import Licence
from weightsmith.records.steps import Origin


class Program(Struct, frozen=True):
    """The code that a step runs."""

    step: str
    module: str
    uses_launcher: bool
    digest: str
    model_names: list[str] | None = None
    """The model types and classes whose families and lines of tables it has. None for all, as it is planned."""
    resumes: bool = False


class Order(Struct, frozen=True, kw_only=True, tag=True, tag_field="job"):
    pass


class ImageOrder(Order, frozen=True):
    image: ImageName
    recipe: str | None
    """None while the image has no lock."""


class StepOrder(Order, frozen=True, kw_only=True):
    program: Program
    params: Json = {}
    isolation_required: bool = False
    budgets: dict[str, float] = {}
    """For a judge. They are compared with its verdict afterwards, and so are no part of its key."""


class FetchOrder(StepOrder, frozen=True, kw_only=True):
    origin: Origin
    role: str = "source"
    """What the files are to the model, and so their name in its provenance."""


class DatasetsOrder(StepOrder, frozen=True, kw_only=True):
    """To pin and fetch the data sets that an earlier step has listed."""

    role: str


class SearchOrder(StepOrder, frozen=True, kw_only=True):
    """To pick a size from the trials so far and the budgets, and choose its mix of types."""

    trials_left: int


class EngineOrder(StepOrder, frozen=True, kw_only=True):
    builder: str
    precision: str
    builds: bool
    """Otherwise it runs the engine."""
    needs_gpu: bool
    on_node: bool
    wanted: Device | None
    found: Device | None
    """The GPU that planning saw, so that a new driver reruns the job."""
    options: EngineOptions
    """Its `draft` is the planned kind, and never an address."""


class DraftOrder(Order, frozen=True):
    pass


class FirstLook(Struct, frozen=True):
    """Reads a large source's headers while it is hashed, so that a fault in them shows within seconds."""

    step: StepOrder
    image: str


class LocalOrder(Order, frozen=True):
    paths: dict[str, str]
    fingerprints: list[list[int]]
    origin: Origin
    role: str = "source"
    first_look: FirstLook | None = None
    hides_names: bool = False
    """The steps need the files' own names, but a record gets only their numbers."""
    parquet_option: str | None = None
    """The option that named the file, where that is a Parquet file, which the steps get as JSON."""


class HandedOrder(Order, frozen=True):
    part: Part
    paths: dict[str, str]
    fingerprints: list[list[int]]


class LlamacppSourceOrder(Order, frozen=True):
    digests: list[str]


class RefusalOrder(Order, frozen=True):
    message: str


class ReleaseOrder(Order, frozen=True):
    name: str
    target: str
    builder: str | None
    engine_notes: list[str]
    options: dict[str, Json]
    licences: dict[str, Licence]
    handed_images: dict[str, Json]
    plan_digest: str


class AssessOrder(Order, frozen=True):
    target: str
    portable: str
    """The target itself, or what an engine is built from."""


class DeferredEngine(Struct, frozen=True):
    builder: str
    precision: str
    device: Device


class HandoffOrder(Order, frozen=True):
    name: str
    parts: list[str]
    engines: dict[str, DeferredEngine]
    engine_options: EngineOptions
    options: dict[str, Json]
    licences: dict[str, Licence]
    plan_digest: str


class FindOrder(Order, frozen=True):
    path: str
    folder: str
    refusal: str
    """Empty, unless the config makes no such folder."""


class ReportOrder(Order, frozen=True):
    code: str


AnyOrder = (
    ImageOrder
    | StepOrder
    | FetchOrder
    | DatasetsOrder
    | SearchOrder
    | EngineOrder
    | DraftOrder
    | LocalOrder
    | HandedOrder
    | LlamacppSourceOrder
    | RefusalOrder
    | ReleaseOrder
    | AssessOrder
    | HandoffOrder
    | FindOrder
    | ReportOrder
)
