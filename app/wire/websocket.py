"""The two connections of a WebSocket, after its handshake. It knows frames (RFC 6455), and no API.

Frames are forwarded as they came, masks included, and the two peers judge whether they are valid.
A frame's length is parsed here, because the parser of `websockets` would add 2 µs to each event.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import cast

import httpx
from msgspec import Struct
from starlette.types import Scope
from typing_extensions import override
from websockets.frames import Close, Frame, Opcode, apply_mask  # type: ignore[attr-defined]

from ..usage.documents import SIZE_LIMIT, Room
from .client import LINGER_SECONDS, ClientConnection
from .connection import UNREAD_LIMIT
from .sending import SENDER, Sender
from .transport import ResponseBody

ROOM_TIMEOUT_SECONDS = 10
ROOM_RETRY_SECONDS = 0.05
FRAMES_IN_A_TURN = 256  # a flood of tiny frames must not hold up other requests
# The bits of a frame's first byte.
_FINAL = 0x80
_CONTROL = 0x08
_OPCODE = 0x0F
# The bits of its second byte.
_MASKED = 0x80
_LENGTH = 0x7F
_WHOLE_TEXT = _FINAL | Opcode.TEXT
_MASK_BYTES = 4


class MessageTooLarge(Exception):
    pass


class NoRoomForMessage(Exception):
    pass


class SocketMessage(Struct, gc=False):
    frames: bytearray
    payload: bytes | None = None  # only of a data message on a socket that is read

    @property
    def is_close(self) -> bool:
        return self.frames[0] & _OPCODE == Opcode.CLOSE


class Peer(asyncio.Protocol):
    """One end of a relayed WebSocket: the connection to the client, or the one to the upstream."""

    def __init__(
        self, transport: asyncio.Transport, has_room: Room, *, is_upstream: bool, unread: bytes = b""
    ) -> None:
        """Take the transport over from its HTTP protocol. `unread` is what came after the handshake."""
        self.is_writable = not transport.is_closing()  # False after a close frame, too
        self.stall_seconds: float | None = None  # how long it may pause inside a message
        self._transport = transport
        self._has_room = has_room
        self._is_upstream = is_upstream
        self._buffer = bytearray(unread)
        self._fragments = bytearray()  # of an unfinished message
        self._payload = bytearray()
        self._wanted_bytes = self._frames_read = 0
        self._is_idle = False  # `receive` waits, and nothing of a message has come
        self._is_discarding = False
        self._has_ended = transport.is_closing()
        self._shortcut: tuple[Peer, Callable[[bytes], bool]] | None = None
        self._has_news = asyncio.Event()
        self._has_drained = asyncio.Event()
        self._has_drained.set()
        if not self._has_ended:
            self._http_protocol = transport.get_protocol()
            transport.set_protocol(self)

    def open_shortcut(self, target: "Peer", admits: Callable[[bytes], bool]) -> None:
        """Send whole text frames straight to `target` whenever `admits` allows. shortcut.py says why."""
        self._shortcut = target, admits

    async def receive(self, *, is_read: bool) -> SocketMessage | None:
        """Return the next frame, or None at the connection's end. With `is_read`, join and unmask fragments.

        Raises MessageTooLarge, NoRoomForMessage, or TimeoutError after `stall_seconds`.
        """
        self._has_room(len(self._fragments))  # the last message has been sent
        while frame := await self._read_frame():
            if not is_read or frame[0] & _CONTROL:
                return SocketMessage(frame)
            if frame[0] & _FINAL and not self._fragments:
                return SocketMessage(frame, _unmask(frame))
            self._fragments += frame
            self._payload += _unmask(frame)
            if frame[0] & _FINAL:
                message = SocketMessage(self._fragments, bytes(self._payload))
                self._fragments = bytearray()
                self._payload = bytearray()
                return message
        return None

    async def send(self, message: SocketMessage) -> None:
        """Write a message, and wait until the peer has taken most of it. Drop it if the peer has closed."""
        if self.is_writable and not self._transport.is_closing():
            self.is_writable = not message.is_close
            self._transport.write(message.frames)
            await self._has_drained.wait()

    def end(self, code: int | None = None, reason: str = "") -> None:
        """End the output, with a close frame if there is a `code`, and discard all further input."""
        transport = self._transport
        may_write = self.is_writable
        self.is_writable = False
        self._is_discarding = True
        self._shortcut = None
        self._buffer = bytearray()
        self._fragments = bytearray()
        self._payload = bytearray()
        self._has_room(0)
        if transport.is_closing():
            return
        if code and may_write:
            frame = Frame(Opcode.CLOSE, Close(code, reason).serialize())
            transport.write(frame.serialize(mask=self._is_upstream))
        with suppress(OSError):  # the peer may have reset the connection
            if transport.can_write_eof():
                transport.write_eof()
            else:
                transport.close()

    async def close(self) -> None:
        """Wait briefly for the peer to close, and then close the connection. Call it after `end`.

        Closing with unread input sends a reset, which can discard the last bytes sent.
        """
        try:
            async with asyncio.timeout(LINGER_SECONDS):
                while not self._has_ended:
                    await self._wait_for_news()
        except TimeoutError:
            pass
        finally:
            self._transport.close()

    @override
    def data_received(self, data: bytes) -> None:
        """Send whole text frames through the shortcut if it admits them, or else buffer them for `receive`.

        Reading pauses while too much is unread. After `end`, the bytes are discarded.
        """
        if self._is_idle and self._shortcut and _is_whole_text(data):
            target, admits = self._shortcut
            if target.is_writable and target._has_drained.is_set() and admits(data):
                if not target._transport.is_closing():
                    target._transport.write(data)
                return
        if self._is_discarding:
            return
        self._is_idle = False
        self._buffer += data
        self._has_news.set()
        if len(self._buffer) > self._wanted_bytes + UNREAD_LIMIT and not self._transport.is_closing():
            self._transport.pause_reading()

    @override
    def eof_received(self) -> bool:
        """Note the end of the input. Keep the connection if possible, since the peer may still read."""
        self._has_ended = True
        self._has_news.set()
        return self._transport.can_write_eof()

    @override
    def connection_lost(self, exc: Exception | None) -> None:
        """Note the end, wake any waiting `receive` or `send`, and tell the HTTP protocol that came before."""
        self.is_writable = False
        self._has_ended = True
        self._has_news.set()
        self._has_drained.set()
        self._http_protocol.connection_lost(exc)

    @override
    def pause_writing(self) -> None:
        """Make `send` wait, and keep the shortcut from writing here, until `resume_writing`."""
        self._has_drained.clear()

    @override
    def resume_writing(self) -> None:
        self._has_drained.set()

    async def _read_frame(self) -> bytearray | None:
        """Return the next whole frame's bytes, or None if the connection ends first."""
        self._frames_read += 1
        if self._frames_read % FRAMES_IN_A_TURN == 0:
            await asyncio.sleep(0)
        while True:
            payload_start, end = _locate_payload(self._buffer)
            if len(self._buffer) >= payload_start:
                await self._reserve(len(self._fragments) + end)
                self._wanted_bytes = end
            if len(self._buffer) >= end:
                break
            if self._has_ended:
                return None
            self._is_idle = not self._buffer and not self._fragments
            timeout = None if self._is_idle else self.stall_seconds
            async with asyncio.timeout(timeout):
                await self._wait_for_news()
        self._wanted_bytes = 0
        if end > UNREAD_LIMIT:  # copying the rest is cheaper
            frame = self._buffer
            self._buffer = self._buffer[end:]
            del frame[end:]
        else:
            frame = self._buffer[:end]
            del self._buffer[:end]
        return frame

    async def _reserve(self, size: int) -> None:
        """Reserve memory for a message of `size` bytes, waiting for it if necessary.

        Closing the socket at once would lose all of its running responses.
        """
        if size > SIZE_LIMIT:
            raise MessageTooLarge
        for _ in range(round(ROOM_TIMEOUT_SECONDS / ROOM_RETRY_SECONDS)):
            if self._has_room(size):
                return
            await asyncio.sleep(ROOM_RETRY_SECONDS)
        raise NoRoomForMessage

    async def _wait_for_news(self) -> None:
        """Resume reading, and wait until more data comes or the connection ends."""
        self._has_news.clear()
        if not self._transport.is_closing():
            self._transport.resume_reading()
        await self._has_news.wait()


def take_upstream(response: httpx.Response, has_room: Room) -> Peer:
    """Take over the upstream connection on which a 101 came, and return it as a `Peer`."""
    connection = cast(ResponseBody, response.stream).connection
    return Peer(connection.transport, has_room, is_upstream=True, unread=connection.take_unread())


async def take_client(scope: Scope, has_room: Room, on_shutdown: Callable[[], None]) -> Peer:
    """Take over the client's connection, and return it as a `Peer`. Call it after starting a 101."""
    sender: Sender = scope[SENDER]
    transport = await sender.switch_protocols()
    if not transport.is_closing():
        cast(ClientConnection, transport.get_protocol()).hand_over(on_shutdown)
    return Peer(transport, has_room, is_upstream=False)


def _locate_payload(data: bytes | bytearray, at: int = 0) -> tuple[int, int]:
    """Return where the payload of the frame at `at` starts and ends. Both are past a cut-off header."""
    start = at + 2
    if len(data) < start:
        return start, start
    length = data[at + 1] & _LENGTH
    if length >= 126:
        length_bytes = 2 if length == 126 else 8
        start += length_bytes
        length = int.from_bytes(data[at + 2 : start])
    if data[at + 1] & _MASKED:
        start += _MASK_BYTES
    return start, start + length


def _is_whole_text(data: bytes) -> bool:
    """Return whether `data` is a run of complete, unfragmented text frames."""
    end = 0
    size = len(data)
    while end < size and data[end] == _WHOLE_TEXT:
        _, end = _locate_payload(data, end)
    return end == size


def _unmask(frame: bytearray) -> bytes:
    """Return a frame's payload, with its mask removed if it has one."""
    start, _ = _locate_payload(frame)
    with memoryview(frame) as view:
        if frame[1] & _MASKED:
            return apply_mask(view[start:], frame[start - _MASK_BYTES : start])
        return bytes(view[start:])
