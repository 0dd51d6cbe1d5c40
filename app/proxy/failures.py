"""The errors that the gateway answers with by itself, in the format of the API that was called."""

import asyncio
import logging
import traceback
from enum import Enum

import httpx

from ..usage.documents import encode
from ..wire.client import CLIENT_LEFT
from .apis import Api

logger = logging.getLogger(__name__)


class Failure(Enum):
    """A way in which a request can fail: its status, its API error type, and its record's `reason`."""

    BAD_REQUEST = 400, "invalid_request_error", "the request can't be forwarded"
    NOT_FOUND = 404, "not_found_error", "there is no upstream for this path"
    CLIENT_STALLED = 408, "timeout_error", "the client stalled"
    BODY_TOO_LARGE = 413, "request_too_large", "the request is over the limit of 64 MiB"
    MESSAGE_TOO_LARGE = 413, "request_too_large", "a message on the socket is over the limit of 64 MiB"
    TOO_MANY_RESPONSES = 429, "rate_limit_error", "the socket is over the limit of 1,000 open responses"
    HEADERS_TOO_LARGE = 431, "request_too_large", "the request's headers are over the limit of 64 KiB"
    CLIENT_LEFT = 499, "api_error", "the client left"  # nginx's status; logged, and never sent
    BUG = 500, "api_error", "an internal error occurred"
    UNREACHABLE = 502, "api_error", "the upstream can't be reached"
    UPSTREAM_FAILED = 502, "api_error", "the upstream request failed"
    NO_ROOM = 503, "overloaded_error", "other requests' bodies fill --buffer-mib; retry"
    NO_LEDGER = 503, "api_error", "the ledger can't be written, so the request was not forwarded; retry"
    SHUTTING_DOWN = 503, "api_error", "the gateway shut down before the response ended"
    DRAINED = 503, "api_error", "the gateway is shutting down; connect again"
    NO_CONNECTION = 504, "timeout_error", "the upstream accepted no connection in time"
    UPSTREAM_SILENT = 504, "timeout_error", "the upstream was silent for longer than --read-timeout"

    def __init__(self, status: int, error_type: str, summary: str) -> None:
        self.status = status
        self.error_type = error_type
        self.summary = summary

    @property
    def is_refusal(self) -> bool:
        """True if the gateway chose not to forward the request."""
        return self.status in (400, 404, 413, 429, 431) or self.is_temporary

    @property
    def is_temporary(self) -> bool:
        """True if a retry of the same request is likely to succeed soon."""
        return self in (Failure.NO_ROOM, Failure.NO_LEDGER)


_CHECK_UPSTREAM = ". If this keeps happening, ask the gateway's operator to check the upstream."
# Added to the caller's message only, since a record's `reason` must keep its wording.
_ADVICE = {
    Failure.BUG: ". Tell the gateway's operator, whose log has the details.",
    Failure.UNREACHABLE: _CHECK_UPSTREAM,
    Failure.UPSTREAM_FAILED: _CHECK_UPSTREAM,
    Failure.NO_CONNECTION: _CHECK_UPSTREAM,
    Failure.UPSTREAM_SILENT: ". If the model needs longer, ask the gateway's operator to raise that timeout.",
    Failure.NO_ROOM: ". If this keeps happening, ask the gateway's operator to raise that memory limit.",
    Failure.NO_LEDGER: ". If this keeps happening, ask the gateway's operator to check its database.",
}


class GatewayError(Exception):
    """A failure with its detail. Callers and logs see that, so it never quotes a header, query or body."""

    def __init__(self, failure: Failure, detail: str | None = None) -> None:
        message = f"{failure.summary}: {detail}" if detail else failure.summary
        super().__init__(message)
        self.failure = failure
        self.detail = detail

    def format_body(self, api: Api) -> bytes:
        """Return the error as a JSON body in this API's format, with advice on what to do."""
        message = f"usage-gateway: {self}{_ADVICE.get(self.failure, '')}"
        error = {"type": self.failure.error_type, "message": message}
        if api is Api.ANTHROPIC:
            return encode({"type": "error", "error": error})
        return encode({"error": error | {"param": None, "code": self.failure.name.lower()}})


def explain(cause: BaseException, timed_out: Failure | None) -> GatewayError:
    """Return the GatewayError for the exception that ended a request, and log it if it is a bug.

    `timed_out` is set if the request's watchdog cancelled it.
    """
    match cause:
        case GatewayError():
            return GatewayError(cause.failure, cause.detail)  # a fresh one holds no frames
        case asyncio.CancelledError() if CLIENT_LEFT in cause.args:
            return GatewayError(Failure.CLIENT_LEFT)
        case asyncio.CancelledError():
            return GatewayError(timed_out or Failure.SHUTTING_DOWN)
        case httpx.ConnectTimeout():
            return GatewayError(Failure.NO_CONNECTION)
        case httpx.TimeoutException():
            return GatewayError(Failure.UPSTREAM_SILENT)
        case httpx.ConnectError() | httpx.ProxyError():
            return GatewayError(Failure.UNREACHABLE, str(cause))
        case httpx.TransportError():
            return GatewayError(Failure.UPSTREAM_FAILED, str(cause))
    # Frames and type only: an exception's text can hold the caller's key.
    frames = "".join(traceback.format_tb(cause.__traceback__))
    logger.error("internal error, %s, at:\n%s", type(cause).__name__, frames)
    return GatewayError(Failure.BUG)
