"""Exclusive counts for Chat Completions and Responses, read from a copy. The response is left alone."""

import re
from contextlib import suppress

from .buckets import CREATION, READ, TOTAL, Buckets, Unreadable, Usage, read_count
from .documents import SIZE_LIMIT, Members, has_member, read_members, read_string, read_usage, skim_members
from .outcomes import Outcome, Verdict
from .reader import BoundedCopy, Reader
from .sse import Framer, read_data

_NO_USAGE = Verdict(Outcome.PASSTHROUGH, "the upstream reported no usage")
_may_matter = re.compile(rb'_tokens"|\[DONE\]|error|response\.(?:completed|incomplete|failed)').search
_is_last_chunk = re.compile(rb'"choices":\s*\[\s*\]|"finish_reason":\s*"').search


def derive_buckets(usage: Usage) -> Buckets:
    """Raises Unreadable where the upstream's own figures disagree."""
    is_chat = "prompt_tokens" in usage
    prompt_key, output_key = (
        ("prompt_tokens", "completion_tokens") if is_chat else ("input_tokens", "output_tokens")
    )
    prompt, output = read_count(usage, prompt_key), read_count(usage, output_key)
    if prompt is None or output is None:
        raise Unreadable(f"usage has no {prompt_key if prompt is None else output_key}")
    if not prompt:
        raise Unreadable("usage reports a prompt of zero tokens")
    details = _read_details(usage, prompt_key)
    read = read_count(details, "cached_tokens") or 0
    written = read_count(details, "cache_write_tokens") or 0
    if read + written > prompt:
        raise Unreadable(f"the cache counts exceed {prompt_key}")

    # Cache counts under another vendor's names may or may not be inside the prompt count.
    for parent, key, expected in (
        (usage, READ, read),
        (usage, "cached_tokens", read),
        (usage, "prompt_cache_hit_tokens", read),
        (usage, CREATION, written),
        (details, "cache_creation_tokens", written),
    ):
        if read_count(parent, key) not in (None, 0, expected):
            raise Unreadable(f"{key} disagrees with {prompt_key}_details")

    total = read_count(usage, TOTAL)
    if total is not None and (uncounted := total - prompt - output):
        # xAI bills reasoning beside the completion count, not inside it.
        if uncounted != read_count(_read_details(usage, output_key), "reasoning_tokens"):
            raise Unreadable(f"{TOTAL} is not the sum of {prompt_key} and {output_key}")
        output += uncounted
    return Buckets(prompt - read - written, written, read, output)


def _read_details(usage: Usage, key: str) -> Usage:
    details = usage.get(f"{key}_details") or {}
    if not isinstance(details, dict):
        raise Unreadable(f"{key}_details is not an object")
    return details


class _OpenAIReader(Reader):
    def _take_usage(self, parent: Members) -> None:
        if has_member(parent, "usage"):
            try:
                self.upstream_usage = read_usage(parent)
                self.verdict = Verdict(Outcome.PASSTHROUGH, None, derive_buckets(self.upstream_usage))
            except Unreadable as error:
                self.verdict = Verdict(Outcome.PASSTHROUGH, str(error))


class OpenAIJsonReader(_OpenAIReader):
    def __init__(self, limit: int = SIZE_LIMIT) -> None:
        super().__init__(_NO_USAGE)
        self._copy = BoundedCopy(limit)

    def feed(self, chunk: bytes) -> bytes:
        self._copy.add(chunk)
        return chunk

    def finish(self) -> bytes:
        try:
            answer = skim_members(self._copy.take(), "the body")
            self.saw_error = has_member(answer, "error")
            self._take_usage(answer)
        except Unreadable as error:
            self.verdict = Verdict(Outcome.PASSTHROUGH, str(error))
        return b""


class OpenAIStreamReader(_OpenAIReader):
    """The last usage counts: upstreams that send several send running totals."""

    def __init__(self, limit: int = SIZE_LIMIT) -> None:
        super().__init__(_NO_USAGE)
        self._framer = Framer(limit)

    def feed(self, chunk: bytes) -> bytes:
        if _may_matter(chunk) or not self._framer.is_aligned(chunk):
            for piece in self._framer.feed(chunk):
                if piece.part == "whole":
                    self._read_event(piece.data)
        return chunk

    def finish(self) -> bytes:
        self._read_event(self._framer.pending)
        return b""

    def is_whole(self) -> bool:
        return super().is_whole() and self.saw_end

    def _read_event(self, event: bytes) -> None:
        if not _may_matter(event):
            return
        data = read_data(event)
        if data.strip() == b"[DONE]":
            self.saw_end = True
            return
        with suppress(Unreadable):
            members = skim_members(data, "the event")
            kind = read_string(members, "type")
            # response.incomplete is a whole answer that reached its token limit.
            self.saw_end |= kind in ("response.completed", "response.incomplete")
            self.saw_error |= kind in ("error", "response.failed") or has_member(members, "error")
            if has_member(members, "response"):
                members = read_members(members["response"], "the response")
            self._take_usage(members)
            # Some Chat upstreams send no [DONE].
            self.saw_end |= has_member(members, "usage") and bool(_is_last_chunk(data))
