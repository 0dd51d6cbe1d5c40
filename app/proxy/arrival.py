"""What is known of a request from its head: when it came, and from whom. It keeps no secret."""

import os
from collections.abc import Sequence
from datetime import UTC, datetime
from hashlib import sha256
from itertools import count
from time import monotonic, time_ns

from msgspec import Struct

from ..config.fields import KEY_HASH_LENGTH
from ..records.record import PROBES_TENANT, Record, clip
from ..usage.charges import Caveat, Certainty
from ..usage.litellm import KEY_HEADER
from ..usage.verdicts import Outcome
from .apis import RequestKind, choose_outcome, classify, find_twin, name_endpoint
from .headers import decode

# Where an upstream looks for the caller's key, in its order. The default is LiteLLM's.
_KEY_HEADERS = (KEY_HEADER.encode(), b"authorization", b"api-key", b"x-api-key", b"x-goog-api-key")
_VENDORS_KEY_HEADERS = {
    b"api.anthropic.com": (b"x-api-key", b"authorization"),
    b"api.openai.com": (b"authorization",),
}
# Claude Code's, and Codex's in two spellings.
_SESSION_HEADERS = (b"x-claude-code-session-id", b"session-id", b"session_id")

_serials = count(int.from_bytes(os.urandom(8)) >> 1)


class Arrival(Struct, frozen=True, gc=False):
    record: Record  # of a request that is still open; each later record adds to it
    clock: float  # monotonic, for durations
    kind: RequestKind


def note_arrival(
    method: str,
    path: str,
    headers: dict[bytes, bytes],
    upstream_host: bytes,
    tenant_header: bytes | None,
    tag_headers: Sequence[bytes] = (),
) -> Arrival:
    twin = find_twin(method, path) or path
    now, kind = datetime.now(UTC), classify(method, twin)
    record = Record(
        id=f"{time_ns():016x}{next(_serials):016x}",
        started_at=now,
        time=now,
        method=method,
        path=clip(path) or "",
        endpoint=name_endpoint(method, twin),
        key_hash=sha256(key).hexdigest()[:KEY_HASH_LENGTH]
        if (key := find_key(headers, upstream_host))
        else None,
        tenant=_read_tenant(headers, tenant_header) if tenant_header else None,
        tags=_read_tags(headers, tag_headers) if tag_headers else None,
        session=find_text(headers, _SESSION_HEADERS),
        outcome=choose_outcome(kind, Outcome.ERROR),
        certainty=Certainty.UNKNOWN,
        caveat=Caveat.STILL_OPEN,
    )
    return Arrival(record, monotonic(), kind)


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


def find_key(headers: dict[bytes, bytes], upstream_host: bytes) -> bytes | None:
    """The caller's key, which is the same under any header."""
    for name in _VENDORS_KEY_HEADERS.get(upstream_host, _KEY_HEADERS):
        if value := headers.get(name):
            value = value.partition(b", ")[0]  # of a repeated header, servers read the first
            scheme, _, credential = value.partition(b" ")
            is_scheme = (name == b"authorization" and credential) or scheme.lower() == b"bearer"
            if key := (credential if is_scheme else value).strip():
                return key
    return None
