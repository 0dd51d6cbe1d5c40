"""Lets a stream's plain content go from the upstream's socket to the client's in one callback.

Waking the request's task costs more than all else that such an event needs. The shortcut is taken only
while that task waits for the upstream and the client keeps up, so the order of the bytes is the same.
"""

from collections.abc import Callable

import httpx
from starlette.types import Scope

from .sending import SENDER, Sender
from .transport import ResponseBody


def open_shortcut(scope: Scope, response: httpx.Response, admits: Callable[[bytes], bool]) -> None:
    """Forward the chunks that `admits` allows straight from the upstream's socket to the client's.

    Call it once the response's body has begun. It does nothing under another server or transport, or in an
    app with middleware, which must see every chunk.
    """
    sender: Sender | None = scope.get(SENDER)
    if sender and isinstance(response.stream, ResponseBody) and not scope["app"].user_middleware:
        response.stream.connection.shortcut = sender.make_direct_writer(admits)
