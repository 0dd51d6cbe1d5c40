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
    def __init__(
        self,
        gateway: Gateway,
        arrival: Arrival,
        watchdog: Watchdog,
        answer: ResponseHead,
        reply: Reply,
        hides_usage: bool,
    ) -> None:
        self._gateway, self._arrival, self._watchdog = gateway, arrival, watchdog
        self._answer, self._reply = answer, reply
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
        is_stream = self._answer.mode == "stream"
        self._gateway.open_streams += is_stream
        try:
            # A head waits if it describes the body's bytes, or if a 502 may still take its place.
            if not self._may_hold_body and headers.BODY_HEADERS.isdisjoint(self._answer.headers):
                await self._reply.send_head()
            await self._pass_body(scope, response)
            await self._end_body()
        finally:
            self._gateway.open_streams -= is_stream
            self._lease.release()

    def break_off(self, error: GatewayError) -> Record | None:
        """The last record of a response that `run` did not finish. None if it has been made already."""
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
        answer, has_room = self._answer, self._lease.resize
        match = answer.upstream.shapes.match(
            self._arrival.requested, mode, headers.make_getter(answer.headers)
        )
        judge, may_mark = match.judge, match.may_mark
        if self._arrival.record.path != MESSAGES:
            judge, may_mark = _judge_other_path, False
        if mode == "json":
            self._may_hold_body = may_mark
            return MessageFilter(judge, may_mark=may_mark, has_room=has_room)
        output_only = self._gateway.settings.output_only_deltas
        return StreamFilter(judge, may_mark=may_mark, has_room=has_room, output_only_deltas=output_only)

    async def _pass_body(self, scope: Scope, response: httpx.Response) -> None:
        reply, watchdog, ledger = self._reply, self._watchdog, self._gateway.ledger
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
        last = self._filter.close(Ending.CLEAN)
        self._watchdog.wait_for(Awaited.CLIENT)
        self._tell_registry(last.reading)
        record, self._is_recorded = self._record(last.reading), True
        if stored := self._gateway.close_row(record):
            await stored
        if not last.must_abort:
            await self._reply.end(last.output, is_verbatim=last.is_verbatim)

    def _can_skip(self, chunk: bytes) -> bool:
        self._watchdog.quiet_rounds = 0
        return self._filter.can_skip(chunk)

    def _tell_registry(self, reading: Reading) -> None:
        """This comes before the client has the answer, so that its next request meets the result."""
        if reading.verdict.shape_id and not self._has_told_registry:
            self._has_told_registry = True
            self._answer.upstream.shapes.observe(reading.verdict, reading.reported)

    def _record(self, reading: Reading) -> Record:
        return record_answer(
            self._arrival, self._answer, reading, self._reply.first_byte_at, self._gateway.replays
        )


def _judge_other_path(reported: Reported, counts: Counts) -> Verdict:
    return Verdict(Outcome.UNMEASURED_REQUEST, f"only {MESSAGES} is measured")
