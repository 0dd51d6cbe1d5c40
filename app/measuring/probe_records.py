"""Makes a probe's records with the code that makes a request's."""

from collections.abc import Awaitable, Callable

from msgspec import structs

from ..proxy.apis import find_operation
from ..proxy.arrival import Arrival
from ..proxy.failures import Failure, GatewayError
from ..proxy.filtering import choose_filter
from ..proxy.headers import index
from ..proxy.recording import record_answer, record_failure
from ..proxy.upstream import ResponseHead, Upstream
from ..records.record import PROBES_TENANT, Record
from ..shapes.model import Route
from ..usage.documents import fits_size_limit
from ..usage.filters import BodyFilter, Ending, Reading, read_mode
from ..usage.litellm import ReplayDetector
from ..usage.message import MessageFilter
from ..usage.request import Requested, read_request
from ..usage.stream import StreamFilter
from ..usage.verdicts import Mode, Outcome, Verdict
from .probes.prompts import ON_CHAT, Probe
from .probes.reading import ProbeExchange

# A probe tests the shape in force, so it can't be counted by it. Reports settle it by the measured shape.
_UNDER_NO_SHAPE = Verdict(Outcome.NO_SHAPE, "a probe is held against no shape")


class ProbeRecorder:
    """Makes a probe's opening and final records, under the probes' own tenant."""

    def __init__(
        self,
        upstream: Upstream,
        headers: dict[str, str],
        open_row: Callable[[Record], Awaitable[bool]],  # says whether the row is committed
        close_row: Callable[[Record], Awaitable[object]],
    ) -> None:
        self.upstream = upstream
        self.headers = headers
        self.open_row = open_row
        self.close_row = close_row
        self._replays = ReplayDetector()
        self._headers = {name.encode(): value.encode() for name, value in headers.items()}

    def begin(self, route: Route, probe: Probe) -> Arrival:
        """Return the Arrival of a probe that is about to be sent. It holds the opening record."""
        arrival = Arrival(find_operation("POST", probe.path), self._headers, self.upstream)
        arrival.record = structs.replace(arrival.record, tenant=PROBES_TENANT)
        arrival.note_request(Requested(route.model, route.thinking))
        return arrival

    def end(self, arrival: Arrival, exchange: ProbeExchange) -> Record:
        """Return a probe's final record, from its answer or its failure."""
        arrival.note_request(
            read_request(exchange.request_body, is_messages=exchange.probe.name not in ON_CHAT)
        )
        if exchange.status is None:
            failure = Failure.UPSTREAM_FAILED if exchange.was_sent else Failure.UNREACHABLE
            error = GatewayError(failure, exchange.broken_by or "")
            return record_failure(arrival, error, may_have_cost=exchange.was_sent)
        headers = index([(name.lower(), value) for name, value in exchange.headers.raw])
        headers.pop(b"content-encoding", None)  # httpx has inflated the body
        mode = read_mode(headers.get(b"content-type", b""))
        answer = ResponseHead(self.upstream, exchange.status, mode, headers)
        return record_answer(arrival, answer, _read(arrival, answer, exchange), None, self._replays)


def _read(arrival: Arrival, answer: ResponseHead, exchange: ProbeExchange) -> Reading:
    """Read the usage of a probe's response with the filter that serving uses, but under no shape."""

    def filter_messages(mode: Mode) -> BodyFilter:
        filter_class = MessageFilter if mode == "json" else StreamFilter
        return filter_class(lambda *_: _UNDER_NO_SHAPE)

    body_filter = choose_filter(arrival, answer, fits_size_limit, filter_messages)
    body_filter.feed(exchange.body)
    return body_filter.close(Ending.CLEAN).reading
