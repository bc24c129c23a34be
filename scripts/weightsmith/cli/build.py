"""`weightsmith build`: the workflow with no config file."""

import re
from argparse import Namespace
from pathlib import PurePosixPath

from weightsmith.errors import UserError
from weightsmith.host.config.addresses import Address, HubAddress, Links, local_folder, parse_source, public
from weightsmith.host.config.checking import checked_config
from weightsmith.host.ownership import refuse_working_inside
from weightsmith.host.snakemake.invocation import run_workflow
from weightsmith.jsonfiles import Json
from weightsmith.sources.weight_sets import SHARD

LONGEST_NAME = 100


def run(arguments: Namespace) -> int:
    source = parse_source(arguments.source)
    # Here too, since Snakemake makes its own folder before it reads the workflow.
    refuse_working_inside(filter(None, [local_folder(source)]))
    name = arguments.name or default_name(source)
    targets = [target.strip() for target in arguments.to.split(",")]
    options: Json = {
        "normalize": {key: value for key in ("base", "text_only") if (value := getattr(arguments, key))},
        "eval": {"enabled": not arguments.no_eval},
    }
    if arguments.tasks is not None:
        if arguments.no_eval:
            raise UserError("--no-eval skips the gate, which is what answers --tasks. Leave out one of them.")
        options["eval"]["tasks"] = arguments.tasks
    if arguments.calibrate is not None:
        options["quantize"] = {"method": "gptq"} | (
            {} if arguments.calibrate is True else {"text": arguments.calibrate}
        )
    if arguments.fit is not None:
        options.setdefault("quantize", {})["fit"] = arguments.fit
    config = {"models": {name: {"source": arguments.source, "targets": targets, "options": options}}}
    # Other flags may bring the options that a target needs.
    if not arguments.passed_flags:
        checked_config(config)
    return run_workflow(config, arguments.profile, arguments.passed_flags)


def default_name(source: Address) -> str:
    if isinstance(source, HubAddress):
        name = PurePosixPath(source.repository).name
    elif isinstance(source, Links):
        file, link = next(iter(source.files.items()))
        name = _gguf_stem(file) if file.endswith(".gguf") else PurePosixPath(public(link.url)).parent.name
    elif source.is_dir():
        folder = source.resolve()
        in_hub_cache = folder.parent.name == "snapshots" and "--" in folder.parents[1].name
        name = folder.parents[1].name.split("--")[-1] if in_hub_cache else folder.name
    else:
        name = _gguf_stem(source.name) if source.suffix == ".gguf" else source.resolve().parent.name
    return re.sub(r"[^A-Za-z0-9._-]+", "-", name).strip("._-")[:LONGEST_NAME] or "model"


def _gguf_stem(name: str) -> str:
    return SHARD.sub(r"\1", name).removesuffix(".gguf")
