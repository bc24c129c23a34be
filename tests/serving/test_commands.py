from dataclasses import replace

from weightsmith.serving.commands import Serving, server_command

SERVING = Serving("trtllm", "m", "rank0.engine", 4, 8192, 4096, "127.0.0.1", 8080, ["--log_level", "info"])


def test_tensorrt_llm_is_told_the_engines_limits():
    assert " ".join(server_command(SERVING)) == (
        "trtllm-serve in/result --tokenizer in/result --backend tensorrt --max_batch_size 4 --max_seq_len 8192 "
        "--max_num_tokens 16384 --host 127.0.0.1 --port 8080 --log_level info"
    )


def test_llamacpp_gets_a_context_for_each_sequence_and_may_not_leave_its_gpu():
    command = " ".join(server_command(replace(SERVING, runtime="llamacpp", on_gpu=True)))
    assert all(part in command for part in ("--ctx-size 32768 --parallel 4", "--device CUDA0 --gpu-layers all"))
