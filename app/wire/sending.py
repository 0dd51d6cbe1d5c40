"""The ASGI `send` of a request, in place of uvicorn's.

It writes a head together with the first piece of its body, which saves a system call on every answer,
and it sends an HTTP/1.0 client no chunks. The app must send only valid headers, with lower-case names.
"""

import asyncio
from collections.abc import Callable

from starlette.types import Message
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, RequestResponseCycle

from .messages import Headers, frame_chunk

SENDER = "usage_gateway.sender"  # its key in a request's scope
HEAD_START = b"HTTP/1.1 "  # of every response
JOINED_BYTES = 64 * 1024  # a larger piece is not copied to join it to the head


class Sender:
    __slots__ = ("_cycle", "_has_body", "_is_chunked", "_sent_ahead", "_start_signal", "_unsent_head")

    def __init__(self, cycle: RequestResponseCycle) -> None:
        self._cycle = cycle
        self._unsent_head = b""
        self._sent_ahead = 0
        self._has_body = cycle.scope["method"] != "HEAD"
        self._is_chunked = False
        self._start_signal: asyncio.Event | None = None

    async def send(self, message: Message) -> None:
        """Write one ASGI response message to the client. The headers wait for the body's first message."""
        cycle = self._cycle
        if cycle.flow.write_paused and not cycle.disconnected:
            await cycle.flow.drain()
        if cycle.disconnected or cycle.transport.is_closing():
            return
        if not cycle.response_started:
            self._start(message["status"], message["headers"])
            if self._start_signal:
                self._start_signal.set()
            return
        body = message.get("body", b"") if self._has_body else b""
        has_more = message.get("more_body")
        if self._is_chunked:
            pieces = [self._unsent_head, *frame_chunk(body, is_last=not has_more)]
        else:
            pieces = [self._unsent_head, body]
        self._unsent_head = b""
        if len(body) > JOINED_BYTES:
            cycle.transport.writelines(pieces)
        elif data := b"".join(pieces):
            cycle.transport.write(data)
        if not has_more:
            cycle.response_complete = True
            cycle.message_event.set()
            cycle.on_response()

    def send_interim(self, status: int, headers: Headers) -> None:
        """Write a 1xx response, unless the client speaks HTTP/1.0: RFC 9110, section 15.2."""
        cycle = self._cycle
        if cycle.scope["http_version"] != "1.0" and not cycle.transport.is_closing():
            lines = b"\r\n".join([*map(b": ".join, headers), b"\r\n"])
            cycle.transport.write(STATUS_LINE[status][self._sent_ahead :] + lines)
            self._sent_ahead = 0

    async def switch_protocols(self) -> asyncio.Transport:
        """Write the 101 response that the app has started, and return the connection."""
        cycle = self._cycle
        if not cycle.response_started:  # middleware may pass it on from another task
            self._start_signal = asyncio.Event()
            await self._start_signal.wait()
        head = self._unsent_head
        self._unsent_head = b""
        if head.startswith(STATUS_LINE[101]) and not cycle.transport.is_closing():
            cycle.transport.write(head)
        else:  # middleware has replaced it, or the client has closed its side
            cycle.transport.close()
        return cycle.transport

    def send_ahead(self) -> None:
        """Write the next byte of "HTTP/1.1 " before the response starts, to test if the client is there."""
        if not self._cycle.response_started and self._sent_ahead < len(HEAD_START):
            self._cycle.transport.write(HEAD_START[self._sent_ahead : self._sent_ahead + 1])
            self._sent_ahead += 1

    def make_direct_writer(self, admits: Callable[[bytes], bool]) -> Callable[[bytes], bool] | None:
        """Return a function that writes a chunk at once if the client keeps up and `admits` allows it.

        Return None if the response is not chunked, or its headers have not gone out.
        """
        if not self._is_chunked or self._unsent_head:
            return None
        flow = self._cycle.flow
        is_closing = self._cycle.transport.is_closing
        write = self._cycle.transport.write

        def write_directly(chunk: bytes) -> bool:
            if flow.write_paused or is_closing() or not admits(chunk):
                return False
            write(b"%x\r\n%b\r\n" % (len(chunk), chunk))  # as frame_chunk, without its call
            return True

        return write_directly

    def _start(self, status: int, headers: list[tuple[bytes, bytes]]) -> None:
        """Format the status line and headers, and keep them to send with the body's first piece."""
        cycle = self._cycle
        by_name = dict(headers)
        cycle.response_started = True
        cycle.waiting_for_100_continue = False
        lines = [*map(b": ".join, headers)]
        if b"connection" in by_name:  # the app sends only `close`, or `upgrade` with a 101
            cycle.keep_alive = False
        elif not cycle.keep_alive:
            lines.append(b"connection: close")
        if status in (101, 204, 304):
            self._has_body = False
        if self._has_body and b"content-length" not in by_name and cycle.scope["http_version"] != "1.0":
            self._is_chunked = True
            lines.append(b"transfer-encoding: chunked")
        self._unsent_head = STATUS_LINE[status][self._sent_ahead :] + b"\r\n".join([*lines, b"\r\n"])
