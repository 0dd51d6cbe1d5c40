"""Writes lines from a thread, so that a slow reader never stalls the event loop."""

import os
import select
import threading
from collections import deque

BUFFER_BYTES = 16 * 1024 * 1024
BATCH_BYTES = 64 * 1024
GATHER_SECONDS = 0.02  # waking the thread for each line would cost more than the line
EXIT_PATIENCE_SECONDS = 10


class LineSink:
    def __init__(self, descriptor: int, limit: int = BUFFER_BYTES) -> None:
        self._descriptor = descriptor
        self._limit = limit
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
        with self._lock:
            if self._waiting_bytes + len(line) > self._limit:
                self.dropped += 1
            else:
                self._waiting_bytes += len(line)
                self._waiting_lines += 1
                self._lines.append(line)
        if not self._wanted.is_set():
            self._wanted.set()

    def close(self, patience: float = EXIT_PATIENCE_SECONDS) -> None:
        """Flush for as long as the reader makes progress."""
        self._closing.set()
        self._wanted.set()
        waiting = None
        while self._thread.is_alive() and waiting != self._waiting_lines:
            waiting = self._waiting_lines
            self._thread.join(patience)
        self.dropped += self._waiting_lines

    def _drain(self) -> None:
        while not self._closing.is_set() or self._lines:
            self._wanted.wait()
            self._closing.wait(GATHER_SECONDS)
            self._wanted.clear()
            remaining = len(self._lines)
            while remaining:
                batch = bytearray()
                while remaining and len(batch) < BATCH_BYTES:
                    batch += self._lines.popleft()
                    remaining -= 1
                self._write_batch(bytes(batch))

    def _write_batch(self, batch: bytes) -> None:
        while batch:
            lost = 0
            try:
                size = os.write(self._descriptor, batch)
            except BlockingIOError:
                select.select([], [self._descriptor], [])
                continue
            except OSError:  # a closed pipe or a full disk
                size, lost = len(batch), batch.count(b"\n")
            with self._lock:
                self._waiting_bytes -= size
                self._waiting_lines -= batch.count(b"\n", 0, size)
                self.dropped += lost
            batch = batch[size:]
