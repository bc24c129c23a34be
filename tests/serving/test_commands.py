import json
from dataclasses import replace

import pytest

from support import miniatures, oracles
from weightsmith.evaluate.runtimes.llamacpp import serve as llamacpp
from weightsmith.evaluate.runtimes.mlc import serve as mlc
from weightsmith.evaluate.runtimes.serving import Serving
from weightsmith.evaluate.runtimes.trtllm import serve as trtllm
from weightsmith.evaluate.runtimes.trtllm.serve import MODEL_TYPES, write_tokenizer_folder
from weightsmith.targets.trtllm.support import FAMILIES

LIMITS = {"batch": 4, "context": 8192, "prompt": 4096}
SERVING = Serving(name="m", file="rank0.engine", host="127.0.0.1", port=8080, flags=["--log_level", "info"], **LIMITS)


def test_tensorrt_llm_is_told_the_engines_limits():
    assert " ".join(trtllm.command(SERVING)) == (
        "trtllm-serve in/result --tokenizer tmp/tokenizer --backend tensorrt --max_batch_size 4 --max_seq_len 8192 "
        "--max_num_tokens 16384 --host 127.0.0.1 --port 8080 --log_level info"
    )


def test_llamacpp_gets_a_context_for_each_sequence_and_may_not_leave_its_gpu():
    command = " ".join(llamacpp.command(replace(SERVING, on_gpu=True)))
    assert all(part in command for part in ("--ctx-size 32768 --parallel 4", "--device CUDA0 --gpu-layers all"))


def test_llamacpp_keeps_only_the_checkpoints_that_its_memory_was_sized_for():
    assert "--ctx-checkpoints 2 " in " ".join(llamacpp.command(SERVING))


def test_llamacpp_takes_an_embedders_text_in_one_batch():
    command = " ".join(llamacpp.command(replace(SERVING, embeds=True)))
    assert "--embeddings --batch-size 8192 --ubatch-size 8192" in command


def test_mlc_lets_no_web_page_read_its_answers():
    command = mlc.command(SERVING)
    assert json.loads(command[command.index("--allow-origins") + 1]) == []


@pytest.mark.containers
def test_transformers_finds_a_config_and_a_chat_template_where_trtllm_serve_looks(normalize, tmp_path):
    assert MODEL_TYPES.keys() == {line["config"]["architecture"] for line in FAMILIES.values()}
    result = normalize(miniatures.qwen(2)).convert("trtllm-fp16")
    built = {"pretrained_config": json.loads((result / "config.json").read_text()), "build_config": {}}
    (result / "config.json").write_text(json.dumps(built))
    write_tokenizer_folder(result, tmp_path / "tokenizer")
    model_type, prompt = oracles.ask("config_and_prompt", folder=tmp_path / "tokenizer")
    assert model_type == "qwen2" and "user\nHello" in prompt
