"""Makes one record for each response on a WebSocket of the Responses API."""

from time import monotonic

from msgspec import Struct, structs

from ..records.record import Record
from ..usage.filters import Ending, Reading
from ..usage.responses_socket import ResponseTracker, SocketResponse
from . import litellm
from .apis import Operation, RequestKind
from .arrival import Arrival
from .failures import Failure, GatewayError
from .filtering import filter_uncounted
from .gateway import Gateway
from .recording import record_answer, record_failure
from .upstream import ResponseHead

OPEN_RESPONSES_LIMIT = 1000


class _Row(Struct, gc=False):
    arrival: Arrival
    first_event_at: float | None = None


class SocketRecords:
    """The open records of one socket. `request_headers` and `answer` are those of its handshake."""

    def __init__(
        self,
        gateway: Gateway,
        operation: Operation,
        request_headers: dict[bytes, bytes],
        answer: ResponseHead,
    ) -> None:
        self._gateway = gateway
        self._operation = operation
        self._request_headers = request_headers
        self._answer = structs.replace(answer, status=200, mode="stream")
        self._tracker = ResponseTracker()
        self._rows: dict[SocketResponse, _Row] = {}

    @property
    def is_busy(self) -> bool:
        return self._tracker.is_busy

    @property
    def has_open_rows(self) -> bool:
        return bool(self._rows)

    async def take_request(self, message: bytes) -> None:
        """Store the first row for a `response.create`. Raises GatewayError if it must not be forwarded."""
        asked = self._tracker.take_request(message)
        if not asked:
            return
        response, body = asked
        arrival = self._add_row(response).arrival
        arrival.read_body(body)
        response.requested = arrival.requested
        ledger = self._gateway.ledger
        if len(self._rows) > OPEN_RESPONSES_LIMIT:
            error = GatewayError(Failure.TOO_MANY_RESPONSES)
        elif ledger and not await ledger.begin(arrival.record):
            error = GatewayError(Failure.NO_LEDGER)
        else:
            return
        if self._remove_row(response):
            self._gateway.close_row(record_failure(arrival, error, may_have_cost=False))
        raise error

    async def take_event(self, message: bytes) -> None:
        """Store the rows of the responses that the upstream's message begins or ends."""
        commits = []
        for response in self._tracker.take_event(message):
            row = self._rows.get(response)
            if not row:  # the upstream has started it
                row = self._add_row(response)
                if self._gateway.ledger:
                    commits.append(self._gateway.ledger.update(row.arrival.record))
            row.first_event_at = row.first_event_at or monotonic()
            if response.has_ended:
                self._remove_row(response)
                if stored := self._gateway.close_row(self._record(response, row)):
                    commits.append(stored)
        for commit in commits:
            await commit

    def break_off(self, error: GatewayError) -> None:
        """Store a final record for each response that was still open when the socket closed."""
        for response in self._tracker.open_successors():
            self._add_row(response)
        for response, row in list(self._rows.items()):
            self._remove_row(response)
            if not response.has_begun:
                record = record_failure(row.arrival, error, may_have_cost=True)
            elif response.error:
                record = self._record(response, row)
            else:
                record = structs.replace(self._record(response, row), reason=str(error))
            self._gateway.close_row(record)

    def _add_row(self, response: SocketResponse) -> _Row:
        """Start a record for a response, in memory only, and count it as an open stream."""
        gateway = self._gateway
        upstream = self._answer.upstream
        arrival = Arrival(
            self._operation, self._request_headers, upstream, gateway.tenant_header, gateway.tag_headers
        )
        arrival.note_request(response.requested)
        self._rows[response] = _Row(arrival)
        gateway.open_streams += 1
        return self._rows[response]

    def _remove_row(self, response: SocketResponse) -> bool:
        """Forget a response's open row. Return whether it had one."""
        was_open = self._rows.pop(response, None) is not None
        self._gateway.open_streams -= was_open
        return was_open

    def _record(self, response: SocketResponse, row: _Row) -> Record:
        """Return the final record of a response, from its events or from the error that rejected it."""
        answer = self._answer
        error = response.error
        if error and error.status and not response.has_begun:
            answer = structs.replace(answer, status=error.status)
            reading = _read_refusal(row.arrival.kind, error.status, error.text)
        else:
            reading = response.read()
        answer = structs.replace(answer, headers=litellm.infer_headers(reading.reported.id) | answer.headers)
        record = record_answer(row.arrival, answer, reading, row.first_event_at, self._gateway.replays)
        return structs.replace(record, subscription="plan") if self._tracker.is_on_plan else record


def _read_refusal(kind: RequestKind, status: int, text: bytes) -> Reading:
    """Read an error event as the HTTP error with its status would be read."""
    body_filter = filter_uncounted(kind, status)
    body_filter.feed(text)
    return body_filter.close(Ending.CLEAN).reading
