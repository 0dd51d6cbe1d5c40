"""Answers and records a request that is too broken to reach a route."""

from ..wire.client import Refused
from . import headers
from .apis import find_operation
from .arrival import Arrival
from .failures import Failure, GatewayError
from .gateway import Gateway
from .recording import record_failure


def explain_refusal(gateway: Gateway, refused: Refused) -> bytes:
    """Record a request that the HTTP server rejected, and return the JSON body of its error."""
    failure = Failure.BAD_REQUEST if refused.status == 400 else Failure.HEADERS_TOO_LARGE
    error = GatewayError(failure, refused.detail)
    by_name = headers.index(refused.headers)
    operation = find_operation(refused.method, refused.path)
    if not refused.is_known_to_app:
        arrival = Arrival(operation, by_name, None, gateway.tenant_header, gateway.tag_headers)
        gateway.close_row(record_failure(arrival, error, may_have_cost=False))
    return error.format_body(operation.choose_api(by_name))
