"""A Messages response in JSON. It is held only while a shape might rewrite it."""

from .buckets import MARKER, MARKER_KEY, TOTAL, Unreadable
from .documents import SIZE_LIMIT, encode, read_members, read_string, read_usage, replace_usage
from .outcomes import Match, Outcome, Verdict, is_in_force, judge
from .reader import BoundedCopy, Reader


class MessageReader(Reader):
    def __init__(self, match: Match, limit: int = SIZE_LIMIT) -> None:
        super().__init__(Verdict(Outcome.UNREADABLE, "the body did not arrive whole"))
        self.may_rewrite = is_in_force(match)
        self._match = match
        self._copy = BoundedCopy(limit)

    def feed(self, chunk: bytes) -> bytes:
        released = self._copy.add(chunk)
        if not self.may_rewrite:
            return chunk
        self.may_rewrite = not released
        return released

    def finish(self) -> bytes:
        held, self.may_rewrite = self.may_rewrite, False
        body = b""
        try:
            body = self._copy.take()
            message = read_members(body, "the body")
            if read_string(message, "type") != "message":
                raise Unreadable("the body is not a Message")
            self.upstream_usage = read_usage(message)
        except Unreadable as error:
            self.verdict = Verdict(Outcome.UNREADABLE, str(error))
        else:
            self.verdict = judge(self.upstream_usage, self._match, "json")
            if buckets := self.verdict.buckets:
                self.may_rewrite = True
                marked = buckets._asdict() | {TOTAL: sum(buckets), MARKER_KEY: MARKER}
                return encode(replace_usage(message, marked))
        return body if held else b""
