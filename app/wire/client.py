"""A client's connection: uvicorn's fastest parser, with what a proxy needs and it lacks.

- A limit on the size of the head (the request line and headers), and timeouts for it and for idleness.
- A request with `Upgrade` reaches the app as plain HTTP, with its body. websocket.py may then take over.
- A client that leaves cancels its request at once. One that only half-closes gets its answer.
- An app that returns with its response unfinished aborts the connection.
"""

import asyncio
import re
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple, TypeAlias, cast

import httptools
from typing_extensions import override
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from .sending import SENDER, Sender

HEAD_LIMIT = 64 * 1024
LINGER_SECONDS = 2
UPLOAD_LINGER_SECONDS = 30
LAST_CALL_SECONDS = 0.5
FIRST_LOOK_SECONDS = 0.002
LONGEST_LOOK_SECONDS = 0.5
CLIENT_LEFT = "the client left"  # the message with which its request is cancelled
EXPLAINER = "explain_refusal"  # the key of an Explainer in the lifespan's state


class Refused(NamedTuple):
    """A request that can't be handed to the app."""

    status: int
    detail: str | None
    method: str
    path: str
    headers: list[tuple[bytes, bytes]]
    is_known_to_app: bool  # its head was good, and its body is not


# Returns the JSON body of the error response.
Explainer: TypeAlias = Callable[[Refused], bytes]


class _BadHead(Exception):
    def __init__(self, status: int, detail: str | None = None) -> None:
        self.status = status
        self.detail = detail


class ClientConnection(HttpToolsProtocol):
    _running: tuple[RequestResponseCycle, asyncio.Task[Any]] | None = None
    _sender: Sender | None = None  # of the request that is being served
    _head_bytes = 0  # read since the parser last finished a head or gave a piece of body
    _in_body = False
    _refused = False
    _idle_timer: asyncio.TimerHandle | None = None
    _on_shutdown: Callable[[], None] | None = None
    url = b""

    @override
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        """Set the connection up, and start the timer that closes it if no request comes."""
        super().connection_made(transport)
        self._close_when_idle_for(self.timeout_keep_alive)

    @override
    def connection_lost(self, exc: Exception | None) -> None:
        """Stop the idle timer, and cancel the running request with CLIENT_LEFT if it is unfinished."""
        super().connection_lost(exc)
        self._on_shutdown = None
        if self._idle_timer:
            self._idle_timer.cancel()
        if self._running and not self._running[0].response_complete:
            cycle, task = self._running
            cycle.disconnected = True
            task.cancel(CLIENT_LEFT)

    @override
    def eof_received(self) -> bool:  # type: ignore[override]
        """Return whether to keep the connection: yes if the client may only have half-closed it.

        In that case the connection ends after this response, and is polled to see if the client has left.
        """
        if not self._sender or self.cycle.response_started or self._in_body or self._refused or self.pipeline:
            return False
        self.cycle.keep_alive = self.cycle.waiting_for_100_continue = False
        self._watch_for_reset(FIRST_LOOK_SECONDS)
        return True

    @override
    def data_received(self, data: bytes) -> None:
        """Feed the bytes to the HTTP parser. Answer invalid HTTP with 400, and oversized headers with 431.

        A request that asks for an upgrade is parsed again as an ordinary one.
        """
        self._head_bytes += len(data)
        while data and not self._refused:
            try:
                self.parser.feed_data(data)
                data = b""
            except httptools.HttpParserUpgrade as upgrade:
                data = self._restart_without_upgrade() + data[upgrade.args[0] :]
            except httptools.HttpParserError as error:
                cause = error.__context__
                if not isinstance(cause, _BadHead):
                    cause = _BadHead(400, "it is not valid HTTP/1.1")
                self._refuse(cause)
        if self._head_bytes > HEAD_LIMIT and not self._refused:
            self._refuse(_BadHead(431))

    @override
    def on_header(self, name: bytes, value: bytes) -> None:
        """Store a header under its lower-case name, and note `Expect: 100-continue`. Ignore a trailer."""
        if self._in_body:
            return  # a trailer must not join the headers
        name = name.lower()
        value = value.rstrip(b" \t")
        self.headers.append((name, value))
        if name == b"expect":
            self.expect_100_continue = value.lower() == b"100-continue"

    @override
    def on_headers_complete(self) -> None:
        """Start or queue the request, unless it asks for an upgrade. Refuse CONNECT and oversized headers."""
        if len(self.url) + sum(map(len, chain(*self.headers))) + 4 * len(self.headers) > HEAD_LIMIT:
            raise _BadHead(431)
        self._head_bytes = 0
        if not self.parser.should_upgrade():
            super().on_headers_complete()
            self._in_body = True
        elif self.parser.get_method() == b"CONNECT":
            raise _BadHead(400, "this is not a forward proxy")

    @override
    def on_body(self, body: bytes) -> None:
        """Pass a piece of the body on to the app, and reset the count of bytes that HEAD_LIMIT bounds."""
        self._head_bytes = 0
        super().on_body(body)

    @override
    def on_message_complete(self) -> None:
        """Tell the app that the body has ended, and resume reading unless another request is queued."""
        if self._in_body:
            self._in_body = False
            super().on_message_complete()
            if not self.pipeline:
                # uvicorn leaves reading paused after a large body, and would not see the client leave.
                self.flow.resume_reading()

    @override
    def on_response_complete(self) -> None:
        """Close the connection if it is not kept alive. Else start a queued request, or wait for the next.

        If the client is still uploading, the close waits a while, so that the client gets to see the
        response.
        """
        assert self._running
        cycle = self._running[0]
        if not cycle.keep_alive and cycle.more_body:
            self._linger(UPLOAD_LINGER_SECONDS)
        elif not cycle.keep_alive:
            self.transport.close()
        elif self.pipeline:
            super().on_response_complete()
        else:
            self.flow.resume_reading()
            self._idle_since = self.loop.time()

    @override
    def shutdown(self) -> None:
        """Close the connection after its current response, or after a short wait if it is idle.

        A request may be on its way over an idle connection, and closing at once would reset it.

        If the connection was handed over, also call that protocol's `on_shutdown`.
        """
        self.deadline = 0  # any further response closes the connection
        if self.cycle and not self.cycle.response_started:
            self.cycle.keep_alive = False
        self._close_when_idle_for(LAST_CALL_SECONDS)
        if self._on_shutdown:
            self._on_shutdown()

    def hand_over(self, on_shutdown: Callable[[], None]) -> None:
        """Give the connection to another protocol, which must still call `connection_lost`.

        `on_shutdown` is called when the server begins to stop, or at once if it has begun.
        """
        self._running = None
        self._on_shutdown = on_shutdown
        if not self.deadline:
            on_shutdown()

    @override
    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        """Start a task that serves the request, with our `Sender` in place of uvicorn's `send`."""
        self._sender = Sender(cycle)
        self.tasks.add(self.loop.create_task(self._serve(cycle, self._sender)))

    async def _serve(self, cycle: RequestResponseCycle, sender: Sender) -> None:
        """Run the app for one request, and abort the connection if it leaves the response unfinished."""
        # Set from inside: a task that is cancelled before its first step would never be logged.
        task = asyncio.current_task()
        scope = cast(dict[str, Any], cycle.scope)
        assert task
        self._running = (cycle, task)
        scope[SENDER] = sender
        try:
            await self.app(scope, cycle.receive, sender.send)
        finally:
            self.tasks.discard(task)
            del scope[SENDER], cycle.on_response  # both are parts of reference cycles
            if self._running and self._running[0] is cycle:
                self._running = None
            if self._sender is sender:
                self._sender = None
            if not cycle.response_complete:
                self._abort(resets=scope["http_version"] == "1.0")

    def _watch_for_reset(self, seconds: float) -> None:
        """Poll a half-closed connection, and abort it if the client turns out to have left.

        Each poll sends one byte of the response, which a client that has left answers with a reset. A relay
        in between needs several bytes.
        """
        if not self._sender or self.transport.is_closing():
            return
        if self.transport.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            self.transport.abort()
            return
        self._sender.send_ahead()
        self.loop.call_later(seconds, self._watch_for_reset, min(seconds * 3, LONGEST_LOOK_SECONDS))

    def _abort(self, *, resets: bool) -> None:
        """Close the connection in the middle of a response, with a TCP reset if `resets`."""
        if resets:  # a close would pass for the end of the body
            with suppress(OSError, AttributeError):
                linger = struct.pack("ii", 1, 0)
                self.transport.get_extra_info("socket").setsockopt(
                    socket.SOL_SOCKET, socket.SO_LINGER, linger
                )
        # close() delivers what was written, but would wait for ever on a client that has stopped.
        if self.flow.write_paused:
            self.transport.abort()
        else:
            self.transport.close()

    def _restart_without_upgrade(self) -> bytes:
        """Start a new parser, and return the request's head for it without `upgrade` in Connection.

        The parser would otherwise stop before the body of a request that asks for an upgrade.
        """
        method = self.parser.get_method()
        version = self.parser.get_http_version().encode()
        self.parser = httptools.HttpRequestParser(self)
        lines = [b"%s %s HTTP/%s" % (method, self.url, version)]
        for name, value in self.headers:
            is_connection = name in (b"connection", b"proxy-connection")
            new_value = re.sub(rb"(?i)upgrade", b"te", value) if is_connection else value
            lines.append(name + b": " + new_value)
        return b"\r\n".join([*lines, b"", b""])

    def _refuse(self, fault: _BadHead) -> None:
        """Answer a malformed or oversized request with an error, and close the connection.

        The app's explainer records it and writes the error's body. If a response is under way, only close.
        """
        self._refused = True
        is_open = self.cycle is not None and not self.cycle.response_complete
        has_started = self.cycle is not None and self.cycle.response_started
        is_answering = has_started if self._in_body else is_open
        if is_answering:
            self.transport.close()  # an answer now would land inside another, or after it
            return
        method = self.parser.get_method().decode() if self.url else ""
        path = self.url.partition(b"?")[0].decode(errors="replace") if self.url.startswith(b"/") else ""
        explain: Explainer = self.app_state[EXPLAINER]
        body = explain(Refused(fault.status, fault.detail, method, path, self.headers or [], is_open))
        head = b"content-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n" % len(body)
        self.transport.write(STATUS_LINE[fault.status] + head + b"\r\n" + body)
        if is_open:
            self.transport.close()  # which cancels the request, and so logs it
            return
        self._linger(LINGER_SECONDS)

    def _linger(self, seconds: float) -> None:
        """End the output, and discard input for up to `seconds` before closing.

        Closing with unread input sends a reset, which can overtake the response.
        """
        self._refused = True
        self.transport.write_eof()
        self.flow.resume_reading()
        self._close_when_idle_for(min(seconds, self._idle_seconds))

    def _close_when_idle_for(self, seconds: float) -> None:
        """Restart the idle timer, with this many seconds as its limit from now on."""
        self._idle_since = self.loop.time()
        self._idle_seconds = seconds
        self._check_idleness()

    def _check_idleness(self) -> None:
        """Close the connection if it has been idle for too long, or else schedule the next check.

        One timer serves all of a connection's requests, where uvicorn makes and cancels one for each.
        """
        if self._idle_timer:
            self._idle_timer.cancel()
        remaining = self._idle_seconds
        if not self.cycle or self.cycle.response_complete:
            remaining -= self.loop.time() - self._idle_since
        if remaining > 0:
            self._idle_timer = self.loop.call_later(remaining, self._check_idleness)
        else:
            self.transport.close()
