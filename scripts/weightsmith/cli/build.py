"""`weightsmith build`: the workflow with no config file."""

import os
import re
from argparse import Namespace
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.cli.json_file import with_json
from weightsmith.cli.options import flag_values, with_settings
from weightsmith.host.config.addresses import Address, HubAddress, Links, local_folder, parse_source
from weightsmith.host.config.checking import checked_config
from weightsmith.host.config.flags import COMMAND_LINE_VARIABLE, FLAGS
from weightsmith.host.ownership import refuse_working_inside
from weightsmith.host.snakemake.invocation import run_for_outcome
from weightsmith.host.store.access import share_with_group
from weightsmith.host.store.digests import WORTH_WAITING_BYTES, file_digest, is_settled
from weightsmith.host.terminal.progress import LISTING_VARIABLE
from weightsmith.model.notes import Notes
from weightsmith.records.outcomes import RunOutcome
from weightsmith.sources.folder import list_folder
from weightsmith.sources.layout import find_layout
from weightsmith.sources.weight_sets import SHARD

LONGEST_NAME = 100
DRY_RUN = ("--dry-run",)
VERBOSE = ("--printshellcmds",)


def run(arguments: Namespace) -> int:
    """Makes a config of one model from the flags, and runs the workflow on it."""
    targets = [target.strip() for target in arguments.to.split(",")]
    return with_json(arguments, targets, partial(_build, arguments, targets))


def _build(arguments: Namespace, targets: list[str]) -> tuple[int, RunOutcome]:
    source = parse_source(arguments.source)
    # Here too, since Snakemake makes its own folder before it reads the workflow.
    refuse_working_inside(filter(None, [local_folder(source)]))
    name = arguments.name or default_name(source)
    os.environ[COMMAND_LINE_VARIABLE] = "1"
    config = {"models": {name: {"source": arguments.source, "targets": targets, "options": _options(arguments)}}}
    # Snakemake's flags may bring the options that a target needs.
    if not arguments.passed_flags:
        checked_config(config)
    if arguments.dry_run and not arguments.verbose:
        os.environ[LISTING_VARIABLE] = "1"
    flags = [*(DRY_RUN if arguments.dry_run else ()), *(VERBOSE if arguments.verbose else ()), *arguments.passed_flags]
    hashing = partial(_hash, source) if isinstance(source, Path) and not arguments.dry_run else None
    return run_for_outcome(config, arguments.profile, flags, meanwhile=hashing)


def _hash(source: Path) -> None:
    """Hashes a local source's weights on a core that is idle while Snakemake starts. Its job then finds the digests."""
    # The run will tell of any fault. A RuntimeError means that it has ended.
    with suppress(UserError, OSError, RuntimeError):
        listing = list_folder(source)
        paths = [listing.paths[name] for name in find_layout(listing, Notes()).weights]
        if large := [path for path in paths if path.stat().st_size > WORTH_WAITING_BYTES and is_settled(path)]:
            share_with_group()
            # From the other end than the job, so that they share the files.
            for path in reversed(large):
                file_digest(path)


def _options(arguments: Namespace) -> Json:
    values = flag_values(arguments)
    if arguments.calibrate is not None:
        values["quantize.method"] = "gptq"
    if arguments.calibrate is True:
        del values["quantize.text"]
    if arguments.no_eval:
        if needs_gate := [FLAGS[key] for key in values if key.startswith("eval.")]:
            raise UserError(f"--no-eval skips the gate, which is needed for {needs_gate[0]}. Leave out one of them.")
        values["eval.enabled"] = False
    return with_settings(values, arguments.set)


def default_name(source: Address) -> str:
    """Names a model after its repository, folder or file."""
    if isinstance(source, HubAddress):
        name = PurePosixPath(source.repository).name
    elif isinstance(source, Links):
        file, link = next(iter(source.files.items()))
        # The name goes into the card, so it is taken only from what the record may hold.
        recorded = PurePosixPath(link.as_recorded(file).partition("#")[0])
        name = _gguf_stem(file) if file.endswith(".gguf") else recorded.parent.name
    elif source.is_dir():
        folder = source.resolve()
        in_hub_cache = folder.parent.name == "snapshots" and "--" in folder.parents[1].name
        name = folder.parents[1].name.split("--")[-1] if in_hub_cache else folder.name
    else:
        name = _gguf_stem(source.name) if source.suffix == ".gguf" else source.resolve().parent.name
    return re.sub(r"[^A-Za-z0-9._-]+", "-", name).strip("._-")[:LONGEST_NAME] or "model"


def _gguf_stem(name: str) -> str:
    return SHARD.sub(r"\1", name).removesuffix(".gguf")
