"""One WebSocket after the upstream's 101: pass its messages both ways, and close it.

On the Responses path, `socket_records.py` reads each message before it is forwarded.
Any other socket is not read, and its handshake's record stands for all of it.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import monotonic

import httpx
from msgspec import structs
from starlette.types import Scope

from ..usage.charges import FREE, UNCOUNTED, MeteredUsage
from ..usage.filters import Reading
from ..usage.responses_socket import may_matter_on_socket
from ..usage.verdicts import Outcome, Verdict
from ..wire.client import LINGER_SECONDS
from ..wire.websocket import MessageTooLarge, NoRoomForMessage, Peer, take_client, take_upstream
from .arrival import Arrival
from .failures import Failure, GatewayError, explain
from .gateway import Gateway
from .memory import Lease
from .recording import record_answer
from .socket_records import SocketRecords
from .upstream import ResponseHead
from .watchdog import STALLED_UPLOAD_SECONDS, Awaited, Watchdog

GOING_AWAY = 1001
INTERNAL_ERROR = 1011
# RFC 6455, section 7.4. OpenAI's SDK can reconnect after 1011, 1012 and 1013.
_CLOSE_CODES = {
    Failure.CLIENT_STALLED: 1008,
    Failure.TOO_MANY_RESPONSES: 1008,
    Failure.MESSAGE_TOO_LARGE: 1009,
    Failure.DRAINED: 1012,
    Failure.SHUTTING_DOWN: 1012,
    Failure.NO_LEDGER: 1013,
    Failure.NO_ROOM: 1013,
}
_WIRE_FAILURES: dict[type, Failure] = {
    MessageTooLarge: Failure.MESSAGE_TOO_LARGE,
    NoRoomForMessage: Failure.NO_ROOM,
    TimeoutError: Failure.CLIENT_STALLED,
}


class SocketRelay:
    """Passes one WebSocket's messages in both directions. `records` is None if they are not read."""

    _client: Peer
    _upstream: Peer

    def __init__(
        self,
        gateway: Gateway,
        handshake: Arrival,
        watchdog: Watchdog,
        answer: ResponseHead,
        records: SocketRecords | None,
    ) -> None:
        self._gateway = gateway
        self._handshake = handshake
        self._watchdog = watchdog
        self._answer = answer
        self._records = records
        self._opened_at = monotonic()
        self._is_draining = False
        self._first_to_close: Peer | None = None
        # The result is None if a peer ends the socket, or the error with which the gateway ends it.
        self._ending: asyncio.Future[GatewayError | None] = asyncio.get_running_loop().create_future()

    async def run(self, scope: Scope, response: httpx.Response) -> None:
        """Relay messages until either side ends the socket, then close both connections.

        Call it after starting the 101 response. Once the socket is open, it raises nothing.
        """
        gateway = self._gateway
        self._client = await take_client(scope, Lease(gateway.memory).resize, self._drain)
        self._client.stall_seconds = min(gateway.settings.read_timeout, STALLED_UPLOAD_SECONDS)
        self._upstream = take_upstream(response, Lease(gateway.memory).resize)
        self._upstream.open_shortcut(self._client, self._can_skip)
        if self._records:
            self._record_handshake(FREE)
        self._watch_upstream()
        tasks = [asyncio.create_task(self._repeat(step)) for step in (self._pass_request, self._pass_event)]
        try:
            error = await self._ending
        except asyncio.CancelledError as cause:
            error = explain(cause, self._watchdog.tripped)
        for task in tasks:
            task.cancel()
        self._close(error)
        with suppress(asyncio.CancelledError):
            await asyncio.gather(self._client.close(), self._upstream.close())

    async def _repeat(self, pass_message: Callable[[], Awaitable[bool]]) -> None:
        """Call `pass_message` until it returns False or fails, and then end the socket."""
        try:
            while await pass_message():
                pass
            self._end(None)
        except Exception as cause:
            failure = _WIRE_FAILURES.get(type(cause))
            error = GatewayError(failure) if failure else explain(cause, None)
            self._end(error)

    async def _pass_request(self) -> bool:
        """Forward one message from the client. Return False if no more can come."""
        message = await self._client.receive(is_read=self._records is not None)
        if not message:
            if self._first_to_close and self._client.is_writable:
                await asyncio.sleep(LINGER_SECONDS)  # it may still wait for the reply to its close frame
            self._first_to_close = self._first_to_close or self._client
            return False
        if message.is_close:
            self._first_to_close = self._first_to_close or self._client
        elif self._records and message.payload and self._upstream.is_writable:
            await self._records.take_request(message.payload)
            message.payload = None
            if self._watchdog.awaited is Awaited.NOBODY:
                self._watch_upstream()
        await self._upstream.send(message)
        return True

    async def _pass_event(self) -> bool:
        """Forward one message from the upstream. Return False if no more can come."""
        message = await self._upstream.receive(is_read=self._records is not None)
        if not message or message.is_close:
            self._first_to_close = self._first_to_close or self._upstream
        if not message:
            return False
        if not (self._records and message.payload):  # a ping must not restart the read timeout
            await self._client.send(message)
            return True
        self._watchdog.wait_for(Awaited.CLIENT)
        await self._records.take_event(message.payload)
        message.payload = None
        await self._client.send(message)
        self._watch_upstream()
        return True

    def _can_skip(self, frames: bytes) -> bool:
        """Restart the read timeout, and return whether these frames may be forwarded unread."""
        self._watchdog.quiet_rounds = 0
        return not (self._records and may_matter_on_socket(frames))

    def _watch_upstream(self) -> None:
        """Start --read-timeout if a response is owed. If none is open and the gateway is stopping, end."""
        is_busy = self._records and self._records.is_busy
        awaited = Awaited.UPSTREAM if is_busy else Awaited.NOBODY
        self._watchdog.wait_for(awaited)
        if self._is_draining and self._records and not (is_busy or self._records.has_open_rows):
            self._end(GatewayError(Failure.DRAINED))

    def _drain(self) -> None:
        """Note that the gateway is stopping, so that the socket ends once no response is running."""
        self._is_draining = True
        if self._watchdog.awaited is Awaited.NOBODY:
            self._watch_upstream()

    def _end(self, error: GatewayError | None) -> None:
        """Tell `run` to close the socket. Only the first call counts."""
        if not self._ending.done():
            self._ending.set_result(error)

    def _close(self, error: GatewayError | None) -> None:
        """Store the last records, and end the output to both peers.

        A close frame is added only with an `error`, so a dropped connection reaches the other peer as one.
        """
        self._watchdog.wait_for(Awaited.NOBODY)
        if not self._records:
            self._record_handshake(UNCOUNTED, error)
        elif self._first_to_close is self._client:
            self._records.break_off(error or GatewayError(Failure.CLIENT_LEFT))
        else:
            self._records.break_off(error or GatewayError(Failure.UPSTREAM_FAILED, "it closed the socket"))
        if error:
            reason = f"usage-gateway: {error.failure.summary}"
            self._client.end(_CLOSE_CODES.get(error.failure, INTERNAL_ERROR), reason)
            self._upstream.end(GOING_AWAY, reason)
        else:
            self._client.end()
            self._upstream.end()

    def _record_handshake(self, metered: MeteredUsage, error: GatewayError | None = None) -> None:
        """Store the final record of the handshake request."""
        reading = Reading(Verdict(Outcome.PASSTHROUGH), metered, is_whole=error is None)
        record = record_answer(self._handshake, self._answer, reading, self._opened_at, self._gateway.replays)
        if error:
            record = structs.replace(record, reason=str(error))
        self._gateway.close_row(record)
