"""A mock of Anthropic and OpenAI whose caches look back, expire, and belong to one machine each."""

import time
from decimal import Decimal
from itertools import accumulate, cycle, pairwise

from .backend import CACHE_BLOCK, FRAMING, Backend, Counts, read_blocks
from .bills import RATES
from .dialects import WORDS

MINIMUM, LOOK_BACK_BLOCKS = 1024, 100
CLAUDE_SECONDS, GPT_SECONDS = 300, 1800


class CachingVendor(Backend):
    def __init__(self):
        super().__init__()
        self.skipped_seconds, self.skipped_by_response = 0, {}
        self._machines, self._machine, self._expiries = cycle([None]), None, {}
        self._threads = {}  # the messages up to each answer, by its id

    def balance(self, *machines):
        """Its answers then name these in turn, as LiteLLM names a group's deployments."""
        self._machines = cycle(machines)

    def compute_loss(self, calls):
        """What each call of one conversation paid for its predecessor's prompt, beyond the read rate."""
        lost = 0
        for previous, call in pairwise(calls):
            fresh_rate, write_rate, read_rate, _ = map(Decimal, RATES[call.model].split())
            tokens = min(sum(previous.truth[:3]), sum(call.truth[:3])) - call.truth.read
            lost += tokens * ((write_rate if call.truth.written else fresh_rate) - read_rate) / 10**6
        return lost

    def work(self, model, path, endpoint, request, *arguments):
        self.has_writes = model != "gpt-5"
        if previous := request.get("thread", {}).get("previous_message_id"):
            request = request | {"messages": self._threads[previous] + request["messages"]}
        document, events = super().work(model, path, endpoint, request, *arguments)
        if "thread" in request:
            answer = {"role": "assistant", "content": document["content"]}
            self._threads[document["id"]] = [*request["messages"], answer]
        self.skipped_by_response[document["id"]] = self.skipped_seconds
        return document, events

    def _answer(self, *arguments):
        self._machine = next(self._machines)
        response = super()._answer(*arguments)
        if self._machine:
            response.headers["x-litellm-model-id"] = self._machine
        return response

    def _count(self, model, request, _):
        tools = [tool for tool in request.get("tools", ()) if not tool.get("defer_loading")]
        parts = [tools, *(request.get(part) for part in ("system", "instructions", "messages", "input"))]
        blocks = [
            block for block in read_blocks(parts) if block.tokens[:1] != ["x-anthropic-billing-header:"]
        ]
        tokens = [token for block in (*blocks, FRAMING) for token in block.tokens]
        if is_claude := model.startswith("claude"):
            ends = list(accumulate(len(block.tokens) for block in blocks))
            marks = [at for at, block in enumerate(blocks) if block.is_breakpoint]
            stored = [ends[at] for at in marks]
            searched = [end for at in marks for end in ends[max(0, at - LOOK_BACK_BLOCKS) : at + 1]]
        else:
            stored = searched = range(0, len(tokens), CACHE_BLOCK)

        def name(end):
            return self._machine, model, hash(tuple(tokens[:end]))

        now, stored = time.time() + self.skipped_seconds, [end for end in stored if end >= MINIMUM]
        read = max((end for end in searched if self._expiries.get(name(end), 0) > now), default=0)
        self._expiries |= dict.fromkeys(
            map(name, stored), now + (CLAUDE_SECONDS if is_claude else GPT_SECONDS)
        )
        written = (max(stored, default=read) - read) * self.has_writes
        return Counts(len(tokens) - written - read, written, read, len(WORDS))
