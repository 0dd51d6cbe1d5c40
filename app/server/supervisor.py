"""Starts the workers, replaces those that die, passes signals on, and takes in what the metrics need.

uvicorn's supervisor builds its own Server, restarts its workers on SIGHUP, and leaves them behind if killed.
Each listener stays open here, so that a dead worker's connections wait for its replacement. If that can't
start, the listener is closed, and the other workers get its share.
"""

import logging
import multiprocessing
import os
import signal
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from multiprocessing import resource_tracker
from multiprocessing.connection import wait
from time import monotonic

from ..config.errors import SetupError
from ..config.settings import Settings
from ..records.metrics import Metrics
from ..wire.server import listen
from .worker import SIGNALS, Assignment, SharedFlag, Status, parse_message, run_worker

PAUSE_SECONDS = 0.5  # before a replacement
FAILED_START_PAUSE_SECONDS = 5
READ_BYTES = 1024 * 1024

logger = logging.getLogger(__name__)


class _Worker:
    def __init__(self, assignment: Assignment) -> None:
        """Spawn the worker's process, with its signals blocked and a pipe on which it reports."""
        self.number = assignment.number
        self.has_started = self.is_draining = False
        self.failure: str | None = None
        self._unfinished_line = b""
        self.pipe, its_end = multiprocessing.Pipe(duplex=False)
        spawning = multiprocessing.get_context("spawn")  # a fork would share SQLite's connections
        self.process = spawning.Process(target=run_worker, args=[assignment, its_end])
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)  # the worker inherits it
        try:
            self.process.start()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            its_end.close()
        self.pid = self.process.pid or 0

    def read_lines(self) -> list[bytes] | None:
        """Return the whole lines that the worker has written to its pipe, or None once it has exited."""
        if not (data := os.read(self.pipe.fileno(), READ_BYTES)):
            return None
        *lines, self._unfinished_line = (self._unfinished_line + data).split(b"\n")
        return lines

    def send_signal(self, number: int) -> None:
        if self.process.is_alive():  # or its id may be another's by now
            os.kill(self.pid, number)

    def reap(self) -> int:
        """Wait for the process to exit. Return its status, or minus the signal that killed it."""
        self.pipe.close()
        self.process.join()
        return self.process.exitcode or 0


class Supervisor:
    def __init__(
        self,
        settings: Settings,
        listeners: Sequence[socket.socket],
        ledger_file: os.stat_result,
        damage: SharedFlag,
        metrics: Metrics | None,
        announce: Callable[[Sequence[str]], None],
    ) -> None:
        """Prepare to run one worker for each listener. `announce` is called once all have started."""
        self._settings = settings
        self._metrics = metrics
        self._announce = announce
        self._ledger_file = ledger_file
        self._damage = damage
        self._ending = SharedFlag()
        self._listeners = dict(enumerate(listeners, 1))
        self._port = listeners[0].getsockname()[1]
        self._workers: list[_Worker] = []
        self._starts_due = dict.fromkeys(self._listeners, 0.0)  # when each number's next worker is due
        self._has_started = self._is_stopping = False

    def run(self) -> None:
        """Run the workers until told to stop. Raises SetupError if one of the first workers can't start."""
        # Left to the first worker's start, this helper of `multiprocessing` would unblock that one's signals.
        resource_tracker.ensure_running()
        with _catch_signals() as signals:
            try:
                while self._workers or not self._is_stopping:
                    self._start_due_workers()
                    self._handle_events(signals)
            finally:
                self._stop()
                self._ending.set()
                for worker in self._workers:
                    worker.reap()

    def _handle_events(self, signals: socket.socket) -> None:
        """Wait for signals and workers' messages and exits, and handle them. Return when a start is due."""
        timeout = min(self._starts_due.values()) - monotonic() if self._starts_due else None
        ready = wait([signals, *(worker.pipe for worker in self._workers)], timeout)
        if signals in ready:
            for number in signals.recv(READ_BYTES):
                self._take_signal(number)
        for worker in [one for one in self._workers if one.pipe in ready]:
            if (lines := worker.read_lines()) is None:
                self._take_exit(worker)
            for line in lines or ():
                try:
                    self._take_message(worker, line)
                except Exception:  # a fault in the metrics must not stop the gateway
                    logger.exception("internal error in a message from worker %d", worker.number)

    def _take_signal(self, number: int) -> None:
        """Pass SIGHUP on. Stop on SIGTERM or SIGINT, and end open requests on a further SIGINT."""
        if number == signal.SIGHUP:
            for worker in self._workers:
                worker.send_signal(number)
        elif number == signal.SIGINT and self._is_stopping:
            self._ending.set()
        elif number in SIGNALS:
            self._stop()

    def _stop(self) -> None:
        """Close the listeners, and tell every worker to drain and exit."""
        self._is_stopping = True
        self._starts_due.clear()
        for listener in self._listeners.values():
            listener.close()
        for worker in self._workers:
            worker.send_signal(signal.SIGTERM)

    def _take_message(self, worker: _Worker, line: bytes) -> None:
        """Handle one line from a worker: its status, or a record for the metrics."""
        message = parse_message(line)
        if isinstance(message, Status):
            self._take_status(worker, message)
        elif self._metrics:
            self._metrics.take(message)

    def _take_status(self, worker: _Worker, status: Status) -> None:
        """Store a worker's metrics, announce the start once all are up, and replace one that is draining."""
        if status.failure:
            worker.failure = status.failure
            return
        if self._metrics:
            self._metrics.workers.update(worker.pid, status.samples)
        worker.has_started = True
        if not (self._has_started or self._is_stopping) and all(one.has_started for one in self._workers):
            self._has_started = True
            self._announce(status.about_shapes)
        if status.is_draining and not (worker.is_draining or self._is_stopping):
            # Only this worker got SIGTERM. Replace it now, since its streams may take minutes to end.
            worker.is_draining = True
            self._replace(worker.number, f"(process {worker.pid}) was told to stop", PAUSE_SECONDS)

    def _take_exit(self, worker: _Worker) -> None:
        """Reap a worker that has exited, and schedule a replacement if one is needed."""
        self._workers.remove(worker)
        status = worker.reap()
        if self._metrics:
            self._metrics.workers.retire(worker.pid)
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        if self._is_stopping or worker.is_draining:
            if status:
                logger.error("worker %d (process %d) %s", worker.number, worker.pid, how)
        elif worker.has_started:
            self._replace(worker.number, f"(process {worker.pid}) {how}", PAUSE_SECONDS)
        else:
            self._take_failed_start(worker.number, worker.failure or f"it {how}")

    def _take_failed_start(self, number: int, cause: str) -> None:
        """Raise SetupError during start-up. Later, close the worker's listener and schedule another try."""
        if not self._has_started:
            raise SetupError(f"worker {number} could not start: {cause}")
        if listener := self._listeners.pop(number, None):
            listener.close()
        self._replace(number, f"could not start ({cause})", FAILED_START_PAUSE_SECONDS)

    def _replace(self, number: int, what_happened: str, pause: float) -> None:
        """Log what happened to a worker, and schedule its replacement in `pause` seconds."""
        logger.error("worker %d %s, and is replaced in %g s", number, what_happened, pause)
        self._starts_due[number] = monotonic() + pause

    def _start_due_workers(self) -> None:
        """Spawn each worker that is due. A failure raises SetupError at start-up, and later is retried."""
        for number in [number for number, due in self._starts_due.items() if due <= monotonic()]:
            del self._starts_due[number]
            try:
                self._workers.append(_Worker(self._assign(number)))
            except (OSError, SetupError) as error:
                self._take_failed_start(number, str(error))

    def _assign(self, number: int) -> Assignment:
        """Return what the worker with this number needs to start. Reopen its listener if that was closed."""
        if number not in self._listeners:
            self._listeners[number] = listen(self._settings.host, self._port, reuse_port=True)
        return Assignment(
            self._settings,
            number,
            self._listeners[number],
            self._has_started,
            self._ledger_file,
            self._damage,
            self._ending,
        )


@contextmanager
def _catch_signals() -> Iterator[socket.socket]:
    """Yield a socket that gets one byte for each signal. Afterwards, ignore them while the last rows ship."""
    reader, writer = socket.socketpair()
    with reader, writer:
        writer.setblocking(False)
        signal.set_wakeup_fd(writer.fileno())
        for number in SIGNALS:
            signal.signal(number, lambda *_: None)
        try:
            yield reader
        finally:
            for number in SIGNALS:  # Python drops its handlers at exit, and would not drop this
                signal.signal(number, signal.SIG_IGN)
            signal.set_wakeup_fd(-1)
