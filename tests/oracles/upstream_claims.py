"""The decoders that the pinned converters claim, as model/foreign.jsonl lists them."""

import re
import runpy
import sys
from importlib.util import find_spec
from pathlib import Path

from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

DECODER = re.compile(r".*(ForCausalLM|LMHeadModel|ForConditionalGeneration)|ChatGLMModel")
NO_DECODER = re.compile(r".*(T5|Whisper|Audio|Voxtral)")


def answer():
    converter = runpy.run_path(str(Path(sys.prefix) / "bin/convert_hf_to_gguf.py"))
    builder = Path(find_spec("onnxruntime_genai").origin).with_name("models") / "builder.py"
    claimed = {
        "gguf": set(converter["ModelBase"]._model_classes[converter["ModelType"].TEXT]),
        "onnx": set(re.findall(r'config\.architectures\[0\] == "(\w+)"', builder.read_text())),
    }
    return [
        {
            "architecture": name,
            "formats": [format_name for format_name, names in claimed.items() if name in names],
            "model_types": [kind for kind, built in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.items() if built == name],
        }
        for name in sorted(set.union(*claimed.values()))
        if DECODER.fullmatch(name) and not NO_DECODER.match(name)
    ]
