"""Makes a probe's records with the code that makes a request's."""

from msgspec import structs

from ..measure.answers import replay
from ..measure.probes import ON_CHAT, Probe
from ..measure.reading import Exchange
from ..proxy.arrival import Arrival, note_arrival
from ..proxy.failures import Failure, GatewayError
from ..proxy.filtering import filter_openai, leave_unread
from ..proxy.headers import index
from ..proxy.layers import AnswerMemory
from ..proxy.recording import record_answer, record_failure, record_opening
from ..proxy.upstream import Answer, Upstream
from ..shapes.model import Route
from ..telemetry.record import PROBES_TENANT, Record
from ..usage.documents import fits_size_limit
from ..usage.filters import BodyFilter, Ending, Reading, read_mode
from ..usage.request import Requested, read_request
from ..usage.verdicts import Outcome, Verdict

# The shape in force is the very thing in question. Reports settle a probe by the shape that it bears out.
_UNDER_NO_SHAPE = Verdict(Outcome.NO_SHAPE, "a probe is held against no shape")


class ProbeRecorder:
    def __init__(self, upstream: Upstream, headers: dict[str, str]) -> None:
        self._upstream, self._memory = upstream, AnswerMemory()
        self._headers = {name.encode(): value.encode() for name, value in headers.items()}

    def begin(self, route: Route, probe: Probe) -> tuple[Arrival, Record]:
        arrival = note_arrival("POST", probe.path, self._headers, self._upstream.host, None)
        arrival = structs.replace(arrival, record=structs.replace(arrival.record, tenant=PROBES_TENANT))
        return arrival, record_opening(arrival, self._upstream, Requested(route.model, route.thinking))

    def end(self, arrival: Arrival, exchange: Exchange) -> Record:
        requested = read_request(exchange.request_body, is_messages=exchange.probe.name not in ON_CHAT)
        if exchange.status is None:
            failure = Failure.UPSTREAM_FAILED if exchange.was_sent else Failure.UNREACHABLE
            error = GatewayError(failure, exchange.broken_by or "")
            return record_failure(arrival, self._upstream, requested, error, may_have_cost=exchange.was_sent)
        headers = index([(name.lower(), value) for name, value in exchange.headers.raw])
        mode = read_mode(headers.get(b"content-type", b""))
        answer = Answer(self._upstream, exchange.status, mode, headers)
        return record_answer(arrival, requested, answer, _read(arrival, answer, exchange), None, self._memory)


def _read(arrival: Arrival, answer: Answer, exchange: Exchange) -> Reading:
    body_filter: BodyFilter | None = leave_unread(arrival.kind, answer.status, answer.mode, answer.headers)
    if not body_filter and answer.mode and exchange.probe.name not in ON_CHAT:
        return replay(exchange.body, answer.mode, lambda *_: _UNDER_NO_SHAPE)
    body_filter = body_filter or filter_openai(arrival.kind, answer.mode, fits_size_limit, hides_usage=False)
    body_filter.feed(exchange.body)
    return body_filter.close(Ending.CLEAN).reading
