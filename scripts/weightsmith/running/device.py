"""Where a step runs PyTorch."""

import torch

from weightsmith.records.notes import StepNotes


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
