"""ONNX's line in the table of formats."""

from collections.abc import Sequence

from weightsmith.model.grid import Grid, Scheme
from weightsmith.targets.format import Format, Kind, StepCode, Upstream, Usage
from weightsmith.targets.onnx import support
from weightsmith.targets.onnx.options import PORTABLE, OnnxOptions, builders_grid, step_params, with_defaults

BITS = {"fp32": 32, "fp16": 16, "int8": 8, "int4": 4}
# In the layers and in the embedding, with the scales and the matrices that are kept in 8 bits.
USUAL_BITS = {"int8": (9.25, 9.25), "int4": (5.4, 9.25), "portable-int8": (8.25, 8.25), "portable-int4": (4.5, 8.25)}
RUN_IN_GENAI = """\
import onnxruntime_genai as og

model = og.Model(".")
tokenizer = og.Tokenizer(model)
params = og.GeneratorParams(model)
params.set_search_options(max_length=64)
generator = og.Generator(model, params)
generator.append_tokens(tokenizer.encode("Once upon a time"))
while not generator.is_done():
    generator.generate_next_token()
print(tokenizer.decode(generator.get_sequence(0)))"""
RUN_PORTABLE = """\
import onnxruntime

session = onnxruntime.InferenceSession("model.onnx")
# Takes input_ids, position_ids and past_key_values.N.key and .value, with a past of 0 at first."""


def _usage(kind: str, files: Sequence[str]) -> Usage:
    return Usage("python", RUN_PORTABLE if kind.startswith(PORTABLE) else RUN_IN_GENAI)


def _scheme(kind: str, options: OnnxOptions) -> Scheme:
    assert options.block_size is not None
    scale_type = "float32" if options.provider == "cpu" else "float16"
    if options.converter == "upstream":
        grid = builders_grid(kind, options)
        assert grid is not None
        return Scheme(grid)
    assert options.keep_8bit is not None
    if kind.startswith(PORTABLE):
        return Scheme(Grid(options.block_size, "float16"), sorted({"embed_tokens", *options.keep_8bit}))
    return Scheme(Grid(options.block_size, scale_type, offset="zero_point"), sorted(options.keep_8bit))


ONNX = Format(
    name="onnx",
    runtime="onnx",
    kinds={precision: Kind(bits, calibrated=bits == 4) for precision, bits in BITS.items()}
    | {
        PORTABLE + precision: Kind(bits, dialect=PORTABLE, native_only=True, calibrated=bits == 4)
        for precision, bits in BITS.items()
    },
    families=support.FAMILIES,
    steps={
        "targets.onnx.convert": StepCode("targets.onnx.convert"),
        "targets.onnx.upstream": StepCode("targets.onnx.upstream", bit_stable=False),
        "evaluate.onnx.observe": StepCode("evaluate.runtimes.onnx.observe"),
        "evaluate.onnx.observe_upstream": StepCode("evaluate.runtimes.onnx.observe_upstream"),
        "evaluate.onnx.judge": StepCode("evaluate.formats.onnx.judge"),
        "evaluate.onnx.judge_upstream": StepCode("evaluate.formats.onnx.judge_upstream"),
    },
    usage=_usage,
    predicted_bytes=lambda kind, weights: weights.bytes_at(
        *USUAL_BITS.get(kind) or [BITS[kind.removeprefix(PORTABLE)]] * 2
    ),
    options=OnnxOptions,
    with_defaults=with_defaults,
    step_params=step_params,
    scheme=_scheme,
    refuse_inexpressible=support.refuse_inexpressible,
    upstream=Upstream(
        support.UPSTREAM_CONVERTER, support.refuse_for_upstream, support.BUILDER_BYTES, support.builders_fault
    ),
)
