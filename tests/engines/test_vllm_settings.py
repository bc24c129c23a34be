"""What a vLLM engine's server is told on a GPU, which no test here has. test_vllm.py runs the real one on a CPU."""

import re
import shlex

import jinja2
import pytest

from weightsmith.engines.vllm import parsers_for
from weightsmith.release.pages.vllm_usage import docker_usage

HERMES = "{% if tools %}<tool_call>{% endif %}"
FORGETTING = "{# earlier turns lose their <think> #}"


@pytest.mark.parametrize(
    ("template", "tools", "reasoning", "thinks"),
    [
        ("plain", None, None, True),
        (HERMES + "{% if enable_thinking is false %}<think></think>{% endif %}", "hermes", "qwen3", True),
        (HERMES + FORGETTING, "hermes", None, True),
        (HERMES + "<think>\n", "hermes", "deepseek_r1", True),
        (
            "{# <tool_call><function= #}<think>{% if not enable_thinking %}</think>{% endif %}",
            "qwen3_coder",
            "qwen3",
            False,
        ),
        ("<|tool_call>call:<|channel>thought", "gemma4", "gemma4", True),
    ],
)
def test_parsers_follow_what_the_template_does(template, tools, reasoning, thinks):
    found = parsers_for(template, jinja2.Template(template).render)
    assert found == {"tool_parser": tools, "reasoning_parser": reasoning, "thinks": thinks}


@pytest.mark.parametrize(
    ("device", "start", "image"),
    [
        ({"sm": 90, "jetpack": None}, "--gpus all", "vllm/vllm-openai:v"),
        ({"sm": 110, "jetpack": "7.1"}, "--runtime nvidia", "vllm/vllm-openai:v"),
        ({"sm": 87, "jetpack": "6.2"}, "--runtime nvidia", "ghcr.io/nvidia-ai-iot/vllm:"),
    ],
)
def test_the_cards_docker_line_is_whole_stays_on_loopback_and_keeps_a_name_as_text(device, start, image):
    own = {"memory_share": 0.42, "cache_bytes": 10**8, "is_eager": True, "has_mtp": True, "has_vision": False}
    own |= {"thinks": False, "tool_parser": "hermes", "reasoning_parser": "qwen3"}
    limits = {"batch": 1, "context": 2048, "prompt": 1024}
    _, block, offer = docker_usage("it's $(mine)", {"file": "f", "device": device, "limits": limits, "vllm": own})
    words = shlex.split(re.fullmatch(r"```sh\n(.*)\n```", block, re.DOTALL)[1].replace("\\\n", ""))
    line = " ".join(words)
    assert line.startswith(f"docker run --rm {start}") and f"--entrypoint vllm {image}" in line
    assert "-p 127.0.0.1:8080:8080" in line and "VLLM_NO_USAGE_STATS=1" in words
    assert "--max-model-len 2048 --max-num-seqs 1 --gpu-memory-utilization 0.42" in line
    assert "--served-model-name=it's $(mine)" in words and '"method": "mtp"' in offer
