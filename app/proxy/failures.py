"""Every answer that the gateway gives by itself, in the called API's error envelope."""

from enum import Enum

from ..usage.documents import encode
from .apis import Api


class Failure(Enum):
    BAD_REQUEST = 400, "invalid_request_error", "the request can't be forwarded"
    NOT_FOUND = 404, "not_found_error", "there is no upstream for this path"
    CLIENT_STALLED = 408, "timeout_error", "the client stalled"
    BODY_TOO_LARGE = 413, "request_too_large", "the request is over the limit of 64 MiB"
    WEBSOCKET = 426, "invalid_request_error", "WebSocket is not supported; use HTTP"
    HEADERS_TOO_LARGE = 431, "request_too_large", "the request's headers are over the limit of 64 KiB"
    CLIENT_LEFT = 499, "api_error", "the client left"  # nginx's status; logged, and never sent
    BUG = 500, "api_error", "an internal error occurred"
    UPSTREAM_FAILED = 502, "api_error", "the upstream request failed"
    SHUTTING_DOWN = 503, "api_error", "the gateway shut down before the response ended"
    NO_CONNECTION = 504, "timeout_error", "the upstream accepted no connection in time"
    UPSTREAM_SILENT = 504, "timeout_error", "the upstream was silent for longer than --read-timeout"

    def __init__(self, status: int, error_type: str, summary: str) -> None:
        self.status, self.error_type, self.summary = status, error_type, summary

    @property
    def is_refusal(self) -> bool:
        """Whether the request is sure not to have reached the upstream."""
        return self.status in (400, 404, 413, 426, 431)


class GatewayError(Exception):
    """`detail` goes to the caller and the log, so it never quotes a header's value, a query or a body."""

    def __init__(self, failure: Failure, detail: str | None = None) -> None:
        super().__init__(f"{failure.summary}: {detail}" if detail else failure.summary)
        self.failure, self.detail = failure, detail

    def format_body(self, api: Api) -> bytes:
        error = {"type": self.failure.error_type, "message": f"usage-gateway: {self}"}
        if api is Api.ANTHROPIC:
            return encode({"type": "error", "error": error})
        return encode({"error": error | {"param": None, "code": self.failure.name.lower()}})
