"""A conversation with an OpenAI-compatible server."""

import json
from collections.abc import Iterator

import httpx2

from weightsmith.base.errors import UserError
from weightsmith.base.jsonfiles import Json


class Conversation:
    def __init__(self, client: httpx2.Client) -> None:
        self._client, self._messages = client, list[Json]()
        # A vendor's server names the model itself.
        self._model = client.get("/models").raise_for_status().json()["data"][0]["id"]

    def forget(self) -> None:
        """Starts a new conversation."""
        self._messages = []

    def answer(self, text: str) -> Iterator[str]:
        """Streams the answer, thinking included. A turn that fails or is broken off is not remembered."""
        messages, answer = [*self._messages, {"role": "user", "content": text}], ""
        request = {"model": self._model, "messages": messages, "stream": True}
        with self._client.stream("POST", "/chat/completions", json=request) as response:
            if response.is_error:
                raise _refusal(response.read().decode(errors="replace"))
            for line in response.iter_lines():
                if not line.startswith("data: {"):
                    continue
                event = json.loads(line.removeprefix("data: "))
                if "error" in event:
                    raise _refusal(json.dumps(event["error"]))
                for choice in event["choices"]:
                    answer += choice["delta"].get("content") or ""
                    yield choice["delta"].get("content") or choice["delta"].get("reasoning_content") or ""
                    if choice.get("finish_reason") == "length":
                        yield "\n[The answer ends here, since the context is full. /clear starts anew.]"
        self._messages = [*messages, {"role": "assistant", "content": answer}]


def _refusal(reason: str) -> UserError:
    return UserError(f"The server refuses that: {reason.strip()} If the conversation is too long, /clear starts anew.")
