"""options.gguf. Runs on the host too."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from weightsmith.base.jsonfiles import Json
from weightsmith.records.options import Route, option, stated

DESCRIBING = ("name", "license", "base_model")


@dataclass(frozen=True)
class GgufOptions:
    converter: Route | None = option("Whose converter writes this format.")
    imatrix: str | None = option(
        "The path of a text, or of JSON rows, to measure an importance matrix on.", role="calibration"
    )
    mtp: bool | None = option(
        "Keep the layers for multi-token prediction. Older llama.cpp can't load a Qwen3.5 file that has them."
    )
    name: str | None = option("The name inside the file. Write '' for one that follows from its size.", maxLength=200)
    license: str | None = option("The licence inside the file, such as apache-2.0. Write '' for none.", maxLength=200)
    base_model: str | None = option(
        "The Hub repository that the file names as its origin, as org/name. Write '' for none.",
        pattern=r"^([\w.-]{1,96}/[\w.-]{1,96})?$",
    )


def described(options: GgufOptions, repositories: Sequence[str], licence: str | None) -> GgufOptions:
    """Fills in what the source says of itself, where the user says nothing. A folder's name plays no part."""
    repository = next(iter(repositories), "")
    found: Json = {"name": repository.partition("/")[2], "license": licence or "", "base_model": repository}
    return replace(options, **(found | stated(options, *DESCRIBING)))


def step_params(kind: str, options: GgufOptions) -> Json:
    """Returns the options that change what a converter writes."""
    return {key: value for key, value in stated(options, *DESCRIBING, "mtp").items() if value}
