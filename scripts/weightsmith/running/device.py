"""Where a step runs PyTorch."""

import threading
from concurrent.futures import ThreadPoolExecutor

import torch

from weightsmith.records.notes import StepNotes

WARMING_SIDE = 768


def choose_device(work: str) -> tuple[str, StepNotes]:
    """Returns the GPU if this PyTorch can use one, or else the CPU, with what to tell the user about this `work`."""
    if torch.version.cuda is None:
        return "cpu", StepNotes()
    try:
        # A GPU that is too old for this build is listed as available, and fails at its first kernel.
        torch.ones(1, device="cuda").sum().item()
    except RuntimeError as error:
        return "cpu", StepNotes(warnings=[f"{work} ran on the CPU. PyTorch says: {str(error).splitlines()[0]}"])
    return "cuda", StepNotes(artifact=[f"{work} ran the model on an {torch.cuda.get_device_name()}."])


def workers(threads: int) -> ThreadPoolExecutor:
    """Returns a pool in which PyTorch has one thread a worker, as it has in the caller from then on.

    Work is shared among them in pieces of a fixed size, so that their number changes no sum, as BLAS's threads would.
    """
    torch.set_num_threads(1)
    pool = ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,))
    together = threading.Barrier(threads + 1)
    for _ in range(threads):
        pool.submit(_warm_blas, together)
    _warm_blas(together)
    return pool


def _warm_blas(together: threading.Barrier) -> None:
    """OpenBLAS multiplies small tiles at half its speed in a buffer that no larger product has been through.

    It has a buffer for each call that is under way, so all threads multiply at once.
    """
    square = torch.ones(WARMING_SIDE, WARMING_SIDE)
    together.wait()
    torch.mm(square, square)
