"""Lets a stream's plain content go from the upstream's socket to the client's in one callback.

Waking the request's task costs more than all else that such an event needs. The shortcut is taken only
while that task waits for the upstream and the client keeps up, so the order of the bytes is the same.
"""

from collections.abc import Callable

import httpx
from starlette.types import Scope
from uvicorn.protocols.http.httptools_impl import RequestResponseCycle

from .transport import ResponseBody

CYCLE = "usage_gateway.cycle"  # the key under which our server puts a request's cycle in its scope


def open_shortcut(scope: Scope, response: httpx.Response, admits: Callable[[bytes], bool]) -> None:
    """Call once the response's head is sent. Under another server or transport it does nothing."""
    cycle: RequestResponseCycle | None = scope.get(CYCLE)
    if not (cycle and cycle.chunked_encoding and isinstance(response.stream, ResponseBody)):
        return
    flow, is_closing, write = cycle.flow, cycle.transport.is_closing, cycle.transport.write

    def forward(chunk: bytes) -> bool:
        if flow.write_paused or is_closing() or not admits(chunk):
            return False
        write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        return True

    response.stream.connection.shortcut = forward
