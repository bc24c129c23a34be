from pathlib import Path

import stand_in


class DebugChat:
    def __init__(self, model, model_lib, debug_dir, device, disable_instrument):
        assert Path(model, "params_shard_0.bin").exists()
        assert Path(model_lib).exists()

    def _embed(self, data_inputs):
        return list(data_inputs[0]), len(data_inputs[0])

    def _prefill(self, embedding, input_len):
        kv_caches = []
        return stand_in.Tensor([stand_in.logits(embedding, kv_caches)[-1:]]), kv_caches

    def _decode(self, token, kv_caches):
        return stand_in.Tensor([stand_in.logits([token], kv_caches)])
