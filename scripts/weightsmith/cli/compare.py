"""`weightsmith compare`: any files side by side, against one source or on tasks alone."""

import os
import re
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path, PurePosixPath

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.cli.json_file import with_json
from weightsmith.cli.options import flag_values, with_settings
from weightsmith.evaluate.checks.budgets import LOGIT_BUDGETS, TASK_BUDGETS
from weightsmith.host.config.addresses import HubAddress, local_folder, parse_source, public
from weightsmith.host.config.checking import checked_config
from weightsmith.host.config.flags import COMMAND_LINE_VARIABLE, FLAGS
from weightsmith.host.files import scratch_folder
from weightsmith.host.locations import cache_folder
from weightsmith.host.ownership import refuse_working_inside
from weightsmith.host.plan.inputs import checked_tasks
from weightsmith.host.plan.listings import list_hub
from weightsmith.host.snakemake.invocation import run_for_outcome
from weightsmith.host.store.access import run_in_cache
from weightsmith.records.outcomes import RunOutcome
from weightsmith.records.provenance import PROVENANCE
from weightsmith.release.publish.destinations import OCI_SCHEME, destination
from weightsmith.release.publish.repository.layout import is_record, members_of, model_files_among

PREFIX = "compare"
LONGEST_LABEL = 60
NEED_A_SOURCE = (*LOGIT_BUDGETS, "text", "long_context")
NOT_FOR_COMPARING = ("enabled", "lm_eval", "lm_eval_limit")


def run(arguments: Namespace) -> int:
    """Measures each file, and prints them side by side."""
    os.environ[COMMAND_LINE_VARIABLE] = "1"
    return with_json(arguments, list(map(_label, arguments.files)), partial(_compare, arguments))


def _compare(arguments: Namespace) -> tuple[int, RunOutcome]:
    options, models = _options(arguments), {}
    compared: Json
    if arguments.source:
        refuse_working_inside(filter(None, [local_folder(parse_source(arguments.source))]))
        compared = {"label": _label(arguments.source), "is_source": True}
        models[f"{PREFIX}.source"] = _model(arguments.source, compared, options)
    # How to read the source says nothing of another file, but a base may be that of any adapter.
    base = {key: value for key, value in options.get("normalize", {}).items() if key == "base"}
    with ExitStack() as downloads:
        files = [each for text in arguments.files for each in _expanded(text, downloads)]
        for number, (compared, address) in enumerate(files, 1):
            stem = re.sub(r"[^A-Za-z0-9._-]+", "-", PurePosixPath(compared["label"]).name)[:LONGEST_LABEL]
            models[f"{PREFIX}.{number}.{stem}"] = _model(address, compared, options | {"normalize": base})
        checked_config(config := {"models": models})
        return run_for_outcome(config, arguments.profile, arguments.passed_flags)


def _model(address: str, compared: Json, options: Json) -> Json:
    # A model needs a target, and this one is never built.
    return {"source": address, "targets": ["hf"], "options": options, "compared": compared}


def _options(arguments: Namespace) -> Json:
    options = with_settings(flag_values(arguments), arguments.set)
    given = options.get("eval", {})
    unused = [f"{block}.{key}" for block, own in options.items() if block not in ("eval", "normalize") for key in own]
    if unused := unused + [f"eval.{key}" for key in NOT_FOR_COMPARING if key in given]:
        raise UserError(f"--set {unused[0]} is for `build`, and plays no part in a comparison. Leave it out.")
    if "tasks" in given:
        checked_tasks(given["tasks"])
    elif budgets := [key for key in TASK_BUDGETS if key in given]:
        raise UserError(f"{_flag(budgets[0])} needs tasks. Give them with --tasks.")
    elif not arguments.source:
        raise UserError("Give --source, the model that the files were made from, or --tasks to score them on, or both.")
    if not arguments.source and (needing := [key for key in NEED_A_SOURCE if key in given]):
        raise UserError(f"{_flag(needing[0])} needs a model to measure against. Name it with --source.")
    return options


def _flag(key: str) -> str:
    return FLAGS.get(f"eval.{key}", f"--set eval.{key}")


def _label(text: str) -> str:
    """Returns how a file is named in all output: as it was typed, but for a URL's secrets."""
    if not text.startswith(("http://", "https://")):
        return text.rstrip("/") or text
    with suppress(UserError):
        return str(parse_source(text))
    return public(text)


def _expanded(text: str, downloads: ExitStack) -> Iterator[tuple[Json, str]]:
    """Yields each model at an address. A folder of results and a repository that we have published have several."""
    label = _label(text)
    try:
        address = str(_downloaded(text, downloads)) if text.startswith(OCI_SCHEME) else text
        whole, members = _members(address)
    except (UserError, OSError) as error:
        yield {"label": label, "refusal": str(error)}, text or label or "."
        return
    yield from [({"label": f"{label}/{name}"}, f"{whole}/{name}") for name in members] or [({"label": label}, address)]


def _downloaded(address: str, downloads: ExitStack) -> Path:
    downloads.enter_context(run_in_cache())
    return destination(address).download(downloads.enter_context(scratch_folder(cache_folder() / "tmp")) / "pulled")


def _members(text: str) -> tuple[str, list[str]]:
    """Returns an address in full, and the names of the models below it if it is a collection of ours."""
    address = parse_source(text)
    if isinstance(address, HubAddress):
        listing = list_hub(address)
        is_ours = not listing.chosen and any(map(is_record, listing.nested))
        return str(address), model_files_among(listing.names) if is_ours else []
    if not (folder := local_folder(address)) or (folder / PROVENANCE).exists():
        return text, []
    if members_of(folder):
        return str(folder), model_files_among([path.name for path in folder.iterdir()])
    return str(folder), [path.parent.name for path in sorted(folder.glob(f"[!.]*/{PROVENANCE}"))]
