"""The step behind `weightsmith inspect`. It reads a source as normalize would, but no weights."""

from dataclasses import asdict

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json, write_json
from weightsmith.base.step import Job
from weightsmith.model.checkpoint import AnyModel
from weightsmith.model.description import Description
from weightsmith.model.foreign import has_projector
from weightsmith.model.native import Model
from weightsmith.model.notes import Notes
from weightsmith.model.spec import Spec
from weightsmith.records.inspection import INSPECTION_FILE, Inspection
from weightsmith.records.options import read_options
from weightsmith.sources.options import NormalizeOptions
from weightsmith.sources.reading import read_model
from weightsmith.sources.source import open_source
from weightsmith.targets.format import Target
from weightsmith.targets.formats import ARTIFACTS
from weightsmith.targets.hf.format import HF
from weightsmith.targets.refusals import TEXT_ONLY, refuse_too_large
from weightsmith.targets.routes import choose_route, holds_vision, refuse_impossible, refuse_known_fault
from weightsmith.targets.sizes import weights_of

KIND_NAMES = {"hf": "Hugging Face", "meta": "Meta", "gguf": "GGUF", "adapter": "LoRA adapter"}


def run(job: Job) -> None:
    """Writes what the source is, what was inferred about it, and which formats it can become."""
    notes, options = Notes(), read_options(NormalizeOptions, job.params)
    model = read_model(job.inputs, options, notes, headers_only=True)
    kind = open_source(job.inputs / "source", options, Notes()).layout.kind
    targets = {HF.name: "native. It is the canonical checkpoint."}
    targets |= {group: _route(model, target) for group, target in _example_targets().items()}
    weights = weights_of({name: tensor.shape for name, tensor in model.tensors.items()}, model.spec.vocab_size)
    sizes: dict[str, dict[str, int]] = {}
    for target in ARTIFACTS.values():
        is_possible = target.traits.offered and not targets.get(_group(target), "impossible").startswith("impossible")
        if is_possible and (size := target.predicted_bytes(weights)):
            sizes.setdefault(_group(target), {})[target.kind.removeprefix(target.traits.dialect)] = int(size)
    facts = {"format": KIND_NAMES[kind], **_facts(model)}
    write_json(job.output / INSPECTION_FILE, asdict(Inspection(facts, notes.entries, targets, sizes)))


def _example_targets() -> dict[str, Target]:
    """The first of each group, such as `onnx-portable-*`, which stands for the others."""
    examples: dict[str, Target] = {}
    for target in ARTIFACTS.values():
        if target.traits.offered and target.format is not HF:
            examples.setdefault(_group(target), target)
    return examples


def _group(target: Target) -> str:
    return f"{target.format.name}-{target.traits.dialect}*"


def _facts(model: AnyModel) -> Json:
    spec, tokens = model.spec, model.tokenizer.tokens()
    facts = _family_facts(model, spec) if isinstance(spec, Spec) else _foreign_facts(model, spec)
    if vision := model.vision and model.vision.spec:
        facts["vision"] = (
            f"MiniCPM-V {vision.version}, {vision.layers} layers of {vision.hidden_size}, {vision.queries} queries"
        )
    return facts | {
        "vocabulary": f"{spec.vocab_size} rows, {len(tokens)} tokens",
        "stop ids": ", ".join(f"{id_} {tokens[id_]}" for id_ in model.stop_ids) or "none",
        "chat template": ", ".join(model.tokenizer.chat_templates) or "none",
    }


def _family_facts(model: AnyModel, spec: Spec) -> Json:
    scaling = [f"{key} {value:g}" for key, value in spec.rope.scaling.items() if not isinstance(value, list)]
    return {
        "family": spec.family.model_type,
        "parameters": f"{spec.parameters:,} in {model.dtype}",
        "layers": f"{spec.layers}, hidden size {spec.hidden_size}, MLP size {spec.intermediate_size}",
        "attention": f"{spec.heads} heads of {spec.head_dim}, {spec.kv_heads} key-value heads",
        "context": spec.context,
        "rope": ", ".join([spec.rope.kind, f"theta {spec.rope.theta:.10g}", *scaling]),
        "head": "tied" if spec.tied else "stored apart",
    }


def _foreign_facts(model: AnyModel, spec: Description) -> Json:
    return {
        "family": f"{spec.model_type} ({spec.architecture}), which is none of Weightsmith's own",
        "parameters": f"{sum(tensor.size for tensor in model.tensors.values()):,} in {model.dtype}",
        "context": spec.context or "not stated",
        **({"embeds": f"with {model.pooling} pooling"} if model.embeds and not model.ranks else {}),
        **({"reranks": "by the odds of its next token"} if model.ranks else {}),
    }


def _route(model: AnyModel, target: Target) -> str:
    """`native`, `upstream` or `impossible`, and why."""
    format_, spec = target.format, model.spec
    options = format_.options()
    upstream = target.upstream if choose_route(target, spec, options) == "upstream" else None
    try:
        refuse_impossible(target, spec, options)
        if upstream:
            refuse_known_fault(upstream, spec)
            refuse_too_large(upstream.title, upstream.bytes_held * sum(each.size for each in model.tensors.values()))
            doubt = upstream.rehearse(model) if upstream.rehearse else ""
        if isinstance(model, Model) and format_.rehearse and not upstream:
            format_.rehearse(model)
    except UserError as error:
        return f"impossible. {error}"
    if upstream:
        route = f"upstream. There is no native writer, and {upstream.title} claims {spec.architecture}.{doubt}"
    else:
        route = f"native. Weightsmith writes {spec.model_type} itself."
    if not model.has_vision:
        return route
    if holds_vision(format_, spec) and format_.upstream and not has_projector(model):
        return f"{route} The source has no preprocessor_config.json, so it needs options.normalize.{TEXT_ONLY}."
    if holds_vision(format_, spec):
        return f"{route} The {'projector' if format_.upstream else 'vision part'} comes with it."
    return f"{route} It takes the language model alone, and so needs options.normalize.{TEXT_ONLY}."
