"""The step that builds the portable ONNX graph with TensorRT's Python API, from 10.3 on."""

from typing import Any

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json
from weightsmith.base.step import Job
from weightsmith.engines.folder import TIMING_CACHE, copy_from_artifact, finish, kept_timing_cache
from weightsmith.engines.vendor import import_from_image

ENGINE_FILE = "model.engine"


def run(job: Job) -> None:
    """Builds an engine, starting from the kernel timings of earlier builds on this device."""
    trt = import_from_image("tensorrt")
    builder = trt.Builder(trt.Logger(trt.Logger.INFO))
    config = builder.create_builder_config()
    if job.params["precision"] == "fp32":
        config.clear_flag(trt.BuilderFlag.TF32)
    kept = kept_timing_cache(job)
    timings = config.create_timing_cache(kept.read_bytes() if kept else b"")
    if timings is None or not config.set_timing_cache(timings, ignore_mismatch=False):
        config.set_timing_cache(timings := config.create_timing_cache(b""), ignore_mismatch=False)
    build(trt, builder, config, job, f"TensorRT {trt.__version__}")
    (job.output / TIMING_CACHE).write_bytes(config.get_timing_cache().serialize())


def build(trt: Any, builder: Any, config: Any, job: Job, toolchain: str) -> None:
    """Parses the graph and writes the engine's folder. `trt` is TensorRT's module, or that of TensorRT for RTX."""
    # Optional in 10.3. From 11 on there is no other mode, and the flag may go.
    typed = getattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
    network = builder.create_network(0 if typed is None else 1 << int(typed))
    parser = trt.OnnxParser(network, builder.logger)
    if not parser.parse_from_file(str(job.inputs / "artifact/model.onnx")):
        faults = "; ".join(str(parser.get_error(index)) for index in range(min(parser.num_errors, 3)))
        raise UserError(f"{toolchain} can't parse the graph: {faults}")
    profile = builder.create_optimization_profile()
    for given in map(network.get_input, range(network.num_inputs)):
        profile.set_shape(given.name, *shape_range(tuple(given.shape), job.params["limits"]))
    config.add_optimization_profile(profile)
    # Not TACTIC_DRAM too: on a Jetson that pool also counts the weights that the build holds.
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, job.params["workspace_bytes"])
    engine = builder.build_serialized_network(network, config)
    if engine is None:
        raise UserError(
            f"{toolchain} built no engine; the step's log has its reason. For lack of memory, lower "
            "options.engine.prompt or options.engine.context."
        )
    (job.output / ENGINE_FILE).write_bytes(engine)
    copy_from_artifact(job)
    finish(job, ENGINE_FILE, toolchain)


def shape_range(shape: tuple[int, ...], limits: Json) -> list[tuple[int, ...]]:
    """Returns an input's least, usual and greatest shape. One profile, tuned for decoding, also serves prompts."""
    batches = (1, 1, limits["batch"])
    if len(shape) == 2:
        return list(zip(batches, (1, 1, limits["prompt"]), strict=True))
    cached = (0, limits["context"] // 2, limits["context"] - 1)
    return [(batch, shape[1], length, shape[3]) for batch, length in zip(batches, cached, strict=True)]
