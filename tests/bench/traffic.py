"""What is sent and answered, and what makes an answer right."""

import json
import re
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType

from tests.support import wire

from .apis import APIS, messages
from .apis.common import text_turns
from .content import TEXT, Content

SMALL_BYTES = 2000
JSON_OUTPUT_TOKENS = 400
STREAM_ID = re.compile(rb"stream-(\d{5})")
# The answer to every GET. SMG asks which models there are.
MODEL_LIST = TEXT.encode({"object": "list", "data": [{"id": api.MODEL, "object": "model"} for api in APIS]})


class WrongAnswer(Exception):
    pass


def require(condition, complaint):
    if not condition:
        raise WrongAnswer(complaint)


@dataclass(frozen=True)
class Workload:
    """One kind of request, and its answer. Sizes are right to within a few percent."""

    api: ModuleType = messages
    content: Content = TEXT
    request_bytes: int = SMALL_BYTES
    answer_bytes: int = SMALL_BYTES  # of a JSON answer
    is_socket: bool = False  # its streams are responses on WebSockets

    @cached_property
    def json_request(self):
        return self._build_request("", is_stream=False)

    def stream_request(self, stream_id):
        return self._first_stream_request.replace(b"stream-00000", b"stream-%05d" % stream_id, 1)

    @cached_property
    def json_answer(self):
        return self._build_answer(self._said)

    def frame(self, event):
        """The bytes of one event of a stream."""
        if isinstance(event, str):
            return b"data: %s\n\n" % event.encode()
        name = b"event: %s\n" % event["type"].encode() if "type" in event else b""
        return b"%sdata: %s\n\n" % (name, self.content.encode(event))

    def check_json(self, contender, body):
        self._check(contender, body, self._read_json, self.json_answer, self._said, JSON_OUTPUT_TOKENS)

    def check_stream(self, contender, body, stream):
        self._check(contender, body, self._read_stream, stream.sent, stream.said, stream.length)

    def _read_json(self, body):
        return self.api.read_answer(json.loads(body))

    def _read_stream(self, body):
        return self.api.read_stream(wire.read_events(body))

    def _check(self, contender, body, read, sent, said, output):
        is_marked = contender.marks and self.api is messages
        if not is_marked and not contender.rewrites:
            require(body == sent, "the answer's bytes changed")
            return
        try:
            heard, usage = read(body)
            is_same = json.loads(heard) == json.loads(said) if self.content.is_tool_call else heard == said
        except (ValueError, LookupError, TypeError) as error:
            raise WrongAnswer(f"{error!r} in an answer that ends {body[-200:]!r}") from None
        require(is_same, "the answer's text changed")
        expected = {key: count for key, count in self.api.usage(output).items() if isinstance(count, int)}
        if is_marked:
            expected |= {wire.INPUT: self.api.TRUTH[0], wire.MARKER_KEY: wire.MARKER}
        require(expected.items() <= (usage or {}).items(), f"wrong usage: {usage}")

    @cached_property
    def _first_stream_request(self):
        body = self._build_request("stream-00000 ", is_stream=True)
        return b'{"type":"response.create",' + body[1:] if self.is_socket else body

    @cached_property
    def _said(self):
        before, after = self.content.ends
        room = self.answer_bytes - len(self._build_answer(before + after))
        return before + self.content.quote(self.content.fill(room)) + after

    def _build_answer(self, said):
        return self.content.encode(self.api.answer(said, self.content.is_tool_call, JSON_OUTPUT_TOKENS))

    def _build_request(self, label, is_stream):
        """A long prompt is many turns of about 2 KB, as an agent's is."""
        content, text = self.content, self.content.fill(SMALL_BYTES)

        def build(question, history):
            return content.encode(self.api.request(question, history, content.is_tool_call, is_stream))

        def build_turns(number):
            return (
                self.api.tool_turns(f"call_{number:06}", text) if content.is_tool_call else text_turns(text)
            )

        count = (self.request_bytes - len(build(label, []))) // len(content.encode(build_turns(0)))
        history = [turn for number in range(count) for turn in build_turns(number)]
        return build(label + content.fill(self.request_bytes - len(build(label, history))), history)
