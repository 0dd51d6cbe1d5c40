"""Saves the answer of an upstream that refuses a request and closes while its body is still going up.

Our next write then fails, and the event loop closes the socket without reading what had come.
A second descriptor for the same socket can still read it.
"""

import asyncio
import os
import ssl
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

READ_BYTES = 1024 * 1024

_encrypted_inputs: WeakKeyDictionary[ssl.SSLObject, ssl.MemoryBIO] = WeakKeyDictionary()


class TlsSession(ssl.SSLObject):
    """An SSLObject that remembers its buffer of encrypted input, for `SpareSocket` to write to."""

    @classmethod
    def _create(cls, incoming: ssl.MemoryBIO, *arguments: Any, **options: Any) -> ssl.SSLObject:
        session: ssl.SSLObject = super()._create(incoming, *arguments, **options)  # type: ignore[misc]
        _encrypted_inputs[session] = incoming
        return session


class SpareSocket:
    """A second file descriptor for a connection's socket, which stays readable after the first is closed."""

    def __init__(self, transport: asyncio.Transport) -> None:
        """Duplicate the transport's file descriptor, if one can be had, and keep its TLS session."""
        self._session: ssl.SSLObject | None = transport.get_extra_info("ssl_object")
        self._descriptor: int | None = None
        with suppress(OSError, AttributeError):  # no descriptor is left, or the socket has just closed
            self._descriptor = os.dup(transport.get_extra_info("socket").fileno())

    def read_rest(self) -> bytes:
        """Return the bytes that are still unread on the socket, decrypted if it uses TLS."""
        data = b""
        if self._descriptor is not None:
            with suppress(OSError):
                data = os.read(self._descriptor, READ_BYTES)
        if not self._session:
            return data
        pieces = []
        with suppress(ssl.SSLError):  # it says that no more can be decrypted
            _encrypted_inputs[self._session].write(data)
            while piece := self._session.read(READ_BYTES):
                pieces.append(piece)
        return b"".join(pieces)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None
