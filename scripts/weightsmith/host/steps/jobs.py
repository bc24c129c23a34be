"""The program of the rules that build images, take in files and run steps: `python -m weightsmith.host.steps.jobs`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from weightsmith.base.errors import UserError
from weightsmith.evaluate.checks.budgets import BudgetMissed, check_budgets
from weightsmith.host.files import load_record, save_record
from weightsmith.host.gpu.machine import GPU_IMAGE, find_gpu
from weightsmith.host.images.images import ensure_image
from weightsmith.host.images.locks import lock_path
from weightsmith.host.images.tools import apptainer_program
from weightsmith.host.locations import over_budget
from weightsmith.host.plan import parquet
from weightsmith.host.snakemake import ledger
from weightsmith.host.snakemake.ledger import Status
from weightsmith.host.steps.execution import Task, ordered_task
from weightsmith.host.steps.inspection import inspect_source
from weightsmith.host.steps.reasons import note_causes, why_again
from weightsmith.host.steps.request import Jobs, Request, serve
from weightsmith.host.steps.roles import IMAGE, load_manifests
from weightsmith.host.steps.runner import StepResult, find_result, find_stored, run_step
from weightsmith.host.steps.size_search import SEARCH_ROLES, pick_size
from weightsmith.host.store import store
from weightsmith.host.store.answers import keep_answers
from weightsmith.host.store.digests import file_digest, hash_file, hash_in_background, remembered_digest
from weightsmith.host.store.manifest import Manifest, load_manifest
from weightsmith.model.gguf.drafting import DRAFT_FILE, DRAFT_ROLE
from weightsmith.model.gguf.names import MODEL_FILE
from weightsmith.records.images import ImageMarker
from weightsmith.records.notes import StepNotes
from weightsmith.records.orders import (
    DatasetsOrder,
    DraftOrder,
    EngineOrder,
    FetchOrder,
    HandedOrder,
    ImageOrder,
    LlamacppSourceOrder,
    LocalOrder,
    Order,
    RefusalOrder,
    SearchOrder,
    StepOrder,
)
from weightsmith.records.steps import Origin
from weightsmith.records.verdict import FAILED, VERDICT_FILE, CheckFailed, joint_failure


def build_image(order: ImageOrder, request: Request) -> Status:
    """Makes an image unless the cache has it, and writes its marker."""
    # Not every environment can be locked for every platform beforehand.
    if isinstance(order.image, str) and not lock_path(order.image).exists():
        # Imported here because it is slow, and rarely needed.
        from weightsmith.host.images.solver import renew_lock

        request.console.say(f"made {renew_lock(order.image)}, since there was none. Keep it to stay at its packages.")
    # Here, since a compute node may have no network to install it through.
    apptainer_program()
    image = ensure_image(order.image, request.console.threads, rebuild=ledger.is_forced(request.output))
    save_record(request.output, ImageMarker(order.image, image.sha256))
    return "done"


def take_local_files(order: LocalOrder, request: Request) -> Status:
    """Writes a manifest of files on disk. They are hashed, and stay where they are."""
    hashed = hash_in_background(map(Path, order.paths.values()), request.console.threads)
    if order.first_look and not all(remembered_digest(Path(path)) for path in order.paths.values()):
        inspect_source({"source": order}, ordered_task(order.first_look.step, order.first_look.image), request.console)
    digests = hashed()
    # For a file that was left out, this raises the reason.
    files = {name: digests.get(Path(path)) or file_digest(Path(path)) for name, path in order.paths.items()}
    role, paths = order.role, order.paths
    listed = {str(number): digest for number, digest in enumerate(files.values())} if order.hides_names else files
    if order.parquet_option:
        rows = request.output.with_suffix(".jsonl").absolute()
        parquet.write_as_json(Path(paths[parquet.PARQUET_FILE]), order.parquet_option, rows)
        files, paths = {parquet.JSON_FILE: hash_file(rows)}, {parquet.JSON_FILE: str(rows)}
    Manifest(files, outside=paths, sources={role: structs.replace(order.origin, files=listed)}).save(request.output)
    return "done"


def take_handed_part(order: HandedOrder, request: Request) -> Status:
    """Writes the manifest of a hand-off's part, once its files are found unchanged."""
    # Imported here because it brings the tables of formats and builders with it.
    from weightsmith.host.plan.handoff import checked_part

    checked_part(order).save(request.output)
    return "done"


def take_draft(order: DraftOrder, request: Request) -> Status:
    """Gives a draft model's file and source their own names. What its steps have noted is not true of its target."""
    built = load_manifest(request.inputs["artifact"])
    steps = [structs.replace(step, notes=StepNotes()) for step in built.steps]
    files, sources = {DRAFT_FILE: built.files[MODEL_FILE]}, {DRAFT_ROLE: built.sources["source"]}
    Manifest(files, sources=sources, steps=steps).save(request.output)
    return "done"


def take_llamacpp_source(order: LlamacppSourceOrder, request: Request) -> Status:
    """Puts llama.cpp's pinned source into the store, and writes its manifest."""
    # Imported here because few runs compile for an engine.
    from weightsmith.host.images.llamacpp.source import stored_source

    stored_source().save(request.output)
    return "done"


def fetch(order: FetchOrder, request: Request) -> Status:
    """Downloads a source's files into the store, unless they are there."""
    task = replace(_task(order, request.inputs), network=True, least_space=ledger.least_space(request.output))
    result = run_step(task, {}, request.console, force=ledger.is_forced(request.output), prepare=_with_known_files)
    origin = structs.replace(order.origin, files=result.manifest.files)
    manifest = structs.replace(result.manifest, sources={order.role: origin})
    manifest.save(request.output)
    return _tell(request, StepResult(manifest, result.ran))


def fetch_datasets(order: DatasetsOrder, request: Request) -> Status:
    """Pins and downloads each data set that the benchmarks read, and writes one manifest of them all."""
    # Imported here because the Hub's client takes time to load.
    from weightsmith.host.plan.datasets import pinned_datasets

    pinned, results = pinned_datasets(load_manifest(request.inputs["listing"])), {}
    for folder, (_, params) in pinned.items():
        task = replace(_task(structs.replace(order, params=params), request.inputs), network=True)
        force = ledger.is_forced(request.output)
        results[folder] = run_step(task, {}, request.console, force=force, prepare=_with_known_files)
    files = {f"{folder}/{n}": digest for folder, each in results.items() for n, digest in each.manifest.files.items()}
    sources = {order.role: Origin([], [address for address, _ in pinned.values()], files)} if files else {}
    manifest = Manifest(files, sources=sources, steps=[s for each in results.values() for s in each.manifest.steps])
    manifest.save(request.output)
    return _tell(request, StepResult(manifest, any(each.ran for each in results.values()))) if results else "done"


def _with_known_files(task: Task) -> Task:
    """Offers a download those of its files that are in the store or in the user's Hub cache."""
    # Imported here because the Hub's client takes time to load.
    from weightsmith.sources.remote import cached_copies

    copies = cached_copies(task.params)
    for name, expected in task.params["files"].items():
        if "sha256" in expected and store.has_blob(expected["sha256"]):
            copies[name] = store.blob_path(expected["sha256"])
    return replace(task, unkeyed_files={f"cached/{name}": path for name, path in copies.items()})


def run_ordered_step(order: StepOrder, request: Request) -> Status:
    """Takes a step from the store or runs it. Fails if its verdict has findings, or misses a budget."""
    task = replace(_task(order, request.inputs), least_space=ledger.least_space(request.output))
    if task.image == GPU_IMAGE or "gpu" in task.params:
        task = replace(task, gpu=find_gpu())
    result = run_step(task, load_manifests(request.inputs), request.console, force=ledger.is_forced(request.output))
    try:
        manifest = _with_budgets_met(order, result.manifest, request.output)
    except CheckFailed:
        # No result will be released, and the answers show why.
        keep_answers(request.output.parents[1].name, request.output.parent.name, result.manifest)
        raise
    manifest.save(request.output)
    return _tell(request, result)


def _with_budgets_met(order: StepOrder, manifest: Manifest, output: Path) -> Manifest:
    """Raises all of a verdict's failures at once. Otherwise returns the manifest with the checks of its budgets."""
    if VERDICT_FILE not in manifest.files:
        return manifest
    if (verdict := manifest.verdict()).failures:
        raise joint_failure(verdict.failures)
    manifest = structs.replace(manifest, budget_checks=check_budgets(order.budgets, verdict))
    if missed := [check for check in manifest.budget_checks if check.status == FAILED]:
        manifest.save(over_budget(output))
        raise BudgetMissed(missed)
    return manifest


def run_search_step(order: SearchOrder, request: Request) -> Status:
    """Picks the next size of `--fit smallest`, and runs the step that chooses its types."""
    inputs = load_manifests(request.inputs)
    size, sweep = pick_size(order, inputs)
    task = replace(_task(order, request.inputs), params=order.params | {"bytes": size})
    own_inputs = {role: manifest for role, manifest in inputs.items() if role not in SEARCH_ROLES}
    result = run_step(task, own_inputs, request.console, force=ledger.is_forced(request.output))
    structs.replace(result.manifest, sweep=sweep).save(request.output)
    return _tell(request, result)


def run_engine_step(order: EngineOrder, request: Request) -> Status:
    """Builds or runs an engine, on the GPU of the machine that has the job."""
    # Imported here because it brings the tables of formats and builders with it.
    from weightsmith.host.steps.engine_steps import EngineStep

    step = EngineStep(order, _task(order, request.inputs), load_manifests(request.inputs))
    result = step.run(request.console, force=ledger.is_forced(request.output))
    result.manifest.save(request.output)
    return _tell(request, result)


def refuse(order: RefusalOrder, request: Request) -> Status:
    """Fails with what planning found wrong."""
    raise UserError(order.message)


def needs_no_work(order: Order, inputs: Mapping[str, Path], output: Path) -> bool:
    """Tells whether a job will only read the store, or repeat why it failed."""
    from weightsmith.host.steps.engine_steps import EngineStep

    if ledger.lasting_fault(output):
        return True
    if ledger.is_forced(output) or not isinstance(order, StepOrder):
        return False
    task, manifests = _task(order, inputs), load_manifests(inputs)
    if isinstance(order, EngineOrder):
        return EngineStep(order, task, manifests).find_without_gpu(download=False) is not None
    return find_result(task, manifests, download=False) is not None


def is_stored(order: Order, inputs: Mapping[str, Path], output: Path) -> bool:
    """Tells whether a job will only read the store. An engine's key depends on the GPU that its job finds."""
    if type(order) is not StepOrder or ledger.is_forced(output):
        return False
    return find_stored(_task(order, inputs), load_manifests(inputs)) is not None


def _task(order: StepOrder, inputs: Mapping[str, Path]) -> Task:
    marker = load_record(inputs[IMAGE], ImageMarker)
    if marker is None:
        raise UserError(f"{inputs[IMAGE]}: missing or damaged. Run again, and it will be made anew.")
    return ordered_task(order, marker.image)


def _tell(request: Request, result: StepResult) -> Status:
    before, now = note_causes(request.output, result.manifest)
    if not result.ran:
        request.console.say("cached")
        return "cached"
    reason = "it was forced" if ledger.is_forced(request.output) else before and why_again(before, now)
    request.console.say(f"ran in {result.manifest.steps[-1].seconds:.1f} s" + (f", since {reason}" if reason else ""))
    return "ran"


JOBS: Jobs = {
    ImageOrder: build_image,
    LocalOrder: take_local_files,
    HandedOrder: take_handed_part,
    LlamacppSourceOrder: take_llamacpp_source,
    FetchOrder: fetch,
    DatasetsOrder: fetch_datasets,
    StepOrder: run_ordered_step,
    SearchOrder: run_search_step,
    EngineOrder: run_engine_step,
    DraftOrder: take_draft,
    RefusalOrder: refuse,
}


def main() -> None:
    """Does the job that the command line asks for, and exits."""
    serve(JOBS)


if __name__ == "__main__":
    main()
