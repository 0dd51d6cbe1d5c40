"""One response: pass it to the client through a filter, and record it.

The ledger has an answer's counts before the client has the whole answer.
"""

import asyncio
from typing import cast

import httpx
from msgspec import structs
from starlette.types import Scope

from ..records.record import Record
from ..usage.buckets import Counts
from ..usage.filters import BodyFilter, Ending, Reading
from ..usage.message import MessageFilter
from ..usage.stream import StreamFilter
from ..usage.verdicts import Mode, Outcome, Reported, Verdict
from ..wire.shortcut import open_shortcut
from ..wire.transport import ResponseBody
from . import headers
from .apis import MESSAGES, choose_outcome
from .arrival import Arrival
from .failures import GatewayError
from .filtering import choose_filter
from .gateway import Gateway
from .memory import Lease
from .recording import record_answer
from .reply import Reply, Stage
from .upstream import ResponseHead
from .watchdog import Awaited, Watchdog


class Relay:
    """Passes one upstream response to the client."""

    def __init__(
        self,
        gateway: Gateway,
        arrival: Arrival,
        watchdog: Watchdog,
        answer: ResponseHead,
        reply: Reply,
        hides_usage: bool,
    ) -> None:
        """Choose the filter that reads the response's body, and set up its lease on the memory budget."""
        self._gateway = gateway
        self._arrival = arrival
        self._watchdog = watchdog
        self._answer = answer
        self._reply = reply
        # Room for all of a JSON body is reserved at once. Otherwise many large ones could fill
        # the budget with their first halves, and none of them would be read.
        length = int(answer.headers.get(b"content-length", 0)) if answer.mode == "json" else 0
        self._lease = Lease(gateway.memory, length)
        self._may_hold_body = False
        self._filter = choose_filter(
            arrival, answer, self._lease.resize, self._filter_messages, hides_usage=hides_usage
        )
        self._has_told_registry = False
        self._is_recorded = False

    async def run(self, scope: Scope, response: httpx.Response) -> None:
        """Send the response's headers and its filtered body to the client, and store its final record."""
        is_stream = self._answer.mode == "stream"
        self._gateway.open_streams += is_stream
        try:
            # Delay the headers if they have a length or a digest, since a rewritten body changes those.
            # Also delay them if a buffered body has begun to arrive, since it may still fail with a 502.
            if headers.BODY_HEADERS.isdisjoint(self._answer.headers) and (
                not self._may_hold_body or _is_body_late(response)
            ):
                await self._reply.send_head()
            await self._pass_body(scope, response)
            await self._end_body()
        finally:
            self._gateway.open_streams -= is_stream
            self._lease.release()

    def break_off(self, error: GatewayError) -> Record | None:
        """Return the final record of a response that `error` interrupted, or None if it has one already.

        It closes the filter, frees the body's memory and reports the verdict. The caller stores the record.
        """
        if self._is_recorded:
            return None
        reading = self._filter.close(Ending.BROKEN).reading
        self._lease.release()
        self._tell_registry(reading)
        record = self._record(reading)
        if self._reply.stage is Stage.NOT_BEGUN:  # the client gets the error in place of the response
            outcome = choose_outcome(self._arrival.kind, Outcome.ERROR)
            record = structs.replace(record, status=error.failure.status, outcome=outcome, complete=False)
        if self._reply.first_byte_at is None:
            record = structs.replace(record, ttfb_ms=None)
        # SDKs hang up on a stream's last event, without waiting for the body to end.
        return record if record.complete else structs.replace(record, reason=str(error))

    def _filter_messages(self, mode: Mode) -> BodyFilter:
        """Return the filter for a Messages response, with the shapes that match this request."""
        answer = self._answer
        has_room = self._lease.resize
        match = answer.upstream.shapes.match(
            self._arrival.requested, mode, headers.make_getter(answer.headers)
        )
        judge = match.judge
        may_mark = match.may_mark
        if self._arrival.record.path != MESSAGES:
            judge = _judge_other_path
            may_mark = False
        if mode == "json":
            self._may_hold_body = may_mark
            return MessageFilter(judge, may_mark=may_mark, has_room=has_room)
        output_only = self._gateway.settings.output_only_deltas
        return StreamFilter(judge, may_mark=may_mark, has_room=has_room, output_only_deltas=output_only)

    async def _pass_body(self, scope: Scope, response: httpx.Response) -> None:
        """Filter and forward each chunk. Store the counts before a chunk that may complete the answer."""
        reply = self._reply
        watchdog = self._watchdog
        ledger = self._gateway.ledger
        watchdog.wait_for(Awaited.UPSTREAM)
        async for chunk in cast(httpx.AsyncByteStream, response.stream):
            step = self._filter.feed(chunk)
            while step.is_unfinished:
                await asyncio.sleep(0)
                step = self._filter.feed(b"")
            watchdog.wait_for(Awaited.CLIENT)
            if step.reading:
                if step.reading.is_whole:
                    self._tell_registry(step.reading)
                if ledger:
                    await ledger.update(self._record(step.reading))
            if step.output:
                is_first = reply.stage is not Stage.IN_BODY
                is_read_json = self._answer.mode == "json" and not self._filter.can_skip(chunk)
                await reply.write(step.output, is_verbatim=step.is_verbatim, is_read_json=is_read_json)
                if is_first and self._answer.mode != "json":
                    open_shortcut(scope, response, self._can_skip)
            watchdog.wait_for(Awaited.UPSTREAM)

    async def _end_body(self) -> None:
        """Store the final record, then send the last bytes, unless the connection must be aborted."""
        last = self._filter.close(Ending.CLEAN)
        self._watchdog.wait_for(Awaited.CLIENT)
        self._tell_registry(last.reading)
        record = self._record(last.reading)
        self._is_recorded = True
        if stored := self._gateway.close_row(record):
            await stored
        if not last.must_abort:
            await self._reply.end(last.output, is_verbatim=last.is_verbatim)

    def _can_skip(self, chunk: bytes) -> bool:
        """Restart the read timeout, and return whether this chunk may bypass the filter."""
        self._watchdog.quiet_rounds = 0
        return self._filter.can_skip(chunk)

    def _tell_registry(self, reading: Reading) -> None:
        """Report the verdict to the shape registry, once, so that it can withdraw a contradicted shape.

        This happens before the client has the whole response, so that its next request sees the effect.
        """
        if reading.verdict.shape_id and not self._has_told_registry:
            self._has_told_registry = True
            self._answer.upstream.shapes.observe(reading.verdict, reading.reported)

    def _record(self, reading: Reading) -> Record:
        """Return the request's record with this reading, without storing it."""
        return record_answer(
            self._arrival, self._answer, reading, self._reply.first_byte_at, self._gateway.replays
        )


def _is_body_late(response: httpx.Response) -> bool:
    """Return whether the upstream sent its headers ahead of the body, as it may to keep a client waiting."""
    return isinstance(response.stream, ResponseBody) and response.stream.connection.is_awaiting_body


def _judge_other_path(reported: Reported, counts: Counts) -> Verdict:
    """Refuse the marker to a Messages response that came on a path other than /v1/messages."""
    return Verdict(Outcome.UNMEASURED_REQUEST, f"only {MESSAGES} is measured")
