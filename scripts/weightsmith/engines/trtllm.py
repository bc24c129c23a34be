"""The step that runs `trtllm-build`, with the flags that 0.12 and 1.2 share."""

from weightsmith.base.jsonfiles import read_json
from weightsmith.base.step import Job
from weightsmith.engines.folder import TIMING_CACHE, copy_from_artifact, finish, kept_timing_cache, run_tool


def run(job: Job) -> None:
    """Builds an engine from a TensorRT-LLM checkpoint, and keeps its kernel timings for the next build."""
    limits, kept = job.params["limits"], kept_timing_cache(job)
    run_tool(
        "TensorRT-LLM",
        [
            "trtllm-build",
            *("--checkpoint_dir", job.inputs / "artifact"),
            *("--output_dir", job.output),
            *("--gemm_plugin", "auto"),
            *("--max_batch_size", limits["batch"]),
            *("--max_input_len", limits["prompt"]),
            *("--max_seq_len", limits["context"]),
            # With packed inputs, this and not --max_input_len bounds a prompt.
            *("--max_num_tokens", limits["batch"] * limits["prompt"]),
            # The gate reads the logits of the very engine that is released.
            "--gather_context_logits",
            *(("--input_timing_cache", kept) if kept else ()),
            *("--output_timing_cache", job.output / TIMING_CACHE),
        ],
    )
    copy_from_artifact(job)
    config = job.output / "config.json"
    finish(job, "rank0.engine", f"TensorRT-LLM {read_json(config)['version'] if config.exists() else ''}".rstrip())
