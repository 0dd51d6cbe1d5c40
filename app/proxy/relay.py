"""The request path: route it, send it, pass the response back through a reader, report it.

A client that leaves, a silent peer and a shutdown all arrive as the cancellation of this task.
Returning with a response unfinished aborts the client's connection (see `connection.py`).
"""

import asyncio
import logging
import traceback
from collections.abc import Awaitable
from dataclasses import dataclass
from time import monotonic
from typing import cast

import httpx
from starlette.types import Receive, Scope, Send

from ..telemetry.record import Observer, Record
from ..usage.catalog import Catalog
from ..usage.reader import Reader
from . import headers
from .apis import MESSAGES, OTHER, choose_api, name_endpoint
from .failures import Failure, GatewayError
from .readers import choose_reader, read_mode, record_failure
from .routing import Routes
from .upload import Upload
from .watchdog import Watchdog

logger = logging.getLogger(__name__)


@dataclass
class Gateway:
    """The ASGI app, and all that requests share."""

    routes: Routes
    catalog: Catalog
    transport: httpx.AsyncBaseTransport
    observer: Observer
    read_timeout: float

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        return _Exchange(self, scope, receive, send).run()


class _Exchange:
    def __init__(self, gateway: Gateway, scope: Scope, receive: Receive, send: Send) -> None:
        self.gateway, self.scope, self.send = gateway, scope, send
        self.headers = headers.index(scope["headers"])
        self.api = choose_api(scope["path"], self.headers)
        self.endpoint = name_endpoint(scope["method"], scope["path"])
        self.record = Record(scope["method"], scope["path"], self.endpoint, self.headers)
        self.watchdog = Watchdog(gateway.read_timeout)
        self.upload = Upload(receive, self.watchdog, names_model=self.endpoint not in (MESSAGES, OTHER))
        self.reader: Reader | None = None

    async def run(self) -> None:
        error = None
        try:
            response = await self.gateway.transport.handle_async_request(await self._build_request())
            try:
                await self._relay(response)
            finally:
                await response.aclose()
        except (Exception, asyncio.CancelledError) as cause:
            error = self._explain(cause)
        self.watchdog.stop()
        try:
            if error:
                await self._fail(error)
        finally:
            self.record.model = self.upload.requested.model
            self.gateway.observer.finish(self.record)

    async def _build_request(self) -> httpx.Request:
        scope = self.scope
        url, target = self.gateway.routes.locate(self.api, scope["raw_path"], scope["query_string"])
        if b"websocket" in self.headers.get(b"upgrade", b"").lower():
            raise GatewayError(Failure.WEBSOCKET)
        forwarded = headers.for_upstream(scope["headers"], self.headers, reads_usage=self.endpoint != OTHER)
        if self.endpoint == MESSAGES:
            await self.upload.read_whole(int(self.headers.get(b"content-length", 0)))
        else:
            await self.upload.read_start()
        if b"content-length" in self.headers or b"transfer-encoding" in self.headers:
            forwarded.append(self.upload.frame(self.headers.get(b"content-length")))
        body = self.upload.as_stream()
        return httpx.Request(
            scope["method"], url, headers=forwarded, stream=body, extensions={"target": target}
        )

    async def _relay(self, response: httpx.Response) -> None:
        record, watchdog, send, status = self.record, self.watchdog, self.send, response.status_code
        received = [(name.lower(), value) for name, value in response.headers.raw]
        by_name = headers.index(received)
        head = headers.for_client(status, received, by_name)
        record.mode = read_mode(by_name)
        if record.mode == "stream":
            self.gateway.observer.open_stream()
        record.request_id = by_name.get(b"request-id") or by_name.get(b"x-request-id")
        reader = self.reader = choose_reader(
            self.endpoint, self.upload.requested, status, record.mode, by_name, self.gateway.catalog
        )

        # The head waits only if it describes bytes that may yet change.
        if not reader.may_rewrite or (record.mode == "stream" and headers.BODY_HEADERS.isdisjoint(by_name)):
            await self._send_head(status, head)
        watchdog.wait_for_upstream()
        async for chunk in cast(httpx.AsyncByteStream, response.stream):
            if output := reader.feed(chunk):
                watchdog.wait_for_reader()
                if record.first_byte_at is None:
                    await self._begin_body(status, head, reader)
                await send({"type": "http.response.body", "body": output, "more_body": True})
            if reader.must_abort:
                break
            watchdog.wait_for_upstream()

        output = reader.finish()
        watchdog.wait_for_reader()
        if record.first_byte_at is None:
            await self._begin_body(status, head, reader, None if reader.must_abort else len(output))
        await send({"type": "http.response.body", "body": output, "more_body": reader.must_abort})
        record.take_reading(reader, complete=reader.is_whole())

    async def _begin_body(
        self, status: int, head: headers.Headers, reader: Reader, length: int | None = None
    ) -> None:
        self.record.first_byte_at = monotonic()
        if self.record.status is not None:
            return
        if reader.may_rewrite:
            head = headers.without(head, headers.BODY_HEADERS)
            if length is not None:
                head.append((b"content-length", b"%d" % length))
        await self._send_head(status, head)

    async def _send_head(self, status: int, head: headers.Headers) -> None:
        await self.send({"type": "http.response.start", "status": status, "headers": head})
        self.record.status = status

    def _explain(self, cause: BaseException) -> GatewayError:
        match cause:
            case GatewayError():
                return GatewayError(cause.failure, cause.detail)  # a fresh one holds no frames
            case asyncio.CancelledError() if Failure.CLIENT_LEFT in cause.args:
                return GatewayError(Failure.CLIENT_LEFT)
            case asyncio.CancelledError():
                return GatewayError(self.watchdog.tripped or Failure.SHUTTING_DOWN)
            case httpx.ConnectTimeout():
                return GatewayError(Failure.NO_CONNECTION)
            case httpx.TimeoutException():
                return GatewayError(Failure.UPSTREAM_SILENT)
            case httpx.TransportError():
                return GatewayError(Failure.UPSTREAM_FAILED, str(cause))
        # Frames and type only: an exception's text can hold the caller's key.
        frames = "".join(traceback.format_tb(cause.__traceback__))
        logger.error("internal error, %s, at:\n%s", type(cause).__name__, frames)
        return GatewayError(Failure.BUG)

    async def _fail(self, error: GatewayError) -> None:
        record, reader, failure = self.record, self.reader, error.failure
        if reader and record.status is not None:
            # SDKs hang up on a stream's last event, without waiting for the body to end.
            record.take_reading(reader, complete=reader.saw_end and reader.is_whole())
            if not record.complete:
                record.verdict = record.verdict._replace(reason=str(error))
            return
        record_failure(record, error)
        if failure is Failure.CLIENT_LEFT:
            return
        body = error.format_body(self.api)
        head = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        # The rest of a body is normally read and dropped, so that the client gets to see the answer.
        if not self.upload.is_received and (b"expect" in self.headers or failure is Failure.CLIENT_STALLED):
            head.append((b"connection", b"close"))
        await self._send_head(failure.status, head)
        await self.send({"type": "http.response.body", "body": body})
