"""The upstream for all that wrk doesn't send. nginx can't pace events, and answers before it has read."""

import asyncio
import itertools
import math
from contextlib import contextmanager

import httptools
from websockets.frames import Frame, Opcode
from websockets.http11 import Request
from websockets.server import ServerProtocol

from tests.support.sockets import chunk

from . import tls
from .traffic import MODEL_LIST, STREAM_ID

JSON_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
STREAM_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
CLOSE_FRAME = Frame(Opcode.CLOSE, b"").serialize(mask=False)
TICK_SECONDS = 0.001


@contextmanager
def run_upstream(run_async, is_tls):
    upstream = Upstream()
    context = tls.build_server_context() if is_tls else None
    server = run_async(upstream.listen(context))
    try:
        yield f"{'https' if is_tls else 'http'}://127.0.0.1:{server.sockets[0].getsockname()[1]}", upstream
    finally:
        server.close()


class Upstream:
    """Holds each stream open until `end_streams`. It shares the client's event loop."""

    def __init__(self):
        self.expect(None, is_stream=False)
        self._streams = []

    async def listen(self, context):
        loop = asyncio.get_running_loop()
        return await loop.create_server(lambda: _Connection(self), "127.0.0.1", 0, backlog=4096, ssl=context)

    def expect(self, workload, *, is_stream):
        self._workload, self._is_stream = workload, is_stream
        self.request_sizes = []

    def answer(self, transport, body_parts):
        self.request_sizes.append(sum(map(len, body_parts)))
        if self._is_stream:
            stream_id = int(STREAM_ID.search(b"".join(body_parts))[1])
            self._streams.append(_Stream(transport, self._workload, stream_id))
        else:
            body = self._workload.json_answer
            transport.writelines([JSON_HEAD % len(body), body])

    async def send_events(self, events_a_second, length=None):
        """Sends `length` more words on each stream, or goes on until cancelled. The rate is for all streams.

        Streams take turns, a tick's worth at a time, and each event is a write of its own. A burst would
        let a proxy read several events at once and so flatter it, so time that is lost is not made up.
        """
        loop = asyncio.get_running_loop()
        streams = self._streams.copy()
        turns = itertools.islice(itertools.cycle(streams), length and length * len(streams))
        most = min(len(streams), math.ceil(3 * TICK_SECONDS * events_a_second))
        owed, then = 0, loop.time()
        while True:
            await asyncio.sleep(TICK_SECONDS)
            now = loop.time()
            owed, then = min(most, owed + (now - then) * events_a_second), now
            while owed >= 1:
                if not (stream := next(turns, None)):
                    return
                stream.send_word()
                owed -= 1

    def end_streams(self):
        """Returns the streams by their ids."""
        streams, self._streams = self._streams, []
        for stream in streams:
            stream.end()
        return {stream.id: stream for stream in streams}


class _Stream:
    def __init__(self, transport, workload, stream_id):
        self.id = stream_id
        self.length = 0  # in words, each of which is one output token
        self.sent = bytearray()
        self._pieces = []
        self._transport = transport
        self._workload = workload
        self._is_call = workload.content.is_tool_call
        if not workload.is_socket:
            self._write(STREAM_HEAD)
        for event in workload.api.opening(self._is_call):
            self._send(event)
        self._say(workload.content.ends[0])
        self.send_word()  # LiteLLM holds the head back until something is said

    @property
    def said(self):
        return "".join(self._pieces)

    def send_word(self):
        self._say(self._workload.content.word(self.id, self.length))
        self.length += 1

    def end(self):
        self._say(self._workload.content.ends[1])
        for event in self._workload.api.closing(self.said, self._is_call, self.length):
            self._send(event)
        self._write(CLOSE_FRAME if self._workload.is_socket else chunk(b""))

    def _say(self, piece):
        if piece:
            self._send(self._workload.api.delta(piece, self._is_call, len(self._pieces)))
            self._pieces.append(piece)

    def _send(self, event):
        if self._workload.is_socket:
            data = self._workload.content.encode(event)
            self.sent += data + b"\n\n"  # as the client notes each message
            self._write(Frame(Opcode.TEXT, data).serialize(mask=False))
            return
        data = self._workload.frame(event)
        self.sent += data
        self._write(chunk(data))

    def _write(self, data):
        if not self._transport.is_closing():  # the client reports a stream that the proxy dropped
            self._transport.write(data)


class _Connection(asyncio.Protocol):
    def __init__(self, upstream):
        self._upstream = upstream
        self._parser = httptools.HttpRequestParser(self)
        self._body_parts = []
        self._socket = None

    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, data):
        if not self._socket and data.startswith(b"GET") and b"websocket" in data:
            self._socket = ServerProtocol()
        if self._socket:
            self._serve_socket(data)
        else:
            self._parser.feed_data(data)

    def _serve_socket(self, data):
        self._socket.receive_data(data)
        for event in self._socket.events_received():
            if isinstance(event, Request):
                self._transport.write(self._socket.accept(event).serialize())
            elif event.opcode is Opcode.TEXT:
                self._upstream.answer(self._transport, [event.data])
            elif event.opcode is Opcode.CLOSE:
                self._transport.close()

    def on_body(self, data):
        self._body_parts.append(data)

    def on_message_complete(self):
        parts, self._body_parts = self._body_parts, []
        if self._parser.get_method() == b"GET":
            self._transport.writelines([JSON_HEAD % len(MODEL_LIST), MODEL_LIST])
        else:
            self._upstream.answer(self._transport, parts)
