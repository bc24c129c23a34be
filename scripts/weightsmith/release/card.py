"""README.md: a result's model card, as the Hugging Face Hub shows it."""

import re
from collections.abc import Collection

import yaml

from weightsmith.build.addresses import HUB_ADDRESS
from weightsmith.jsonfiles import Json
from weightsmith.release.evaluation import OWN_CONVERTER
from weightsmith.release.figures import COLUMNS, LEVELS, shown_figures, standing

CARD = "README.md"
MARKUP = re.compile(r"[\\`*_\[\]<>&|~#$]|(?<=http):|(?<=https):|(?<=www)\.|^[-+]")
# By the start of a target's name, or by an engine's builder: a language, and how to run it from its folder.
USAGE = {
    "hf": (
        "python",
        'from transformers import pipeline\n\nprint(pipeline("text-generation", ".")("Once upon a time"))',
    ),
    "gguf": ("sh", "llama-cli --model {}"),
    "onnx-portable": (
        "python",
        'import onnxruntime\n\nsession = onnxruntime.InferenceSession("model.onnx")\n'
        "# Takes input_ids, position_ids and past_key_values.N.key and .value, with a past of 0 at first.",
    ),
    "onnx": (
        "python",
        'import onnxruntime_genai as og\n\nmodel = og.Model(".")\ntokenizer = og.Tokenizer(model)\n'
        "params = og.GeneratorParams(model)\nparams.set_search_options(max_length=64)\n"
        'generator = og.Generator(model, params)\ngenerator.append_tokens(tokenizer.encode("Once upon a time"))\n'
        "while not generator.is_done():\n    generator.generate_next_token()\n"
        "print(tokenizer.decode(generator.get_sequence(0)))",
    ),
    "trtllm": ("sh", "trtllm-build --checkpoint_dir . --output_dir engine --max_batch_size 1 --max_seq_len 2048"),
    "mlc": ("sh", "mlc_llm chat ."),
    "engine-trtllm": (
        "python",
        'from tensorrt_llm.runtime import ModelRunnerCpp\n\nrunner = ModelRunnerCpp.from_dir(".")',
    ),
    "engine-mlc": ("sh", "mlc_llm chat . --model-lib model.so"),
    "engine-edgellm": ("sh", "llm_inference --engineDir . --inputFile requests.json --outputFile answers.json"),
    "engine": (
        "python",
        "import tensorrt as trt  # or tensorrt_rtx, if engine.json names that\n\n"
        'engine = trt.Runtime(trt.Logger()).deserialize_cuda_engine(open("model.engine", "rb").read())',
    ),
}
WITH_PROJECTOR = 'llama-mtmd-cli --model {} --mmproj {} --image photo.jpg --prompt "What is this?"'


def as_text(value: object) -> str:
    """Markdown that shows a value as it is: on one line, and with no markup, link or HTML."""
    return MARKUP.sub(r"\\\g<0>", re.sub(r"[^\S ]", " ", str(value)).strip())


def licence_files(licences: Json) -> dict[str, str]:
    """An adapter's base keeps its own, under another name."""
    return {
        name if role == "source" else f"{role}-{name}": text
        for role, licence in licences.items()
        for name, text in licence["files"].items()
    }


def model_card(order: Json, files: Collection[str], sources: Json, gate: Json) -> str:
    target, uris = order["target"], {role: sources[role].get("uri") for role in ("source", "base") if role in sources}
    repositories = [match[1] for uri in uris.values() if (match := HUB_ADDRESS.fullmatch(str(uri)))]
    licence = next((each["name"] for each in order["licences"].values() if each["name"]), None)
    header = {
        "base_model": repositories,
        "base_model_relation": repositories and ("merge" if "base" in uris else "quantized" * (target != "hf")),
        "license": licence,
        "pipeline_tag": "image-text-to-text" if target.startswith("gguf") and len(files) > 1 else "text-generation",
        "tags": ["weightsmith", target.partition("-")[0]],
    }
    kind = f"engine-{order['builder']}" if order["builder"] else target
    language, usage = next(usage for start, usage in USAGE.items() if kind.startswith(start))
    if target.startswith("gguf"):
        model, *projector = files
        usage = WITH_PROJECTOR.format(model, *projector) if projector else usage.format(model)
    figures = {COLUMNS[key]: text for key, text in shown_figures(gate).items() if text}
    remarks = [*gate["warnings"], *gate["notes"], *(note["text"] for note in gate["source"]["notes"])]
    hardware = f" The speed is that of {as_text(gate['speed']['hardware'])}." if gate["speed"] else ""
    terms = ", ".join(f"[{name}]({name})" for name in licence_files(order["licences"]))
    origin = ", merged into ".join(as_text(source_label(uri)) for uri in uris.values())
    converter = "" if gate["converter"] == OWN_CONVERTER else f", with {as_text(gate['converter'])}"
    sections = [
        f"---\n{yaml.safe_dump({key: value for key, value in header.items() if value})}---",
        f"# {as_text(order['name'])}, {target}",
        f"Converted by Weightsmith from {origin}{converter}.",
        f"## Run it\n\n```{language}\n{usage}\n```",
        f"## Quality\n\n{LEVELS[standing(gate)]} Figures are against the source in float32.{hardware}",
        "\n".join(f"| {' | '.join(row)} |" for row in (figures, ["---"] * len(figures), figures.values())),
        "\n".join(f"- {as_text(remark)}" for remark in dict.fromkeys(remarks)),
        "## Check it\n\n`eval.json` has every check, and `provenance.json` the recipe.",
        "```sh\nweightsmith verify .\nweightsmith reproduce provenance.json\n```",
        f"## Licence\n\nThat of its source{f', {as_text(licence)}' if licence else ''}. "
        + (f"See {terms}." if terms else "The source came with no licence file."),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def source_label(uri: str | list[str] | None) -> str:
    if not uri:
        return "local files"
    return uri if isinstance(uri, str) else uri[0].partition("#")[0]
