"""The upstream for streams and large requests. nginx can't pace events, and answers before it has read."""

import asyncio
import re

import httptools

from tests.support import wire
from tests.support.sockets import chunk

from .traffic import ANSWER, folded_usage, word

JSON_RESPONSE = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%s" % (
    len(ANSWER),
    ANSWER.encode(),
)
STREAM_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
TEXT_EVENT = wire.text("%s")
STREAM_ID = re.compile(rb"stream-(\d+) ")
SEARCHED_BYTES = 4096


class Upstream:
    """Holds each stream open until `end_streams`. It shares the client's event loop."""

    def __init__(self):
        self.last_request_bytes = 0
        self._streams = []

    async def start(self):
        loop = asyncio.get_running_loop()
        self._server = await loop.create_server(lambda: _Connection(self), "127.0.0.1", 0, backlog=4096)
        self.url = f"http://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    def close(self):
        self._server.close()

    def answer(self, transport, body_start, body_bytes):
        self.last_request_bytes = body_bytes
        if found := STREAM_ID.search(body_start):
            self._streams.append(_Stream(transport, int(found[1])))
        else:
            transport.write(JSON_RESPONSE)

    async def send_events(self, events_a_second):
        """Streams take turns, a millisecond's worth at a time: one burst for all would flatter a proxy."""
        loop = asyncio.get_running_loop()
        streams = self._streams.copy()
        started, sent = loop.time(), 0
        while True:
            await asyncio.sleep(0.001)
            while sent < (loop.time() - started) * events_a_second * len(streams):
                streams[sent % len(streams)].send_word()
                sent += 1

    def end_streams(self):
        """Returns how many words each stream was sent, by its id."""
        streams, self._streams = self._streams, []
        for stream in streams:
            stream.end()
        return {stream.id: stream.length for stream in streams}


class _Stream:
    def __init__(self, transport, stream_id):
        self.id = stream_id
        self.length = 0
        self._transport = transport
        self._write(STREAM_HEAD + chunk(wire.start(folded_usage(1)) + wire.BLOCK_START))

    def send_word(self):
        self._write(chunk(TEXT_EVENT % word(self.id, self.length).encode()))
        self.length += 1

    def end(self):
        self._write(chunk(wire.BLOCK_STOP + wire.delta(folded_usage(self.length)) + wire.STOP) + chunk(b""))

    def _write(self, data):
        if not self._transport.is_closing():  # the client reports a stream that the proxy dropped
            self._transport.write(data)


class _Connection(asyncio.Protocol):
    def __init__(self, upstream):
        self._upstream = upstream
        self._parser = httptools.HttpRequestParser(self)

    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, data):
        self._parser.feed_data(data)

    def on_message_begin(self):
        self._body_start, self._body_bytes = b"", 0

    def on_body(self, data):
        self._body_start += data[: SEARCHED_BYTES - len(self._body_start)]
        self._body_bytes += len(data)

    def on_message_complete(self):
        self._upstream.answer(self._transport, self._body_start, self._body_bytes)
