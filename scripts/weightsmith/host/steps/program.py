"""What a step finds when it starts: its code and its environment variables. Both are part of its key."""

from dataclasses import replace
from pathlib import Path

from weightsmith.base.errors import UserError
from weightsmith.host.store.code import Code, gather_code
from weightsmith.host.store.digests import value_digest
from weightsmith.records.orders import Program

ENTRY_MODULE = "weightsmith.base.step"
LAUNCHER_MODULE = "weightsmith.base.launch"
CODE_FOLDER = "code"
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
    # OpenMP's idle threads would spin for 200 ms, at the cost of every other job on the machine.
    "KMP_BLOCKTIME": "200us",
    # Otherwise each block's buffers go back to the kernel, and come again as fresh pages.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
    # So that the threads' blocks fit into what reading the tokenizer has freed.
    "MALLOC_ARENA_MAX": "1",
    # PyTorch's large tensors in huge pages, which halves the time of streaming a model through it.
    "THP_MEM_ALLOC_ENABLE": "1",
}
# No key has the number of threads, since no step's bytes may depend on it.
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS")


def step_variables(threads: int) -> dict[str, str]:
    return VARIABLES | dict.fromkeys(THREAD_VARIABLES, str(threads))


def program_code(module: str, uses_launcher: bool) -> Code:
    code = gather_code([ENTRY_MODULE, module, LAUNCHER_MODULE] if uses_launcher else [ENTRY_MODULE, module])
    return replace(code, digest=value_digest([code.digest, VARIABLES, THREAD_VARIABLES]))


def stage_program(program: Program, job_folder: Path) -> None:
    """Writes the bytes whose digest it has just checked, so that a key never names other code than has run."""
    code = program_code(program.module, program.uses_launcher)
    if code.digest != program.digest:
        raise UserError("Weightsmith's own code has changed since this run began, so nothing was kept. Run again.")
    for name, content in code.files.items():
        path = job_folder / CODE_FOLDER / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
