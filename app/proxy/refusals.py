"""Answers and records a request that is too broken to reach a route."""

from ..usage.request import Requested
from ..wire.client import Refused
from . import headers
from .apis import choose_api
from .arrival import note_arrival
from .failures import Failure, GatewayError
from .gateway import Gateway
from .recording import record_failure


def explain_refusal(gateway: Gateway, refused: Refused) -> bytes:
    failure = Failure.BAD_REQUEST if refused.status == 400 else Failure.HEADERS_TOO_LARGE
    error, by_name = GatewayError(failure, refused.detail), headers.index(refused.headers)
    if not refused.is_known_to_app:
        arrival = note_arrival(
            refused.method, refused.path, by_name, b"", gateway.tenant_header, gateway.tag_headers
        )
        gateway.close_row(record_failure(arrival, None, Requested(), error, may_have_cost=False))
    return error.format_body(choose_api(refused.path, by_name))
