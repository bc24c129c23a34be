"""The step that runs ONNX Runtime GenAI's builder on the canonical checkpoint."""

import runpy
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest.mock import patch

from weightsmith.base.jsonfiles import read_json, write_json
from weightsmith.base.step import Job
from weightsmith.model.native import read_with_family
from weightsmith.records.notes import StepNotes, leave_notes
from weightsmith.records.options import read_options
from weightsmith.targets.onnx.genai_config import GENAI_CONFIG, sampling_warnings, search, token_ids
from weightsmith.targets.onnx.options import OnnxOptions
from weightsmith.targets.onnx.support import BUILDER_BYTES, UPSTREAM_CONVERTER, refuse_for_upstream
from weightsmith.targets.refusals import refuse_too_large
from weightsmith.targets.side_files import copy_side_files
from weightsmith.targets.upstream import converting, older_spellings

SWITCHES = (
    "hf_token=false",
    # Only a GPU can run attention with the norms fused into it, and the gate has none.
    "fuse_qk_norm_gqa=false",
    # With such a cache GenAI fails whenever `max_length` is below the sliding window.
    "windowed_kv_cache=false",
)
NEUTRAL_SEARCH = {"num_beams": 1, "no_repeat_ngram_size": 0}


def run(job: Job) -> None:
    checkpoint, built = job.inputs / "checkpoint", job.scratch / "built"
    model = read_with_family(checkpoint)
    kind, options = job.params["kind"], read_options(OnnxOptions, job.params)
    refuse_for_upstream(kind, options)
    refuse_too_large(UPSTREAM_CONVERTER, BUILDER_BYTES * sum(tensor.size for tensor in model.tensors.values()))
    ids = token_ids(model)
    with converting("onnx", UPSTREAM_CONVERTER, model, job.params):
        _build(checkpoint, built, kind, options)
    for path in built.glob("model.onnx*"):
        shutil.move(path, job.output)
    # The builder saves the tokenizer as AutoTokenizer has rebuilt it, which can change token ids.
    copy_side_files(checkpoint, job.output, generation=False)
    config = read_json(built / GENAI_CONFIG)
    if options.provider == "cpu":
        config["model"]["decoder"]["session_options"]["provider_options"] = []
    # The builder copies some settings that GenAI then fails on, and leaves out others.
    config["search"] |= NEUTRAL_SEARCH | {"max_length": config["model"]["context_length"]}
    config["search"] |= search(model, options.provider)
    write_json(job.output / GENAI_CONFIG, config | {"model": config["model"] | ids})
    leave_notes(StepNotes(converter=UPSTREAM_CONVERTER, warnings=sampling_warnings(model, options.provider)))


def _build(checkpoint: Path, folder: Path, kind: str, options: OnnxOptions) -> None:
    package = find_spec("onnxruntime_genai")
    assert package is not None and package.origin is not None
    script = Path(package.origin).with_name("models") / "builder.py"
    extras = [*SWITCHES, f"block_size={options.block_size}"] if options.block_size else SWITCHES
    # In float16 the builder makes a whole graph only for CUDA. The CPU runs that one too.
    provider = "cuda" if kind == "fp16" else options.provider
    flags = [
        *("--input", str(checkpoint), "--output", str(folder), "--cache_dir", str(folder.with_name("cache"))),
        *("--precision", kind, "--execution_provider", provider),
        *("--extra_options", *extras),
    ]
    with patch.object(sys, "argv", [script.name, *flags]), patch.object(sys, "path", [str(script.parent), *sys.path]):
        builder = runpy.run_path(str(script))
        given = builder["get_args"]()
        arguments = (
            given.model_name,
            given.input,
            given.output,
            given.precision,
            given.execution_provider,
            given.cache_dir,
        )
        settings = builder["parse_extra_options"](*arguments, given.extra_options)
        _respell(settings["hf_details"]["hf_config"])
        with patch.object(builder["Model"], "load_weights", _with_wide_vectors(builder["Model"].load_weights)):
            builder["create_model"](*arguments, **settings)


def _with_wide_vectors(load_weights: Any) -> Any:
    """The builder adds 1 to Gemma's norms in their stored type, and in bfloat16 that loses their last bits."""

    def load(builder: Any, path: str) -> Any:
        model = load_weights(builder, path)
        for vector in (values for values in model.parameters() if values.ndim == 1):
            vector.data = vector.data.float()
        return model

    return load


def _respell(config: Any) -> None:
    for key, value in older_spellings(config.to_dict()).items():
        setattr(config, key, value)
    # The builder takes one rope for all layers, and the sliding ones' base from its older key.
    text = config.get_text_config()
    if full := (getattr(text, "rope_parameters", None) or {}).get("full_attention"):
        text.rope_parameters = config.rope_parameters = full
