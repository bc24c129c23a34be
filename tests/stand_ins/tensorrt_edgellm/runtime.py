import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import stand_in
from tokenizers import Tokenizer

ContextCacheConfig = LLMBuilderConfig = LLMGenerationRequest = Message = Request = SimpleNamespace


def load():
    return sys.modules[__name__]


def MessageContent(kind, content):
    return content


def LLMBuilder(onnx_dir, engine_dir, config):
    def build():
        shutil.copyfile(Path(onnx_dir, "tokenizer.json"), Path(engine_dir, "tokenizer.json"))
        return Path(engine_dir, "llm.engine").write_text(
            stand_in.report(arguments=[onnx_dir, engine_dir, vars(config)])
        )

    return SimpleNamespace(build=build)


class LLMRuntime:
    def __init__(self, engine_dir, multimodal_engine_dir, lora_weights_map, checkpoint_dir, context_cache_config):
        self._tokenizer = Tokenizer.from_file(str(Path(engine_dir, "tokenizer.json")))

    def capture_decoding_cuda_graph(self):
        return True

    def handle_request(self, request):
        text = request.requests[0].messages[0].contents[0]
        ids = self._tokenizer.encode(f"user: {text}" if request.apply_chat_template else text).ids
        row = stand_in.logits(ids)[-1]
        row = row - np.logaddexp.reduce(row)
        best = [
            SimpleNamespace(token_id=token, logprob=row[token])
            for token in np.argsort(-row)[: getattr(request, "num_logprobs", 0)]
        ]
        chosen = stand_in.generate(ids, request.max_generate_length)[len(ids) :]
        return SimpleNamespace(
            prompt_token_counts=[len(ids)],
            logprobs=[[best]],
            output_ids=[chosen],
            output_texts=[self._tokenizer.decode(chosen)],
        )
