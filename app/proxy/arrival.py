"""What is known of a request before its answer: when it came, from whom, and what it asks for."""

import os
from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import count
from time import monotonic, time_ns

from msgspec import structs

from ..config.fields import hash_key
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
    """A request that has arrived, with its first record, which says that it is still open."""

    __slots__ = ("_key", "clock", "kind", "record", "requested")

    def __init__(
        self,
        operation: Operation,
        headers: dict[bytes, bytes],
        upstream: Upstream | None = None,
        tenant_header: bytes | None = None,
        tag_headers: Sequence[bytes] = (),
    ) -> None:
        """Start the request's clock, and make its opening record, with the key's hash, tenant and tags."""
        now = datetime.now(UTC)
        kind = operation.kind
        upstream_host = upstream.host if upstream else b""
        upstream_url = upstream.url if upstream else None
        key = _find_key(headers, upstream_host)
        key_hash = hash_key(key) if key else None
        tenant = _read_tenant(headers, tenant_header) if tenant_header else None
        tags = _read_tags(headers, tag_headers) if tag_headers else None
        thinking = False if kind is RequestKind.MESSAGE else None
        self.clock = monotonic()
        self.kind = kind
        self.requested = _NOT_READ_YET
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
            upstream=upstream_url,
            thinking=thinking,
            key_hash=key_hash,
            tenant=tenant,
            session=find_text(headers, _SESSION_HEADERS),
            tags=tags,
        )

    def read_body(self, body: bytes | bytearray) -> None:
        """Read the model and the other facts from the request's whole body into the record."""
        self.note_request(read_request(body, is_messages=self.kind is RequestKind.MESSAGE, key=self._key))

    def note_request(self, requested: Requested) -> None:
        """Copy the facts about the request's body into the record."""
        self.requested = requested
        thinking = requested.thinking if self.kind is RequestKind.MESSAGE else None
        self.record = structs.replace(
            self.record,
            model=clip(requested.model),
            thinking=thinking,
            asked=requested.asked,
            request_bytes=requested.body_bytes or None,
            fingerprints=requested.fingerprints,
        )


def find_text(headers: dict[bytes, bytes], names: tuple[bytes, ...]) -> str | None:
    """Return the value of the first of these headers that has one, cut to fit a record."""
    for name in names:
        if headers.get(name):
            return clip(decode(headers, name))
    return None


def _read_tenant(headers: dict[bytes, bytes], name: bytes) -> str | None:
    """Return the tenant header's value, cut to fit a record.

    The probes' tenant gets a suffix, so that no caller can use it.
    """
    tenant = clip(decode(headers, name))
    return f"{tenant} (caller)" if tenant == PROBES_TENANT else tenant


def _read_tags(headers: dict[bytes, bytes], names: Sequence[bytes]) -> dict[str, str] | None:
    """Return the values of the tag headers by name, or None if the request has none."""
    return {name.decode(): value for name in names if (value := clip(decode(headers, name)))} or None


def _find_key(headers: dict[bytes, bytes], upstream_host: bytes) -> bytes | None:
    """Return the API key that the upstream would use from these headers, without a scheme such as Bearer."""
    for name in _VENDORS_KEY_HEADERS.get(upstream_host, _KEY_HEADERS):
        if value := headers.get(name):
            value = value.partition(b", ")[0]  # of a repeated header, servers read the first
            scheme, _, credential = value.partition(b" ")
            is_scheme = (name == b"authorization" and credential) or scheme.lower() == b"bearer"
            key = credential.strip() if is_scheme else value.strip()
            if key:
                return key
    return None
