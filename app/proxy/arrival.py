"""What is known of a request before its answer: when it came, from whom, and what it asks for."""

import os
from collections.abc import Sequence
from datetime import UTC, datetime
from hashlib import sha256
from itertools import count
from time import monotonic, time_ns

from msgspec import structs

from ..config.fields import KEY_HASH_LENGTH
from ..records.record import PROBES_TENANT, Record, clip
from ..usage.charges import Caveat, Certainty
from ..usage.litellm import KEY_HEADER
from ..usage.request import Requested, read_request
from ..usage.verdicts import Outcome
from .apis import OTHER, Operation, RequestKind, choose_outcome
from .headers import decode
from .upstream import Upstream

# Where an upstream looks for the caller's key, in its order. The default is LiteLLM's.
_KEY_HEADERS = (KEY_HEADER.encode(), b"authorization", b"api-key", b"x-api-key", b"x-goog-api-key")
_VENDORS_KEY_HEADERS = {
    b"api.anthropic.com": (b"x-api-key", b"authorization"),
    b"api.openai.com": (b"authorization",),
}
# Claude Code's, and Codex's in two spellings.
_SESSION_HEADERS = (b"x-claude-code-session-id", b"session-id", b"session_id")

_serials = count(int.from_bytes(os.urandom(8)) >> 1)
_NOT_READ_YET = Requested()


class Arrival:
    __slots__ = ("_key", "clock", "kind", "record", "requested")

    def __init__(
        self,
        operation: Operation,
        headers: dict[bytes, bytes],
        upstream: Upstream | None = None,
        tenant_header: bytes | None = None,
        tag_headers: Sequence[bytes] = (),
    ) -> None:
        now, kind = datetime.now(UTC), operation.kind
        key = _find_key(headers, upstream.host if upstream else b"")
        self.clock, self.kind, self.requested = monotonic(), kind, _NOT_READ_YET
        self._key = None if operation.endpoint == OTHER else key  # for the prompt's fingerprints
        # This stays in the ledger if the gateway is killed. Each later record adds to it.
        self.record = Record(
            f"{time_ns():016x}{next(_serials):016x}",
            now,
            now,
            operation.method,
            operation.path,
            operation.endpoint,
            choose_outcome(kind, Outcome.ERROR),
            Certainty.UNKNOWN,
            Caveat.STILL_OPEN,
            upstream=upstream.url if upstream else None,
            thinking=False if kind is RequestKind.MESSAGE else None,
            key_hash=sha256(key).hexdigest()[:KEY_HASH_LENGTH] if key else None,
            tenant=_read_tenant(headers, tenant_header) if tenant_header else None,
            session=find_text(headers, _SESSION_HEADERS),
            tags=_read_tags(headers, tag_headers) if tag_headers else None,
        )

    def read_body(self, body: bytes | bytearray) -> None:
        self.note_request(read_request(body, is_messages=self.kind is RequestKind.MESSAGE, key=self._key))

    def note_request(self, requested: Requested) -> None:
        self.requested = requested
        self.record = structs.replace(
            self.record,
            model=clip(requested.model),
            thinking=requested.thinking if self.kind is RequestKind.MESSAGE else None,
            asked=requested.asked,
            request_bytes=requested.body_bytes or None,
            fingerprints=requested.fingerprints,
        )


def find_text(headers: dict[bytes, bytes], names: tuple[bytes, ...]) -> str | None:
    """The first of these headers that has a value."""
    for name in names:
        if headers.get(name):
            return clip(decode(headers, name))
    return None


def _read_tenant(headers: dict[bytes, bytes], name: bytes) -> str | None:
    """A caller must not pass its spend off as the cost of measuring."""
    tenant = clip(decode(headers, name))
    return f"{tenant} (caller)" if tenant == PROBES_TENANT else tenant


def _read_tags(headers: dict[bytes, bytes], names: Sequence[bytes]) -> dict[str, str] | None:
    return {name.decode(): value for name in names if (value := clip(decode(headers, name)))} or None


def _find_key(headers: dict[bytes, bytes], upstream_host: bytes) -> bytes | None:
    """The caller's key, which is the same under any header."""
    for name in _VENDORS_KEY_HEADERS.get(upstream_host, _KEY_HEADERS):
        if value := headers.get(name):
            value = value.partition(b", ")[0]  # of a repeated header, servers read the first
            scheme, _, credential = value.partition(b" ")
            is_scheme = (name == b"authorization" and credential) or scheme.lower() == b"bearer"
            if key := (credential if is_scheme else value).strip():
                return key
    return None
