"""A report's rows. There may be one for each of millions of sessions, so most can wait on disk."""

import heapq
import os
import tempfile
from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import islice
from operator import attrgetter
from typing import IO, TypeAlias

from msgspec import Struct, msgpack

from ..config.errors import SetupError
from ..usage.charges import Certainty
from .rates import ZERO

UNPRICED = "unpriced: the model has no price"
ROWS_IN_MEMORY = 60_000
_ROWS_IN_A_BLOCK = 200

Key: TypeAlias = tuple[str, ...]  # a value for each name in --by, and '' for none


class Row(Struct, array_like=True, gc=False):
    key: Key = ()
    requests: int = 0
    input_tokens: int = 0
    cache_creation_input_tokens: int = 0
    cache_read_input_tokens: int = 0
    output_tokens: int = 0
    cost: Decimal = ZERO
    exact_cost: Decimal = ZERO
    not_exact: dict[str, int] | None = None  # requests by reason, each worded as "kind: cause"

    @property
    def counts(self) -> tuple[int, int, int, int]:
        return (
            self.input_tokens,
            self.cache_creation_input_tokens,
            self.cache_read_input_tokens,
            self.output_tokens,
        )

    @property
    def unknown_requests(self) -> int:
        if not self.not_exact:
            return 0
        return sum(
            number for reason, number in self.not_exact.items() if reason.startswith(Certainty.UNKNOWN)
        )

    @property
    def unpriced_requests(self) -> int:
        return self.not_exact.get(UNPRICED, 0) if self.not_exact else 0

    @property
    def is_unpriced(self) -> bool:
        """Such a row must not read as costing nothing."""
        return bool(self.unpriced_requests) and not self.cost

    def count_reasons(self, reasons: Iterable[str], requests: int) -> None:
        for reason in reasons:
            self.not_exact = self.not_exact or {}
            self.not_exact[reason] = self.not_exact.get(reason, 0) + requests

    def add(self, other: "Row") -> None:
        for name in _SUMMED:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        for reason, requests in (other.not_exact or {}).items():
            self.count_reasons([reason], requests)


_SUMMED = Row.__struct_fields__[1:-1]
_get_key = attrgetter("key")
_decode_block = msgpack.Decoder(list[Row]).decode


class Rows:
    """Gives its rows in the order of their keys, as often as asked."""

    def __init__(self) -> None:
        self._held: dict[Key, Row] = {}
        self._file: IO[bytes] | None = None
        self._runs: list[list[tuple[int, int]]] = []  # for each sorted run, its blocks' offsets and lengths

    def find(self, key: Key) -> Row:
        """The row to add to. It is valid until the next call."""
        if (row := self._held.get(key)) is None:
            if len(self._held) >= ROWS_IN_MEMORY:
                self._move_to_disk()
            row = self._held[key] = Row(key)
        return row

    def __iter__(self) -> Iterator[Row]:
        if not self._runs:
            return iter(sorted(self._held.values(), key=_get_key))
        self._move_to_disk()
        return self._merge_runs()

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _move_to_disk(self) -> None:
        rows, run = iter(sorted(self._held.values(), key=_get_key)), []
        try:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            while block := list(islice(rows, _ROWS_IN_A_BLOCK)):
                run.append((self._file.tell(), self._file.write(msgpack.encode(block))))
            self._file.flush()
        except OSError as error:
            raise SetupError(
                f"a report with so many rows needs a temporary file ({error.strerror}); set TMPDIR"
            ) from None
        self._runs.append(run)
        self._held = {}

    def _merge_runs(self) -> Iterator[Row]:
        rows = heapq.merge(*map(self._read_run, self._runs), key=_get_key)
        current = next(rows)
        for row in rows:
            if row.key == current.key:
                current.add(row)
            else:
                yield current
                current = row
        yield current

    def _read_run(self, run: list[tuple[int, int]]) -> Iterator[Row]:
        assert self._file
        for offset, length in run:
            yield from _decode_block(os.pread(self._file.fileno(), length, offset))
