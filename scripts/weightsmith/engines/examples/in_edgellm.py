"""Answers a message with the engine in this folder: python3 generate.py "What is the capital of France?"

Needs the release of tensorrt-edgellm that engine.json names.
"""

import sys
from pathlib import Path

from tensorrt_edgellm.runtime import load

MOST_NEW_TOKENS = 64


def main(prompt: str) -> None:
    """Prints the greedy answer to one message."""
    edgellm = load()
    runtime = edgellm.LLMRuntime(str(Path(__file__).parent), "", {}, "", edgellm.ContextCacheConfig())
    message, request = edgellm.Message(), edgellm.LLMGenerationRequest()
    message.role, message.contents = "user", [edgellm.MessageContent("text", prompt)]
    request.requests = [edgellm.Request(messages=[message])]
    request.apply_chat_template = request.add_generation_prompt = True
    request.temperature, request.top_p, request.top_k = 1.0, 1.0, 1
    request.max_generate_length = MOST_NEW_TOKENS
    print(runtime.handle_request(request).output_texts[0])


if __name__ == "__main__":
    main(" ".join(sys.argv[1:]))
