"""The step behind `weightsmith inspect`. It reads a source as normalize would, but no weights."""

from collections import defaultdict

import gguf

from weightsmith.errors import UserError
from weightsmith.jsonfiles import Json, write_json
from weightsmith.model.checkpoint import AnyModel, Model
from weightsmith.model.foreign import Foreign
from weightsmith.model.notes import Notes
from weightsmith.model.spec import Spec
from weightsmith.sources.reading import read_model
from weightsmith.sources.source import open_source
from weightsmith.step import Job
from weightsmith.targets.formats import refuse_impossible
from weightsmith.targets.gguf.projector import add_projector_settings
from weightsmith.targets.gguf.vocabulary import add_vocabulary
from weightsmith.targets.mlc.conversation import conversation
from weightsmith.targets.routes import CONVERTERS, TEXT_ONLY, keeps_vision

# One of each group, which stands for the others.
EXAMPLE_TARGETS = ("gguf-f16", "onnx-fp16", "onnx-portable-fp16", "trtllm-fp16", "mlc-q0f16")
KIND_NAMES = {"hf": "Hugging Face", "meta": "Meta", "gguf": "GGUF", "adapter": "LoRA adapter"}


def run(job: Job) -> None:
    notes = Notes()
    model = read_model(job.inputs, job.params, notes, headers_only=True)
    kind = open_source(job.inputs / "source", {}, Notes()).layout.kind
    targets = {"hf": "native. It is the canonical checkpoint."}
    targets |= {f"{target.rpartition('-')[0]}-*": _route(model, target) for target in EXAMPLE_TARGETS}
    write_json(
        job.output / "report.json",
        {"facts": {"format": KIND_NAMES[kind], **_facts(model)}, "notes": notes.entries, "targets": targets},
    )


def _facts(model: AnyModel) -> Json:
    spec, tokens = model.spec, model.tokenizer.tokens()
    facts = _foreign_facts(model, spec) if isinstance(spec, Foreign) else _family_facts(model, spec)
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


def _foreign_facts(model: AnyModel, spec: Foreign) -> Json:
    return {
        "family": f"{spec.model_type} ({spec.architecture}), which is none of Weightsmith's own",
        "parameters": f"{sum(tensor.size for tensor in model.tensors.values()):,} in {model.dtype}",
        "context": spec.context or "not stated",
    }


def _route(model: AnyModel, target: str) -> str:
    """`native`, `upstream` or `impossible`, and why."""
    name, spec = target.partition("-")[0], model.spec
    try:
        refuse_impossible(target, spec, defaultdict(dict), has_vision=False)
        if isinstance(model, Model):
            _rehearse(model, name)
    except UserError as error:
        return f"impossible. {error}"
    if isinstance(spec, Foreign):
        route = f"upstream. There is no native writer, and {CONVERTERS[name]} claims {spec.architecture}."
    else:
        route = f"native. Weightsmith writes {spec.model_type} itself."
    if model.has_vision and keeps_vision(name, spec):
        return f"{route} The projector comes with it."
    if model.has_vision:
        return f"{route} It takes the language model alone, and so needs options.normalize.{TEXT_ONLY}."
    return route


def _rehearse(model: Model, format_name: str) -> None:
    """The refusals that need more than the config."""
    if format_name == "gguf":
        add_vocabulary(gguf.GGUFWriter(None, model.spec.family.gguf_architecture), model, model.spec.vocab_size)
        if model.vision:
            add_projector_settings(gguf.GGUFWriter(None, "clip"), model.vision.spec)
    elif format_name == "mlc":
        conversation(model, None)
