"""Closes the routes for which vLLM asks no key. One of them, /invocations, runs the model for anyone."""

from collections.abc import Awaitable, Callable
from typing import Any

Message = dict[str, Any]
Send = Callable[[Message], Awaitable[None]]


class OnlyTheApi:
    """ASGI middleware. vLLM itself guards all below /v1."""

    def __init__(self, app: Callable[[Message, Any, Send], Awaitable[None]]) -> None:
        self._app = app

    async def __call__(self, scope: Message, receive: Any, send: Send) -> None:
        """Passes a request on, or answers that there is no such page."""
        if scope["type"] != "http" or scope["path"] == "/health" or scope["path"].startswith("/v1/"):
            await self._app(scope, receive, send)
            return
        await send({"type": "http.response.start", "status": 404, "headers": []})
        await send({"type": "http.response.body", "body": b""})
