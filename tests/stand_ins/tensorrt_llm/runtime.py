import json
from pathlib import Path

import numpy as np
import stand_in


class Runner:
    def __init__(self, engine_dir):
        self.prompt = json.loads(Path(engine_dir, "config.json").read_text())["prompt"]

    @classmethod
    def from_dir(cls, engine_dir, *, rank, max_tokens_in_paged_kv_cache):
        return cls(engine_dir)

    def generate(self, batch_input_ids, *, max_new_tokens, end_id, pad_id, top_k, return_dict):
        ids = batch_input_ids[0].tolist()
        assert len(ids) <= self.prompt
        # Both are padded, as the real ones are.
        return {
            "context_logits": stand_in.Tensor([np.pad(stand_in.logits(ids), [(0, 3), (0, 8)])]),
            "output_ids": stand_in.Tensor([[stand_in.generate(ids, max_new_tokens) + [end_id] * 5]]),
        }


class JetsonRunner(Runner):
    @classmethod
    def from_dir(cls, engine_dir, *, rank, max_tokens_in_paged_kv_cache, use_mmap=False):
        assert use_mmap, "the weights would be in memory twice"
        return cls(engine_dir)


ModelRunnerCpp = JetsonRunner if Path("/etc/nv_tegra_release").exists() else Runner
