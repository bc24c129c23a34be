"""The steps that build and run an engine. Their keys name the GPU, which only the machine that has it knows."""

import math
import shutil
from dataclasses import asdict, replace
from pathlib import Path
from typing import Literal

from msgspec import Struct

from weightsmith.base.devices import GIB, OPTION, Device
from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.engines.builders import BUILDERS
from weightsmith.engines.folder import TIMING_CACHE
from weightsmith.engines.footprints import GgufSizing, Room, Sizing, VllmSizing
from weightsmith.engines.sizing import nominal_room, refuse_too_large
from weightsmith.host.files import load_record, save_record, scratch_folder
from weightsmith.host.gpu import machine
from weightsmith.host.gpu.image_needs import refuse_unfit_machine
from weightsmith.host.gpu.memory import memory_remedy
from weightsmith.host.images.images import recipe_digest
from weightsmith.host.images.vendor import definitions_for
from weightsmith.host.locations import cache_folder
from weightsmith.host.steps.engine_sizing import size_by_files
from weightsmith.host.steps.execution import Console, Task
from weightsmith.host.steps.failures import OutOfMemory
from weightsmith.host.steps.runner import Inputs, StepResult, find_result, run_step
from weightsmith.host.store.digests import value_digest
from weightsmith.model.gguf.drafting import DRAFT_ROLE, MTP, NO_DRAFT
from weightsmith.records.codec import to_json
from weightsmith.records.orders import EngineOrder

MOST_VLLM_SHARE = 0.9
# Capturing CUDA graphs takes gigabytes.
MOST_GB_WITHOUT_GRAPHS = 16


class Sighting(Struct):
    """The GPU that a cluster's node last found for a wanted device."""

    format_version: Literal[1]
    device: Device


class EngineStep:
    def __init__(self, order: EngineOrder, task: Task, inputs: Inputs) -> None:
        self._order, self._task, self._all_inputs = order, task, inputs
        # The checkpoint only gives a build its sizes.
        built_from = {role: inputs[role] for role in ("artifact", "programs", DRAFT_ROLE) if role in inputs}
        self._inputs = built_from if order.builds else inputs

    def find_without_gpu(self, *, download: bool) -> StepResult | None:
        """Looks for the step in the store. A cluster's submitting host goes by the GPU that a node last found."""
        if not self._order.needs_gpu:
            return find_result(self._task_on(None), self._inputs, download=download)
        seen = load_record(self._sighting(), Sighting) if self._order.on_node else None
        return find_result(self._task_on(seen.device), self._inputs, download=download) if seen else None

    def run(self, console: Console, *, force: bool) -> StepResult:
        """Finds the GPU, and then takes the step from the store or runs it there."""
        if self._order.on_node and not force and (found := self.find_without_gpu(download=True)):
            return found
        gpu = self._claim_gpu() if self._order.needs_gpu else None
        task = replace(self._task_on(gpu.device if gpu else None), gpu=gpu)
        try:
            prepare = self._prepare_build if self._order.builds else None
            result = run_step(task, self._inputs, console, force=force, prepare=prepare)
        except OutOfMemory as error:
            raise OutOfMemory(
                f"{error} {memory_remedy(gpu.device if gpu else None, builds=self._order.builds)}"
            ) from None
        if result.ran and TIMING_CACHE in result.manifest.files:
            with scratch_folder(_timings(task).parent) as draft:
                shutil.copyfile(result.manifest.path(TIMING_CACHE), draft / TIMING_CACHE).replace(_timings(task))
        return result

    def _prepare_build(self, task: Task) -> Task:
        refuse_too_large(self._sizing(), self._room(), self._order.wanted)
        timings = _timings(task)
        return replace(task, unkeyed_files={f"kept/{TIMING_CACHE}": timings} if timings.exists() else {})

    def _sighting(self) -> Path:
        return cache_folder() / "devices" / f"{value_digest(to_json(self._order.wanted))[:16]}.json"

    def _claim_gpu(self) -> machine.Gpu:
        gpu, wanted = machine.find_gpu(), self._order.wanted
        if gpu is None or not (wanted and gpu.device.can_stand_for(wanted)):
            raise UserError(
                f"The engine is for {wanted}, and the machine that got the job has "
                f"{gpu.device if gpu else 'no NVIDIA GPU'}. Correct {OPTION}, or the job's partition or GPU model."
            )
        if not self._order.options.image:
            refuse_unfit_machine(definitions_for(gpu.device).get(self._order.builder, {}), gpu.device)
        if self._order.on_node:
            save_record(self._sighting(), Sighting(1, gpu.device))
        return gpu

    def _task_on(self, found: Device | None) -> Task:
        order, wanted = self._order, self._order.wanted
        params: Json = {"device": None}
        if found:
            params["device"] = asdict(found)
        elif wanted and wanted.jetpack:
            params["device"] = asdict(wanted)
        elif wanted:
            # Without a GPU, the compute capability is all that a builder is told.
            params["device"] = {"sm": wanted.sm}
        if order.builds:
            sizing, memory_gb = self._sizing(), wanted.memory_gb if wanted else 8
            limits = sizing.limits
            if isinstance(sizing, GgufSizing):
                params |= {"draft": sizing.shape.beside.draft, "kv_cache": sizing.kv_cache}
            if isinstance(sizing, VllmSizing):
                params |= {
                    "draft": MTP if sizing.drafts_itself else NO_DRAFT,
                    "vllm": _for_vllm(sizing, found or wanted),
                }
            share = memory_gb * GIB // (4 if found and found.jetpack else 2)
            params |= {"builder": order.builder, "precision": order.precision}
            params |= {"limits": asdict(limits), "cache_tokens": limits.batch * limits.context}
            # A power of two, as in the records of all releases.
            params["workspace_bytes"] = 1 << (share.bit_length() - 1)
        return replace(self._task, params=params)

    def _sizing(self) -> Sizing:
        order = self._order
        return size_by_files(self._all_inputs, BUILDERS[order.builder], order.precision, order.wanted, order.options)

    def _room(self) -> Room:
        wanted, options = self._order.wanted, self._order.options
        room = nominal_room(wanted, options)
        if not (wanted and wanted.jetpack and self._order.needs_gpu) or options.memory_gb:
            return room
        free = machine.available_memory()
        return Room(min(room.run, free), free + machine.free_disk_swap(), free < room.run, room.is_shared)


def _for_vllm(sizing: VllmSizing, device: Device | None) -> Json:
    """vLLM would take nine tenths of the memory, which a Jetson does not have free."""
    assert device is not None
    share = min(math.ceil(100 * sizing.run_bytes / (device.memory_gb * GIB)) / 100, MOST_VLLM_SHARE)
    is_eager = device.is_cpu or device.memory_gb <= MOST_GB_WITHOUT_GRAPHS
    return {"memory_share": share, "cache_bytes": sizing.cache_bytes, "is_eager": is_eager}


def _timings(task: Task) -> Path:
    return cache_folder() / "timings" / value_digest([task.params["device"], recipe_digest(task.image)])
