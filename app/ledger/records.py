"""Stores records, and reads them in the order in which their requests began."""

from collections.abc import Collection, Iterable, Iterator
from datetime import UTC, datetime
from itertools import chain

from ..records.clock import EPOCH
from ..records.record import STORING_ENDPOINTS, Record
from .database import DamagedText, Database, Row, format_marks
from .rows import COLUMNS, KEY, format_moment, make_row, read_row

PAGE_ROWS = 500  # a long read would keep a gateway's write-ahead log growing
SEARCHED_ROWS = 50_000
START_OF_TIME = EPOCH
END_OF_TIME = datetime.max.replace(tzinfo=UTC)
# The requests that create or fetch a stored response. It is the condition of the index `stored_responses`.
IS_ABOUT_STORED_RESPONSE = f"response_id IS NOT NULL AND endpoint IN {STORING_ENDPOINTS}"

_ALL = ", ".join(COLUMNS)
_IN_ORDER = f"ORDER BY {', '.join(KEY)}"


def format_upsert(source: str) -> str:
    """Return SQL that stores the rows of `source`, but never overwrites a row with an earlier revision."""
    changes = ", ".join(f"{name} = excluded.{name}" for name in COLUMNS if name not in KEY)
    return (
        f"INSERT INTO records ({_ALL}) {source} ON CONFLICT ({', '.join(KEY)})"
        f" DO UPDATE SET {changes} WHERE excluded.revision >= records.revision"
    )


UPSERT = format_upsert(f"VALUES ({format_marks(COLUMNS)})")


def store_records(database: Database, records: Collection[Record]) -> None:
    """Insert or update the records in one transaction: all of them or none."""
    rows = [make_row(record) for record in records]
    if len(rows) == 1:
        database.query(UPSERT, rows[0])
        return
    with database.transaction():
        database.execute_many(UPSERT, rows)


def read_pages(
    database: Database,
    start: datetime = START_OF_TIME,
    end: datetime = END_OF_TIME,
    only: str = "TRUE",
    size: int | None = None,
) -> Iterator[list[Record]]:
    """Yield pages of the records that began from `start` until just before `end`, oldest first.

    `only` is an SQL condition that they must meet. `size` replaces the usual number of records on a page.
    """
    rest = f"(started_at, id) > (?, ?) AND started_at < ? AND {only} {_IN_ORDER} LIMIT {size or PAGE_ROWS}"
    position = (format_moment(start), "")
    last = format_moment(end)
    while rows := _select(database, rest, [*position, last]):
        yield [read_row(row) for row in rows]
        position = rows[-1][1], rows[-1][0]


def find_records(
    database: Database, test: str, start: datetime = START_OF_TIME, end: datetime = END_OF_TIME
) -> Iterator[Record]:
    """Yield the period's records that meet the SQL condition `test`, oldest first.

    Use this where few records match. It searches a stretch at a time, so that no database call times out.
    """
    statement = "SELECT started_at FROM records WHERE started_at > ? ORDER BY 1 LIMIT 1 OFFSET ?"
    while start < end:
        found = database.query(statement, [format_moment(start), SEARCHED_ROWS])
        stop = min(datetime.fromisoformat(found[0][0]), end) if found else end
        yield from chain.from_iterable(read_pages(database, start, stop, test))
        start = stop


def read_stored_responses(database: Database, response_ids: Collection[str]) -> list[Record]:
    """Return every request that created or fetched one of these responses, oldest first.

    The ids go into one statement, so pass no more than a page of records has.
    """
    if not response_ids:
        return []
    ids = [one.replace("\0", "\ufffd") for one in response_ids]
    test = f"{IS_ABOUT_STORED_RESPONSE} AND response_id IN ({format_marks(ids)})"
    records = map(read_row, _select(database, test, ids))
    return sorted(records, key=lambda record: (record.started_at, record.id))


def find_first_start(database: Database, start: datetime = START_OF_TIME) -> datetime | None:
    """Return the start time of the first request at or after `start`, or None if there is none."""
    statement = "SELECT min(started_at) FROM records WHERE started_at >= ?"
    [(first,)] = database.query(statement, [format_moment(start)])
    return datetime.fromisoformat(first) if first else None


def step_back(database: Database, moment: datetime, requests: int) -> datetime:
    """Return the start time of the request that is `requests` places before the last one before `moment`.

    With 0, that is the last request itself. Return START_OF_TIME if there are not so many.
    """
    statement = "SELECT started_at FROM records WHERE started_at < ? ORDER BY 1 DESC LIMIT 1 OFFSET ?"
    found = database.query(statement, [format_moment(moment), requests])
    return datetime.fromisoformat(found[0][0]) if found else START_OF_TIME


def delete_records(database: Database, records: Iterable[Record]) -> None:
    keys = [(format_moment(record.started_at), record.id) for record in records]
    with database.transaction():
        database.execute_many("DELETE FROM records WHERE started_at = ? AND id = ?", keys)


def _select(database: Database, test: str, parameters: list[str]) -> list[Row]:
    """Return the rows that meet the SQL condition. A row with damaged text has only its id and start."""
    try:
        return database.query(f"SELECT {_ALL} FROM records WHERE {test}", parameters)
    except DamagedText:
        keys = database.query(f"SELECT id, started_at FROM records WHERE {test}", parameters)
    rows = []
    for key in keys:
        try:
            rows += database.query(f"SELECT {_ALL} FROM records WHERE id = ? AND started_at = ?", key)
        except DamagedText:
            rows.append(key)
    return rows
