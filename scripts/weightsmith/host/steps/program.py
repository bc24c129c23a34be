"""What a step finds when it starts: its code and its environment variables. Both are part of its key."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import read_json
from weightsmith.host.store.code import Code, gather_code
from weightsmith.host.store.digests import value_digest
from weightsmith.host.store.manifest import Manifest
from weightsmith.model.names import CONFIG
from weightsmith.model.tables import names_in
from weightsmith.records.orders import Program
from weightsmith.sources.architecture import names_of_source

ENTRY_MODULE = "weightsmith.base.step"
LAUNCHER_MODULE = "weightsmith.base.launch"
CODE_FOLDER = "code"
# The inputs that say which model a step works on. An adapter has no config, and so its base's architecture.
NAMES_BY_ROLE = {"checkpoint": names_in, "base": names_of_source, "source": names_of_source}
VARIABLES = {
    "LANG": "C.UTF-8",
    "TZ": "UTC",
    "USER": "weightsmith",
    "PYTHONPATH": CODE_FOLDER,
    "PYTHONHASHSEED": "0",
    "PYTHONUNBUFFERED": "1",
    "PYTHONDONTWRITEBYTECODE": "1",
    "HF_HOME": "tmp/huggingface",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    # Idle threads would spin for 100 to 200 ms, at the cost of every other job. OpenBLAS counts 2^n cycles.
    "KMP_BLOCKTIME": "200us",
    "OPENBLAS_THREAD_TIMEOUT": "20",
    # Otherwise each block's buffers go back to the kernel, and come again as fresh pages.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
    # So that the threads' blocks fit into what reading the tokenizer has freed.
    "MALLOC_ARENA_MAX": "1",
    # PyTorch's large tensors in huge pages, which halves the time of streaming a model through it.
    "THP_MEM_ALLOC_ENABLE": "1",
}
FOR_CALIBRATION = {
    # glibc's lists of small free blocks keep the gaps between PyTorch's tensors from being joined and used again.
    "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0",
    # Each layer frees as much as the next one takes.
    "MALLOC_TRIM_THRESHOLD_": str(512 << 20),
}
OWN_VARIABLES = dict.fromkeys(("weightsmith.quantize.round", "weightsmith.quantize.sensitivity"), FOR_CALIBRATION)
# No key has the number of threads, since no step's bytes may depend on it.
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS")


def step_variables(threads: int, module: str = "") -> dict[str, str]:
    """Returns the environment of the step in a module, in which every library is held to its threads."""
    return VARIABLES | OWN_VARIABLES.get(module, {}) | dict.fromkeys(THREAD_VARIABLES, str(threads))


def program_code(module: str, uses_launcher: bool, model_names: Collection[str] | None = None) -> Code:
    """Returns a step's code, with a digest that covers its environment variables too."""
    roots = [ENTRY_MODULE, module, LAUNCHER_MODULE] if uses_launcher else [ENTRY_MODULE, module]
    code = gather_code(roots, model_names)
    variables = VARIABLES | OWN_VARIABLES.get(module, {})
    return replace(code, digest=value_digest([code.digest, variables, THREAD_VARIABLES]))


def for_own_model(program: Program, inputs: Mapping[str, Manifest]) -> Program:
    """Returns a planned program less the families, and the lines of tables, that are about other models.

    This is done by the job and not by the plan, which knows no config behind a URL or in a GGUF.
    """
    if (names := _model_names(inputs)) is None:
        return program
    digest = program_code(program.module, program.uses_launcher, names).digest
    if digest == program.digest:
        return program
    _planned_code(program)
    return structs.replace(program, digest=digest, model_names=names)


def _model_names(inputs: Mapping[str, Manifest]) -> list[str] | None:
    """None where no config tells: for a source in another format, or one that the step is about to refuse."""
    roles = [role for role in NAMES_BY_ROLE if role in inputs and CONFIG in inputs[role].files]
    try:
        names = [NAMES_BY_ROLE[role](read_json(inputs[role].path(CONFIG))) for role in roles]
    except (UserError, OSError):
        return None
    return sorted(set().union(*names)) or None


def _planned_code(program: Program) -> Code:
    code = program_code(program.module, program.uses_launcher, program.model_names)
    if code.digest != program.digest:
        raise UserError("Weightsmith's own code has changed since this run began, so nothing was kept. Run again.")
    return code


def stage_program(program: Program, job_folder: Path) -> None:
    """Writes the bytes whose digest it has just checked, so that a key never names other code than has run."""
    for name, content in _planned_code(program).files.items():
        path = job_folder / CODE_FOLDER / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
