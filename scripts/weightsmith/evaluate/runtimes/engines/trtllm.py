"""The step that runs an engine in TensorRT-LLM, with the calls that 0.12 and 1.2 share."""

import inspect
import time
from functools import partial
from typing import Any

from weightsmith.base.jsonfiles import Json, read_json
from weightsmith.base.step import Job
from weightsmith.engines.vendor import import_from_image
from weightsmith.evaluate.metrics.logits import Logits
from weightsmith.evaluate.runtimes.engines.observe import PREFILL, Runtime, Trial, observe
from weightsmith.evaluate.runtimes.engines.records import Expectation

# No token has it, so the engine never stops early.
NO_END = -1


def run(job: Job) -> None:
    """Writes what the engine does in TensorRT-LLM."""
    observe(job, partial(TensorRtLlm, job))


class TensorRtLlm(Runtime):
    def __init__(self, job: Job, description: Json) -> None:
        self.title, folder = description["toolchain"], job.inputs / "engine"
        self._vocabulary = read_json(folder / "config.json")["pretrained_config"]["vocab_size"]
        self._torch = import_from_image("torch")
        load = import_from_image("tensorrt_llm.runtime").ModelRunnerCpp.from_dir
        # Only the Jetson branch has it. Without it the weights are in memory twice.
        mapped = {"use_mmap": True} if "use_mmap" in inspect.signature(load).parameters else {}
        self._runner = load(
            engine_dir=str(folder),
            rank=0,
            # By default the cache takes nine tenths of the free memory.
            max_tokens_in_paged_kv_cache=description["cache_tokens"],
            **mapped,
        )

    def logits(self, ids: list[int]) -> Logits:
        """Returns a prompt's logits, less any padding of the vocabulary."""
        logits: Logits = self._generate(ids, 1)["context_logits"][0].float().cpu().numpy()
        return logits[: len(ids), : self._vocabulary]

    def trial(self, ids: list[int], expectation: Expectation) -> Trial:
        """Prefills, and generates. It takes no tokens as it decodes, so its cache is checked on its own."""
        prefill, start = dict(enumerate(self.logits(ids))), len(ids) // 2
        times = [time.perf_counter()]
        for count in (1, len(ids) - start):
            text = self._generate(ids[:start], count)["output_ids"][0][0].tolist()[: start + count]
            times.append(time.perf_counter())
        each = max((times[2] - times[1]) - (times[1] - times[0]), 1e-6) / (count - 1)
        rows = self.logits(text)
        regrets = [float(rows[at - 1].max() - rows[at - 1][text[at]]) for at in range(start, len(text))]
        return Trial({PREFILL: prefill}, [each], regrets)

    def _generate(self, ids: list[int], count: int) -> Any:
        prompt = self._torch.tensor(ids, dtype=self._torch.int32)
        return self._runner.generate([prompt], max_new_tokens=count, end_id=NO_END, pad_id=0, top_k=1, return_dict=True)
