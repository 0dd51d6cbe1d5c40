"""A client's connection: uvicorn's fastest parser, with what a proxy needs and it lacks.

- A limit on the head, and on the time that an idle connection or an unfinished head may take.
- `Upgrade` is never taken up, and the request keeps its body.
- A client that leaves cancels its request at once.
- An app that returns with its response unfinished aborts the connection.
"""

import asyncio
import re
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from ..telemetry.record import Observer, Record
from . import headers
from .apis import choose_api, name_endpoint
from .failures import Failure, GatewayError
from .readers import record_failure

HEAD_LIMIT = 64 * 1024
LINGER_SECONDS = 2


class ClientConnection(HttpToolsProtocol):
    _running: tuple[RequestResponseCycle, asyncio.Task[Any]] | None = None
    _head_bytes = 0  # read since the parser last finished a head or gave a piece of body
    _in_body = False
    _refused = False
    url = b""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._close_after(self.timeout_keep_alive)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._unset_keepalive_if_required()
        if self._running and not self._running[0].response_complete:
            cycle, task = self._running
            cycle.disconnected = True
            task.cancel(Failure.CLIENT_LEFT)

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        while data and not self._refused:
            try:
                self.parser.feed_data(data)
                data = b""
            except httptools.HttpParserUpgrade as upgrade:
                data = self._decline_upgrade() + data[upgrade.args[0] :]
            except httptools.HttpParserError as error:
                cause = error.__context__
                invalid = GatewayError(Failure.BAD_REQUEST, "it is not valid HTTP/1.1")
                self._refuse(cause if isinstance(cause, GatewayError) else invalid)
        if self._head_bytes > HEAD_LIMIT and not self._refused:
            self._refuse(GatewayError(Failure.HEADERS_TOO_LARGE))

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._in_body:  # a trailer must not join the headers
            super().on_header(name, value)

    def on_headers_complete(self) -> None:
        if len(self.url) + sum([len(name) + len(value) + 4 for name, value in self.headers]) > HEAD_LIMIT:
            raise GatewayError(Failure.HEADERS_TOO_LARGE)
        self._head_bytes = 0
        if not self.parser.should_upgrade():
            super().on_headers_complete()
            self._in_body = True
            self._unset_keepalive_if_required()
        elif self.parser.get_method() == b"CONNECT":
            raise GatewayError(Failure.BAD_REQUEST, "this is not a forward proxy")

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if self._in_body:
            self._in_body = False
            super().on_message_complete()
            if not self.pipeline:
                # uvicorn leaves reading paused after a large body, and would not see the client leave.
                self.flow.resume_reading()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        task = self.loop.create_task(self._serve(cycle))
        task.add_done_callback(self.tasks.discard)
        self.tasks.add(task)

    async def _serve(self, cycle: RequestResponseCycle) -> None:
        # Set from inside: a task that is cancelled before its first step would never be logged.
        task = asyncio.current_task()
        assert task
        self._running = cycle, task
        try:
            await self.app(cycle.scope, cycle.receive, cycle.send)
        finally:
            cycle.on_response = lambda: None  # breaks a reference cycle, as uvicorn does
            if self._running and self._running[0] is cycle:
                self._running = None
            if not cycle.response_complete:
                # close() delivers what was written, but would wait for ever on a client that has stopped.
                (self.transport.abort if self.flow.write_paused else self.transport.close)()

    def _decline_upgrade(self) -> bytes:
        """The parser has stopped short of the body. Returns the head, defused, for a new one."""
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        self.parser = httptools.HttpRequestParser(self)
        lines = [b"%s %s HTTP/%s" % (method, self.url, version)]
        for name, value in self.headers:
            is_connection = name in (b"connection", b"proxy-connection")
            lines.append(name + b": " + (re.sub(rb"(?i)upgrade", b"te", value) if is_connection else value))
        return b"\r\n".join([*lines, b"", b""])

    def _refuse(self, error: GatewayError) -> None:
        """Answer a request that the app will never see whole."""
        self._refused = True
        is_open = self.cycle is not None and not self.cycle.response_complete
        if self.cycle and (self.cycle.response_started if self._in_body else is_open):
            self.transport.close()  # an answer now would land inside another, or after it
            return
        method = self.parser.get_method().decode() if self.url else ""
        path = self.url.partition(b"?")[0].decode(errors="replace") if self.url.startswith(b"/") else ""
        by_name = headers.index(self.headers or [])
        body = error.format_body(choose_api(path, by_name))
        head = b"content-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n\r\n" % len(
            body
        )
        self.transport.write(STATUS_LINE[error.failure.status] + head + body)
        if is_open:
            self.transport.close()  # which cancels the request, and so logs it
            return
        record = Record(method, path, name_endpoint(method, path), by_name)
        record_failure(record, error)
        observer: Observer = self.app_state["observer"]
        observer.finish(record)
        # Closing on unread bytes sends a reset, which can overtake the answer.
        self.transport.write_eof()
        self._close_after(LINGER_SECONDS)

    def _close_after(self, seconds: float) -> None:
        self._unset_keepalive_if_required()
        self.timeout_keep_alive_task = self.loop.call_later(seconds, self.timeout_keep_alive_handler)
