"""The step that measures an importance matrix on the calibration text."""

import re

from weightsmith.base.step import Job, Progress
from weightsmith.base.textfiles import read_text
from weightsmith.model.gguf.names import IMATRIX_FILE, MODEL_FILE
from weightsmith.quantize.users_text import refuse_repetition
from weightsmith.targets.gguf.tools import run_tool

CHUNK_TOKENS = 512
# From 32 tokens on ggml calls BLAS, whose sums depend on the number of threads. llama-imatrix skips a batch of under
# 16, and this leaves just 16 at the end of a chunk.
BATCH_TOKENS = 31
CHUNK_COUNT = re.compile(r"computing over (\d+) chunks")
CHUNKS_DONE = re.compile(r"after (\d+) chunks")


def run(job: Job) -> None:
    """Runs llama-imatrix on the lossless GGUF, in batches that give the same sums with any number of threads."""
    (given,) = (job.inputs / "calibration").iterdir()
    text = job.scratch / "calibration.txt"
    content = read_text(given, "options.gguf.imatrix")
    # A text that is too short for two chunks is refused by llama-imatrix, for its length.
    if job.params.get("is_users_text") and len(content) >= 2 * CHUNK_TOKENS:
        refuse_repetition(content, "options.gguf.imatrix")
    text.write_text(content, encoding="utf-8")
    progress = Progress("measuring the importance matrix", 1000)
    chunks = 1

    def watch(line: str) -> None:
        nonlocal chunks
        if count := CHUNK_COUNT.search(line):
            chunks = int(count[1])
        elif done := CHUNKS_DONE.search(line):
            progress.reach(1000 * int(done[1]) // chunks)

    run_tool(
        [
            *("llama-imatrix", "--model", job.inputs / "artifact" / MODEL_FILE, "--file", text),
            *("--output", job.output / IMATRIX_FILE, "--ctx-size", str(CHUNK_TOKENS), "--no-ppl"),
            *("--batch-size", str(CHUNK_TOKENS), "--ubatch-size", str(BATCH_TOKENS)),
            *("--parse-special", "--no-escape", "--threads", str(job.threads), "--verbose"),
        ],
        f"Give options.gguf.imatrix or options.quantize.text a text of at least {2 * CHUNK_TOKENS} tokens.",
        watch,
    )
