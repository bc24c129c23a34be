"""Chat prompts as llama-server makes them. containers/llamacpp/chat-prompts.cpp calls that server's code for this."""

import json
import subprocess
from pathlib import Path

from weightsmith.base.jsonfiles import Json


def chat_prompts(model: Path, chats: list[Json]) -> list[Json]:
    """Returns for each chat the `text` and `ids` that llama-server makes of it, or an `error`. It loads no weights."""
    if not chats:
        return []
    requests = json.dumps([{key: value for key, value in chat.items() if key != "prompt"} for chat in chats])
    done = subprocess.run(["llama-chat-prompts", model], input=requests.encode(), stdout=subprocess.PIPE)
    if done.returncode:
        return [{"error": "llama-server does not start with this template"} for _ in chats]
    prompts: list[Json] = json.loads(done.stdout)
    return prompts
