"""Writes lines from a thread, so that a slow reader never stalls the event loop.

A line is whole or absent, also if the disk fills, or if several gateways share one pipe.
"""

import fcntl
import os
import select
import stat
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

BUFFER_BYTES = 16 * 1024 * 1024
BATCH_BYTES = 64 * 1024
GATHER_SECONDS = 0.02  # waking the thread for each line would cost more than the line
EXIT_TIMEOUT_SECONDS = 10
# Processes that share a slow reader take turns: each pauses after this many lines.
TURN_LINES = 200
TURN_PAUSE_SECONDS = 0.001


class LineSink:
    """Buffers lines and writes them to a file descriptor from a thread. `dropped` counts those lost."""

    def __init__(self, descriptor: int, limit: int = BUFFER_BYTES) -> None:
        """Start the thread that writes to `descriptor`. At most `limit` bytes may wait for it."""
        self._descriptor = descriptor
        self._limit = limit
        self._batch_bytes = BATCH_BYTES
        with suppress(OSError):
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                self._batch_bytes = select.PIPE_BUF  # the most that a pipe takes whole or not at all
        self._lines: deque[bytes] = deque()
        self._lock = threading.Lock()
        self._waiting_bytes = 0
        self._waiting_lines = 0
        self.dropped = 0
        self._wanted = threading.Event()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._drain, name="line-sink", daemon=True)
        self._thread.start()

    def write(self, line: bytes) -> None:
        """Queue a line without blocking, or drop it if the buffer is full."""
        with self._lock:
            if self._waiting_bytes + len(line) > self._limit:
                self.dropped += 1
            else:
                self._waiting_bytes += len(line)
                self._waiting_lines += 1
                self._lines.append(line)
        if not self._wanted.is_set():
            self._wanted.set()

    def close(self, timeout: float = EXIT_TIMEOUT_SECONDS) -> None:
        """Write the queued lines and stop. Give up once none has been written for `timeout` seconds."""
        self._closing.set()
        self._wanted.set()
        waiting = None
        while self._thread.is_alive() and waiting != self._waiting_lines:
            waiting = self._waiting_lines
            self._thread.join(timeout)
        self.dropped += self._waiting_lines

    def _drain(self) -> None:
        """Write queued lines until the sink is closed. This is the thread's loop."""
        while not self._closing.is_set() or self._lines:
            self._wanted.wait()
            self._closing.wait(GATHER_SECONDS)
            self._wanted.clear()
            for left in range(len(self._lines), 0, -TURN_LINES):
                with self._keep_other_writers_out():
                    for batch in self._gather(min(left, TURN_LINES)):
                        self._write_batch(batch)
                time.sleep(TURN_PAUSE_SECONDS)

    def _gather(self, count: int) -> Iterator[bytes]:
        """Take `count` lines from the queue, and yield them joined into batches for one write each."""
        lines: list[bytes] = []
        size = 0
        for _ in range(count):
            if lines and size + len(self._lines[0]) > self._batch_bytes:
                yield b"".join(lines)
                lines = []
                size = 0
            lines.append(self._lines.popleft())
            size += len(lines[-1])
        if lines:
            yield b"".join(lines)

    def _write_batch(self, batch: bytes) -> None:
        """Write whole lines. If the write fails, count the rest as dropped."""
        written = 0
        try:
            while written < len(batch):
                try:
                    written += os.write(self._descriptor, batch[written:])
                except BlockingIOError:
                    select.select([], [self._descriptor], [])
        except OSError:  # a closed pipe or a full disk
            self._take_back(written - batch.rfind(b"\n", 0, written) - 1)
        with self._lock:
            self._waiting_bytes -= len(batch)
            self._waiting_lines -= batch.count(b"\n")
            self.dropped += batch.count(b"\n", written)

    def _take_back(self, size: int) -> None:
        """Cut the last `size` bytes, a half-written line, off the file, so that the next line is whole."""
        if size:
            with suppress(OSError):
                os.ftruncate(self._descriptor, os.lseek(self._descriptor, -size, os.SEEK_CUR))

    @contextmanager
    def _keep_other_writers_out(self) -> Iterator[None]:
        """Lock the descriptor, where possible, so that other processes can't write into a long line."""
        with suppress(OSError):
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX)
        yield
        with suppress(OSError):
            fcntl.lockf(self._descriptor, fcntl.LOCK_UN)
