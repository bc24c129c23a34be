"""The step that lists the architectures which the pinned converters claim, as model/foreign.jsonl."""

import json
import re
from importlib.util import find_spec
from pathlib import Path

from conversion import MMPROJ_MODEL_MAP, TEXT_MODEL_MAP
from transformers.models.auto import modeling_auto as auto

from weightsmith.base.jsonfiles import Json
from weightsmith.base.step import Job

DECODER = re.compile(r".*(ForCausalLM|LMHeadModel|ForConditionalGeneration)|ChatGLMModel")
# They hear or speak, or only draft tokens for another model.
NO_DECODER = re.compile(r".*(T5|Whisper|Audio|Voxtral|ASR|Asr|TTS|Speech|Transcribe|Moshi|Music|Assistant|Eagle)")


def run(job: Job) -> None:
    """Writes the table with one line for each architecture."""
    (job.output / "foreign.jsonl").write_text("".join(f"{json.dumps(entry)}\n" for entry in claimed()))


def claimed() -> list[Json]:
    """Returns each architecture that a converter names, with its formats and transformers' model types for it."""
    package = find_spec("onnxruntime_genai")
    assert package is not None and package.origin is not None
    builder = (Path(package.origin).with_name("models") / "builder.py").read_text()
    decoders = {"gguf": set(TEXT_MODEL_MAP), "onnx": set(re.findall(r'config\.architectures\[0\] == "(\w+)"', builder))}
    entries = []
    for name in sorted({*decoders["gguf"], *decoders["onnx"], *MMPROJ_MODEL_MAP}):
        if NO_DECODER.match(name):
            continue
        if DECODER.fullmatch(name):
            formats = [format_name for format_name, names in decoders.items() if name in names]
            kinds = _model_types(name, auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
            sees = name in MMPROJ_MODEL_MAP and _model_types(name, auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES)
            if formats or sees:
                entries.append(_entry(name, formats, kinds) | ({"projector": True} if sees else {}))
        elif name in TEXT_MODEL_MAP and (kinds := _model_types(name, auto.MODEL_MAPPING_NAMES)):
            entries.append(_entry(name, ["gguf"], kinds) | {"headless": True})
    return entries


def _entry(name: str, formats: list[str], model_types: list[str]) -> Json:
    return {"architecture": name, "formats": formats, "model_types": model_types}


def _model_types(name: str, classes: dict[str, str]) -> list[str]:
    return [model_type for model_type, built in classes.items() if built == name]
