"""Holds a GGUF file of a foreign decoder against the same converter's float32."""

from weightsmith.evaluate.checks.tensors import check_tensors
from weightsmith.evaluate.formats.gguf.tensors import as_stored
from weightsmith.model.gguf.file import GgufFile
from weightsmith.model.tensors import array_tensor
from weightsmith.records.verdict import CheckFailed, Verdict


def check_against_exact(file: GgufFile, exact: GgufFile, verdict: Verdict) -> None:
    read = (f"{exact.metadata['general.architecture']}.", "tokenizer.", "general.sampling.", "general.name")
    keys = sorted(key for key in file.metadata.keys() | exact.metadata.keys() if key.startswith(read))
    for key in keys:
        if (found := file.metadata.get(key)) != (wanted := exact.metadata.get(key)):
            raise CheckFailed(
                "hyperparameters", f"{key} is {found!s:.200}, and the converter's float32 has {wanted!s:.200}."
            )
    verdict.passed("hyperparameters", f"{len(keys)} settings equal those of the converter's float32.")
    wide = {name: tensor.decoded() for name, tensor in exact.tensors.items()}
    stored = {name: as_stored(file, name) for name in file.tensors}
    for name in wide.keys() & stored.keys():
        # llama-quantize writes a matrix of one row, such as the gate of Qwen's shared expert, as a vector.
        if wide[name].shape == (1, *stored[name].tensor.shape):
            wide[name] = array_tensor(wide[name].whole()[0], name)
    check_tensors(wide, stored, verdict)
