"""One request: route it, open its row in the ledger, send it, and hand its response to `relay.py`.

A WebSocket's handshake is such a request too. If the upstream accepts it, `websocket.py` takes over.

A client that leaves, a silent peer and a shutdown all arrive as the cancellation of this task.
Returning with a response unfinished aborts the client's connection.
"""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from typing import cast

import httpx
from msgspec import structs
from starlette.types import Receive, Scope, Send

from ..records.record import Record
from ..usage.filters import read_mode
from ..wire.messages import ON_INTERIM, Headers, build_request, get_headers
from ..wire.sending import SENDER
from . import headers
from .apis import (
    CHAT,
    COSTS_NOTHING,
    NAMES_MODEL,
    RESPONSES,
    UNREAD_ANSWERS,
    Operation,
    RequestKind,
    find_operation,
    find_twin,
)
from .arrival import Arrival
from .failures import Failure, GatewayError, explain
from .gateway import Gateway
from .memory import Lease
from .recording import record_failure
from .relay import Relay
from .reply import Reply, Stage
from .socket_records import SocketRecords
from .upload import Upload
from .upstream import BASE_URL_HINT, ResponseHead, Upstream, check_path


class Proxy:
    """The ASGI app behind each route that is forwarded."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    def __call__(self, scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        return Exchange(self._gateway, scope, receive, send).run()


class Exchange:
    """One request and its response."""

    def __init__(self, gateway: Gateway, scope: Scope, receive: Receive, send: Send) -> None:
        """Choose the request's API and upstream, make its opening record, and start its watchdog."""
        self.gateway = gateway
        self.scope = scope
        self.headers = headers.index(scope["headers"])
        operation = find_operation(scope["method"], scope["path"])
        self.api = operation.choose_api(self.headers)
        self.is_under_v1 = scope["raw_path"].startswith(b"/v1/")
        self.upstream = gateway.upstreams.get(self.api) if self.is_under_v1 else gateway.root_upstream
        self.arrival = Arrival(
            operation, self.headers, self.upstream, gateway.tenant_header, gateway.tag_headers
        )
        self.watchdog = gateway.watchdogs.start()
        self.upload = Upload(self.arrival, receive, self.watchdog, Lease(gateway.memory))
        self.reply = Reply(send)

    async def run(self) -> None:
        """Forward the request and relay its response. On any failure, record it and tell the client.

        The request's first row is committed to the ledger before anything is forwarded.
        """
        is_forwarded = False
        relay = None
        error = None
        try:
            upstream = self._route()
            request = await self._build_request(upstream)
            ledger = self.gateway.ledger
            if ledger and not await ledger.begin(self.arrival.record):
                raise GatewayError(Failure.NO_LEDGER)
            is_forwarded = True
            response = await upstream.transport.handle_async_request(request)
            del request  # it holds the prompt, and the response may stay open for an hour
            try:
                if response.status_code == 101 and self._asks_for_socket():
                    await self._relay_socket(upstream, response)
                else:
                    relay = self._create_relay(upstream, response)
                    await relay.run(self.scope, response)
            finally:
                await cast(httpx.AsyncByteStream, response.stream).aclose()
        except (Exception, asyncio.CancelledError) as cause:
            error = explain(cause, self.watchdog.tripped)
        self.gateway.watchdogs.stop(self.watchdog)
        self.upload.release()
        if error is None:
            return
        record = relay.break_off(error) if relay else self._record_failure(error, is_forwarded)
        stored = self.gateway.close_row(record) if record else None
        if stored:
            with suppress(asyncio.CancelledError):  # the client must still get its answer
                await stored
        if self.reply.stage is Stage.NOT_BEGUN and error.failure is not Failure.CLIENT_LEFT:
            await self._send_error(error)

    def _route(self) -> Upstream:
        """Return the upstream for this request. Raises GatewayError if the path is bad or has none."""
        check_path(self.scope["raw_path"])
        if not self.is_under_v1 and not self._is_open():
            raise GatewayError(Failure.NOT_FOUND, f"{BASE_URL_HINT}; --pass-path opens other paths")
        if not self.upstream:
            flags = f"--upstream; {BASE_URL_HINT}"
            if self.is_under_v1:
                flags = f"--{self.api}-upstream or --upstream"
            raise GatewayError(Failure.NOT_FOUND, f"start the gateway with {flags}")
        return self.upstream

    def _is_open(self) -> bool:
        """Return whether this path outside /v1/ may be forwarded.

        Most may not, since servers such as vLLM and Ollama keep unguarded controls there.
        """
        path = self.scope["raw_path"].decode(errors="replace")
        is_passed = any(f"{path}/".startswith(f"{prefix}/") for prefix in self.gateway.settings.pass_path)
        return is_passed or bool(find_twin(self.scope["method"], path))

    async def _build_request(self, upstream: Upstream) -> httpx.Request:
        """Read as much of the client's body as is needed first, and return the request for the upstream."""
        scope = self.scope
        upload = self.upload
        kind = self.arrival.kind
        url, target = upstream.locate(scope["raw_path"], scope["query_string"])
        length = self.headers.get(b"content-length")
        if kind is RequestKind.MESSAGE:
            await upload.read_whole(int(length or 0))
        elif self.arrival.record.endpoint == CHAT and self.gateway.settings.request_stream_usage:
            await upload.read_whole(int(length or 0))
            upload.ask_for_stream_usage()
        else:
            await upload.read_start(names_model=kind in NAMES_MODEL)

        reads_usage = kind not in UNREAD_ANSWERS
        head = [(b"host", upstream.host)]
        head += headers.for_upstream(scope["headers"], self.headers, reads_usage=reads_usage)
        if length is not None or b"transfer-encoding" in self.headers:
            head.append(upload.frame(length))
        if b"upgrade" in self.headers and self._asks_for_socket():
            head += headers.WEBSOCKET_UPGRADE
            if self._find_socket_operation():  # its messages are read, so they must not be compressed
                head = headers.without(head, headers.WEBSOCKET_EXTENSIONS)
        request = build_request(scope["method"], url, target, head, upload.as_stream())
        request.extensions[ON_INTERIM] = self._pass_interim
        return request

    def _pass_interim(self, status: int, received: Headers) -> None:
        """Forward a 1xx response, such as the 102 Processing that keeps a client from timing out."""
        self.watchdog.quiet_rounds = 0
        if sender := self.scope.get(SENDER):
            with suppress(GatewayError):  # one with an invalid header is left out
                sender.send_interim(status, headers.for_client_interim(received))

    def _asks_for_socket(self) -> bool:
        """Return whether the request is a WebSocket handshake that this server can take over.

        Only the gateway's own server can hand a connection over. Other kinds of upgrade are not forwarded.
        """
        is_bare_get = self.scope["method"] == "GET" and self.upload.is_received
        return is_bare_get and headers.names_websocket(self.headers) and SENDER in self.scope

    def _find_socket_operation(self) -> Operation | None:
        """Return the operation to record for each response on this socket, or None if it is not read."""
        operation = find_operation("POST", self.scope["path"].removesuffix("/"))
        return structs.replace(operation, method="GET") if operation.endpoint == RESPONSES else None

    async def _relay_socket(self, upstream: Upstream, response: httpx.Response) -> None:
        """Send the upstream's 101 to the client, and relay the WebSocket until it closes."""
        from .websocket import SocketRelay  # it loads `websockets`, which would slow every start

        received = get_headers(response)
        answer = ResponseHead(upstream, 101, None, headers.index(received))
        if not headers.names_websocket(answer.headers):
            raise GatewayError(Failure.UPSTREAM_FAILED, "it switched to a protocol other than WebSocket")
        operation = self._find_socket_operation()
        records = SocketRecords(self.gateway, operation, self.headers, answer) if operation else None
        await self.reply.switch_protocols(headers.for_client_interim(received) + headers.WEBSOCKET_UPGRADE)
        await SocketRelay(self.gateway, self.arrival, self.watchdog, answer, records).run(
            self.scope, response
        )

    def _create_relay(self, upstream: Upstream, response: httpx.Response) -> Relay:
        """Prepare the client's status and headers, and return the `Relay` for the response's body."""
        received = get_headers(response)
        by_name = headers.index(received)
        status = response.status_code
        head = headers.for_client(status, received, by_name)
        if b"location" in by_name:
            for index, (name, value) in enumerate(head):
                if name == b"location":
                    head[index] = (name, upstream.map_location(value))
        self.reply.prepare(status, head)
        answer = ResponseHead(upstream, status, read_mode(by_name.get(b"content-type", b"")), by_name)
        hides_usage = self.upload.has_added_stream_usage
        return Relay(self.gateway, self.arrival, self.watchdog, answer, self.reply, hides_usage)

    def _record_failure(self, error: GatewayError, is_forwarded: bool) -> Record:
        """Return the record of a request that failed before any response came."""
        may_have_cost = (
            is_forwarded
            and self.upload.is_received
            and self.arrival.kind not in COSTS_NOTHING
            and error.failure not in (Failure.UNREACHABLE, Failure.NO_CONNECTION)
        )
        return record_failure(self.arrival, error, may_have_cost=may_have_cost)

    async def _send_error(self, error: GatewayError) -> None:
        """Answer the client with the gateway's own error, in the format of the API that it called."""
        body = error.format_body(self.api)
        failure = error.failure
        head = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        if failure.is_temporary:
            head.append((b"retry-after", b"1"))
        # The rest of a body is normally read and dropped, so that the client gets to see the answer.
        if not self.upload.is_received and (b"expect" in self.headers or failure is Failure.CLIENT_STALLED):
            head.append((b"connection", b"close"))
        self.reply.prepare(failure.status, head)
        await self.reply.end(body)
