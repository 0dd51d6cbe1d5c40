"""A reader takes a response body in chunks, gives the bytes to forward, and ends with a verdict."""

from .buckets import Unreadable, Usage
from .documents import SIZE_LIMIT
from .outcomes import Verdict


class Reader:
    """Used as it is, it forwards a body without looking at it."""

    may_rewrite = False  # while true, the upstream's length and digests may not hold
    must_abort = False  # a clean end would leave the client with a marked wrong count
    saw_end = False  # the stream's own last event has passed
    saw_error = False  # the stream reported its own failure
    upstream_usage: Usage | None = None

    def __init__(self, verdict: Verdict) -> None:
        self.verdict = verdict

    def feed(self, chunk: bytes) -> bytes:
        return chunk

    def finish(self) -> bytes:
        """Call at the body's clean end, and only then."""
        return b""

    def is_whole(self) -> bool:
        """After `finish`: whether the body held a whole answer."""
        return not (self.saw_error or self.must_abort)


class BoundedCopy:
    """Collects a body, and gives up past the size limit."""

    def __init__(self, limit: int = SIZE_LIMIT) -> None:
        self._body = bytearray()
        self._room = limit

    def add(self, chunk: bytes) -> bytes:
        """Returns what is no longer kept: nothing, until the limit is passed."""
        self._room -= len(chunk)
        self._body += chunk
        return self._release() if self._room < 0 else b""

    def take(self) -> bytes:
        if self._room < 0:
            raise Unreadable("the body is over the size limit")
        return self._release()

    def _release(self) -> bytes:
        body, self._body = self._body, bytearray()
        return bytes(body)
