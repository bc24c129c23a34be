"""The step behind `weightsmith audit`: how somebody's GGUF file differs from the model that it claims to be."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import zip_longest
from pathlib import Path

from gguf import GGMLQuantizationType as TensorType

from weightsmith.base.errors import UserError, listing
from weightsmith.base.jsonfiles import write_json
from weightsmith.base.step import Job, Progress
from weightsmith.evaluate.checks.tensors import Stored, check_tensor
from weightsmith.evaluate.checks.token_ids import describe, differing
from weightsmith.evaluate.formats.gguf.keys import KeyAccount
from weightsmith.evaluate.formats.gguf.rounding import (
    ROW_ERRORS,
    is_coarse,
    is_weighted,
    rounding_for_audit,
    rounding_of,
)
from weightsmith.evaluate.formats.gguf.settings import check_file_settings
from weightsmith.evaluate.formats.gguf.tensors import stored_tensors
from weightsmith.evaluate.formats.gguf.tokenizer_limits import within_limits
from weightsmith.evaluate.metrics.layers import relative_error
from weightsmith.evaluate.reference.probes import probe_strings
from weightsmith.evaluate.reference.streamed import load_checkpoint
from weightsmith.model.gguf.file import GgufFile
from weightsmith.model.gguf.names import gguf_name
from weightsmith.model.gguf.pre_tokenizers import PRE_TOKENIZERS
from weightsmith.model.gguf.splitting import matching_splitting
from weightsmith.model.gguf.vocabulary import STOP_KEYS
from weightsmith.model.names import EMBEDDING, HEAD
from weightsmith.model.native import Model, read_checkpoint
from weightsmith.model.notes import Notes
from weightsmith.model.tensors import Tensor
from weightsmith.model.tokenizer import SPACE_MARK, Tokenizer
from weightsmith.records.inspection import AUDIT_FILE, Audit
from weightsmith.records.verdict import CheckFailed, Verdict
from weightsmith.sources.gguf.parts import read_parts
from weightsmith.sources.gguf.tokenizer import is_underdescribed, read_gguf_tokenizer
from weightsmith.sources.options import NormalizeOptions
from weightsmith.sources.source import Source, open_source

SETTINGS = "settings and rope"


def run(job: Job) -> None:
    source = open_source(job.inputs / "file", NormalizeOptions(), Notes())
    file, model = read_parts(source.weight_files), read_checkpoint(job.inputs / "checkpoint")
    remarks: list[str] = []
    doubts: list[str] = []
    findings = {
        SETTINGS: _settings(file, model, job.inputs / "checkpoint"),
        "tensors": _tensors(file, model, remarks, doubts),
        **_tokenizer(file, model, source),
    }
    differences = {subject: list(found) for subject, found in findings.items()}
    try:
        keys = KeyAccount(file.metadata, model)
    except (TypeError, KeyError):
        differences["tokenizer"].append("A key is missing, or its value is of the wrong kind.")
    else:
        differences[SETTINGS] += keys.settings
        differences["tokenizer"] += keys.tokenizer
        if keys.unknown:
            remarks.append(
                f"llama.cpp does not read these keys, and they were not compared: {listing(keys.unknown, 40)}."
            )
    write_json(job.output / AUDIT_FILE, asdict(Audit(differences, remarks, {"tensors": doubts})))


def _settings(file: GgufFile, model: Model, checkpoint: Path) -> Iterator[str]:
    architecture, wanted = file.metadata.get("general.architecture"), model.spec.family.gguf_architecture
    if architecture != wanted:
        yield f"The architecture is {architecture}, and the source's is {wanted}."
        return
    try:
        check_file_settings(file, load_checkpoint(checkpoint).settings(), Verdict("decoded"))
    except CheckFailed as failure:
        yield failure.detail
    except (TypeError, KeyError, ValueError, ArithmeticError):
        yield "A size or a rope setting is missing from the file, or is no number."


def _tensors(file: GgufFile, model: Model, remarks: list[str], doubts: list[str]) -> Iterator[str]:
    canonical, stored = dict(model.tensors), stored_tensors(file, model.spec)
    # Some converters write a tied head out.
    if model.spec.tied and (head := stored.pop(gguf_name(HEAD), None)):
        canonical[HEAD], stored[HEAD] = canonical[EMBEDDING], head
    yield from (
        f"{entry.label} is in the file, and not in the source." for n, entry in stored.items() if n not in canonical
    )
    excused, coarse = [], set()
    exact, progress = 0, Progress("comparing the tensors", len(canonical))
    for name, tensor in canonical.items():
        if name not in stored:
            yield f"{gguf_name(name)} is missing."
            continue
        kind = file.tensors[stored[name].label].type
        try:
            exact += check_tensor(name, tensor, replace(stored[name], rounding=rounding_for_audit(kind)))
        except CheckFailed as failure:
            if is_weighted(file) and _importance_may_explain(name, tensor, stored[name], kind):
                excused.append(stored[name].label)
            else:
                yield failure.detail
        if is_coarse(kind):
            coarse.add(kind.name)
        progress.advance()
    remarks.append(f"{exact} of {len(canonical)} tensors are exact. A change within a type's rounding can't be seen.")
    if excused:
        doubts.append(
            f"Some weights of {listing(excused, 3)} are further from the source than plain rounding puts them. The "
            "importance matrix or calibration that the file claims could explain that, and so could an edit."
        )
    if coarse:
        doubts.append(f"{listing(sorted(coarse))} round so coarsely that a changed model would look the same.")


def _importance_may_explain(name: str, tensor: Tensor, stored: Stored, kind: TensorType) -> bool:
    """It moves error to the weights that matter little, which shows in single rows and not in a whole matrix."""
    try:
        check_tensor(name, tensor, replace(stored, rounding=rounding_of(kind, weighted=True)))
    except CheckFailed:
        return False
    return relative_error(tensor, stored.tensor) <= ROW_ERRORS.get(kind.name, 0)


def _tokenizer(file: GgufFile, model: Model, source: Source) -> dict[str, Iterator[str]]:
    try:
        theirs, stop_ids = read_gguf_tokenizer(file.metadata, source)
    except UserError as error:
        return {"tokenizer": iter([str(error)])}
    return {
        "tokenizer": _vocabulary(file, model, theirs, stop_ids),
        "chat template": _templates(model.tokenizer, theirs),
    }


def _vocabulary(file: GgufFile, model: Model, theirs: Tokenizer, stop_ids: tuple[int, ...]) -> Iterator[str]:
    ours, stored = model.tokenizer, file.metadata["tokenizer.ggml.tokens"]
    tokens = ours.tokens()
    wrong = [
        i for i, t in sorted(tokens.items()) if i >= len(stored) or stored[i] not in (t, t.replace(SPACE_MARK, " "))
    ]
    if wrong:
        yield f"The tokens {listing(f'{id_} ({tokens[id_]!r})' for id_ in wrong)} are missing or spelled otherwise."
        return
    if is_underdescribed(file.metadata):
        yield "The file lacks its pre-tokenizer or its scores, so llama.cpp splits texts otherwise."
    if file.metadata["tokenizer.ggml.model"] == "gpt2":
        pairs = zip_longest(*(each.definition["model"]["merges"] for each in (ours, theirs)))
        if found := next(((n, *pair) for n, pair in enumerate(pairs) if pair[0] != pair[1]), None):
            yield "Merge {0} is {2}, and the source's is {1}.".format(*found)
        if not _splits_alike(ours, theirs):
            yield f"Its pre-tokenizer, {file.metadata.get('tokenizer.ggml.pre')}, splits texts otherwise."
    if ours.frame() != theirs.frame():
        yield f"The ids before and after a text are {theirs.frame()}, and the source's are {ours.frame()}."
    else:
        yield from _token_ids(ours, theirs, file.metadata.get("general.name", ""))
    if theirs.role_id("eos") not in model.stop_ids and STOP_KEYS[0] not in file.metadata:
        yield f"The file names no end of a text, and the source stops at {list(model.stop_ids)}."
    if lost := [id_ for id_ in model.stop_ids[: len(STOP_KEYS)] if id_ not in stop_ids]:
        yield f"llama.cpp will not stop at the source's stop ids {lost}."


def _splits_alike(ours: Tokenizer, theirs: Tokenizer) -> bool:
    wanted, found = map(matching_splitting, (ours, theirs))
    return bool(wanted and found and PRE_TOKENIZERS[wanted.name].parts == PRE_TOKENIZERS[found.name].parts)


def _token_ids(ours: Tokenizer, theirs: Tokenizer, name: str) -> Iterator[str]:
    """Both as llama.cpp would run them, since GGUF can't say all that a tokenizer.json does."""
    encoders = [within_limits(tokenizer, name)[0] for tokenizer in (ours, theirs)]
    texts = probe_strings(encoders[0])
    wanted, found = ({text: encoder.encode(text).ids for text in texts} for encoder in encoders)
    if texts := differing(wanted, found):
        yield describe(texts[0], wanted, found, "the file")


def _templates(ours: Tokenizer, theirs: Tokenizer) -> Iterator[str]:
    """By their text: a template can act as the source's on every chat but one."""
    for name in sorted(ours.chat_templates.keys() | theirs.chat_templates.keys()):
        wanted, found = (each.chat_templates.get(name, "").strip() for each in (ours, theirs))
        if wanted != found:
            start = next(index for index, (first, second) in enumerate(zip_longest(wanted, found)) if first != second)
            found, wanted = found[start:][:80], wanted[start:][:80]
            yield f"From character {start} on, the {name} one has {found!r}, and the source's {wanted!r}."
