"""GGUF's line in the table of formats."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from weightsmith.base.devices import SMALLEST_COMMON_JETSON
from weightsmith.base.errors import UserError
from weightsmith.model.families import BY_MODEL_TYPE
from weightsmith.model.gguf.grids import GRIDS
from weightsmith.model.gguf.names import MODEL_FILE
from weightsmith.model.gguf.projector import PROJECTOR_PREFIX
from weightsmith.quantize.options import FIT_OPTION, QuantizeOptions
from weightsmith.records.notes import StepNotes
from weightsmith.targets.format import Format, Kind, StepCode, Upstream, Usage
from weightsmith.targets.gguf.contents import contents
from weightsmith.targets.gguf.kinds import (
    AUTO,
    BITS,
    IGNORE_IMATRIX,
    LOSSLESS,
    NEED_IMATRIX,
    QUANTIZED,
    WITHOUT_GRID,
    main_type,
)
from weightsmith.targets.gguf.options import GgufOptions, step_params
from weightsmith.targets.gguf.sizes import predicted_bytes
from weightsmith.targets.gguf.support import UPSTREAM_CONVERTER, longest_context, refuse_inexpressible

if TYPE_CHECKING:
    from weightsmith.model.checkpoint import AnyModel
    from weightsmith.model.native import Model


def _option_fault(kind: str, options: GgufOptions, quantize: QuantizeOptions) -> str | None:
    if kind == AUTO and quantize.fit is None:
        return f"`gguf-auto` needs a size. Give --fit or {FIT_OPTION} one, like 90MB or {SMALLEST_COMMON_JETSON}."
    if kind in NEED_IMATRIX and options.imatrix is None and not quantize.calibrates:
        return (
            f"`gguf-{kind}` needs an importance matrix. Pass --calibrate, set `options.quantize.method: gptq`, or "
            "name a text in options.gguf.imatrix."
        )
    return None


def _has_plan(kind: str, options: GgufOptions) -> bool:
    """A text for an importance matrix leaves the k-quants and the IQ types with blocks of 256 to llama-quantize."""
    if kind in WITHOUT_GRID:
        return False
    return kind == AUTO or options.imatrix is None or not GRIDS[main_type(kind)].block


def _usage(kind: str, files: Sequence[str]) -> Usage:
    model, *projector = files
    if not projector:
        return Usage("sh", f"llama-cli --model {model}")
    command = f'llama-mtmd-cli --model {model} --mmproj {projector[0]} --image photo.jpg --prompt "What is this?"'
    return Usage("sh", command, "image-text-to-text")


def _embedder_usage(files: Sequence[str]) -> Usage:
    return Usage("sh", f"llama-server --model {files[0]} --embeddings", "feature-extraction")


def _reranker_usage(files: Sequence[str]) -> Usage:
    return Usage("sh", f"llama-server --model {files[0]} --rerank", "text-ranking")


def _modelfile(files: Sequence[str], notes: Sequence[StepNotes]) -> dict[str, str]:
    rest = next((each.modelfile for each in notes if each.modelfile), "")
    return {"Modelfile": "".join(f"FROM ./{name}\n" for name in files) + rest}


def _name_files(files: Mapping[str, str], model_name: str, kind: str) -> dict[str, str]:
    """A GGUF file travels alone, so its name says what it is. The model comes before its projector."""
    projectors = {
        f"{PROJECTOR_PREFIX}{model_name}-{name.removeprefix(PROJECTOR_PREFIX)}": digest
        for name, digest in files.items()
        if name != MODEL_FILE
    }
    return {f"{model_name}-{kind}.gguf": files[MODEL_FILE], **projectors}


def _rehearse(model: "Model") -> None:
    # Imported here because the host has no gguf package.
    import gguf

    from weightsmith.targets.gguf.projector import add_projector_settings
    from weightsmith.targets.gguf.vocabulary import add_vocabulary

    add_vocabulary(gguf.GGUFWriter(None, model.spec.family.gguf_architecture), model, model.spec.vocab_size)
    if model.vision:
        add_projector_settings(gguf.GGUFWriter(None, "clip"), model.vision.spec)


def _rehearse_upstream(model: "AnyModel") -> str:
    import gguf

    from weightsmith.targets.gguf.encoder_vocabulary import add_encoder_vocabulary
    from weightsmith.targets.gguf.pipeline import recognise
    from weightsmith.targets.gguf.vocabulary import add_vocabulary

    writer = gguf.GGUFWriter(None, "llama")
    if model.tokenizer.kind != "BPE":
        add_encoder_vocabulary(writer, model.tokenizer, model.spec.vocab_size)
        return ""
    try:
        recognise(model.tokenizer)
    except UserError:
        return " Its tokenizer is none that Weightsmith knows, so the build fails unless that converter knows it."
    add_vocabulary(writer, model, model.spec.vocab_size)
    return ""


GGUF = Format(
    name="gguf",
    runtime="llamacpp",
    kinds={kind: Kind(bits, calibrated=kind in QUANTIZED and kind not in IGNORE_IMATRIX) for kind, bits in BITS.items()}
    | {AUTO: Kind(2, calibrated=True), LOSSLESS: Kind(16, offered=False)},
    # Each family states its own GGUF architecture.
    families=tuple(BY_MODEL_TYPE),
    steps={
        "targets.gguf.convert": StepCode("targets.gguf.convert"),
        "targets.gguf.upstream": StepCode("targets.gguf.upstream", bit_stable=False),
        "targets.gguf.map_native": StepCode("targets.gguf.map_native"),
        "targets.gguf.map_upstream": StepCode("targets.gguf.map_upstream", bit_stable=False),
        "targets.gguf.calibration": StepCode("targets.gguf.calibration"),
        "targets.gguf.imatrix": StepCode("targets.gguf.imatrix", bit_stable=False),
        "targets.gguf.quantize": StepCode("targets.gguf.quantize"),
        "targets.gguf.head_noise": StepCode("targets.gguf.head_noise", bit_stable=False),
        "targets.gguf.auto.room": StepCode("targets.gguf.auto.room"),
        "targets.gguf.auto.measure": StepCode("targets.gguf.auto.measure", bit_stable=False, uses_launcher=True),
        "targets.gguf.auto.choose": StepCode("targets.gguf.auto.choose"),
        "targets.gguf.auto.curve": StepCode("targets.gguf.auto.curve"),
        "targets.gguf.plan": StepCode("targets.gguf.plan"),
        "targets.gguf.pack": StepCode("targets.gguf.pack"),
        "evaluate.llamacpp.observe": StepCode("evaluate.runtimes.llamacpp.observe"),
        "evaluate.llamacpp.exact": StepCode("evaluate.runtimes.llamacpp.exact"),
        "evaluate.gguf.judge": StepCode("evaluate.formats.gguf.judge"),
        "evaluate.llamacpp.embed": StepCode("evaluate.runtimes.llamacpp.embed"),
        "evaluate.gguf.judge_embedder": StepCode("evaluate.formats.gguf.embedder"),
        "evaluate.gguf.audit": StepCode("evaluate.formats.gguf.audit"),
    },
    usage=_usage,
    predicted_bytes=predicted_bytes,
    embedder_usage=_embedder_usage,
    reranker_usage=_reranker_usage,
    side_files=_modelfile,
    options=GgufOptions,
    with_defaults=lambda kind, options, route: replace(options, converter=route),
    step_params=step_params,
    has_plan=_has_plan,
    option_fault=_option_fault,
    refuse_inexpressible=lambda spec, kind, options: refuse_inexpressible(spec),
    longest_context=longest_context,
    rehearse=_rehearse,
    upstream=Upstream(UPSTREAM_CONVERTER, rehearse=_rehearse_upstream),
    holds_vision=True,
    name_files=_name_files,
    contents=contents,
)
