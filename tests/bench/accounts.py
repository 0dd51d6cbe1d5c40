"""Checks that the usage log, the ledger and a peer's database each have one true record for each answer."""

import sqlite3
import subprocess
from collections import Counter
from contextlib import closing, suppress

import msgspec

from tests.support import wire
from tests.support.process import wait_until

from .traffic import require

_Counts = msgspec.defstruct("Counts", [(name, int) for name in wire.COUNTS], frozen=True, gc=False)


class _Record(msgspec.Struct, frozen=True, gc=False):
    id: str
    certainty: str
    charges: tuple[_Counts, ...] = ()
    usage: _Counts | None = None


_read_records = msgspec.json.Decoder(_Record).decode_lines


class Accounts:
    def __init__(self, log_path, export_command, env, patience_seconds=2):
        """`export_command` prints the ledger."""
        self._log_path = log_path
        self._export_command = export_command
        self._env = env
        self._patience_seconds = patience_seconds  # for a line that is written after its answer
        self._checked_bytes = 0

    def skip_to_end(self):
        self._checked_bytes = self._log_path.stat().st_size

    def check_log(self, api, outputs, abandoned=0):
        """`outputs` are the output tokens of each answer since the last check.

        Up to `abandoned` further requests were left in flight. Their records may be true or not exact.
        """
        with suppress(AssertionError):
            # The line of an abandoned request must not be taken for the last answer's.
            wait_until(
                lambda: self._read_new_lines().count(b'"exact"') >= len(outputs), self._patience_seconds
            )
        lines = self._read_new_lines()
        self._checked_bytes += len(lines)
        records = _read_records(lines)
        is_one_each = 0 <= len(records) - len(outputs) <= abandoned
        require(is_one_each, f"{len(outputs)} answers, and {len(records)} lines in the usage log")

        truths = {output: _Counts(*api.TRUTH, output) for output in set(outputs)}
        expected = Counter((truths[output], (truths[output],)) for output in outputs)
        exact = Counter((record.usage, record.charges) for record in records if record.certainty == "exact")
        require(exact.keys() <= expected.keys(), f"wrong exact records: {list(exact - expected)[:1]}")
        require(
            exact >= expected, f"{len(outputs)} answers, and {exact.total()} exact lines in the usage log"
        )

    def check_ledger(self):
        """The log has been held against the answers, so the ledger is true if it has the same records."""
        export = subprocess.run(self._export_command, env=self._env, capture_output=True, timeout=120)
        require(export.returncode == 0, f"the ledger's export failed: {export.stderr[-200:]!r}")
        rows, lines = _read_records(export.stdout), _read_records(self._log_path.read_bytes())
        require(len(rows) == len(lines), f"{len(lines)} requests, and {len(rows)} rows in the ledger")
        wrong = set(lines) - set(rows)
        require(not wrong, f"{len(wrong)} requests have no true row in the ledger")

    def _read_new_lines(self):
        with self._log_path.open("rb") as log:
            log.seek(self._checked_bytes)
            text = log.read()
        return text[: text.rfind(b"\n") + 1]


class PeerRecords:
    def __init__(self, path, query, patience_seconds=2):
        """`query` selects the input and output tokens of each row of one table in a SQLite file."""
        self._path = path
        self._query = query
        self._patience_seconds = patience_seconds  # for a row that is written after its answer
        self._checked_rows = 0

    def skip_to_end(self):
        self._checked_rows += len(self._read_new_rows())

    def check_log(self, api, outputs, abandoned=0):
        """As `Accounts.check_log`. The row of an abandoned request may hold anything."""
        expected = Counter((sum(api.TRUTH), output) for output in outputs)
        with suppress(AssertionError):
            wait_until(lambda: Counter(self._read_new_rows()) >= expected, self._patience_seconds)
        rows = Counter(self._read_new_rows())
        self._checked_rows += rows.total()
        require(
            rows >= expected and rows.total() <= len(outputs) + abandoned,
            f"{len(outputs)} answers, and {(rows & expected).total()} true rows of {rows.total()}",
        )

    def _read_new_rows(self):
        with closing(sqlite3.connect(f"file:{self._path}?mode=ro", uri=True)) as database:
            query = f"{self._query} ORDER BY rowid LIMIT -1 OFFSET ?"
            return database.execute(query, [self._checked_rows]).fetchall()
