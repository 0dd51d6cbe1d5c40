"""The queries behind a report, for SQLite and PostgreSQL alike.

A report reads one span of time after another, so that no read is long and no result is large. Within a span,
the database sums the requests that have the same names and the same rates into a group. The requests that
can't be summed come one by one: those with several calls, and those of a response that was fetched.
"""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import NamedTuple, TypeVar

from msgspec import Struct, json

from .database import Database, LedgerError
from .sqlite import SqliteDatabase

DAY_US = 86_400_000_000


class Span(NamedTuple):
    start_us: int
    end_us: int  # the first microsecond after it


ALL_TIME = Span(0, 2**62)


class Cuts(NamedTuple):
    """Where a model's rates change. Two calls are summed only if no cut parts them."""

    prompt_sizes: tuple[int, ...] = ()  # a longer prompt has other rates
    moments_us: tuple[int, ...] = ()
    times_of_day_us: tuple[int, ...] = ()  # in UTC
    counts: tuple[str, ...] = ()  # columns in which it matters whether a call has any

    def merge(self, other: "Cuts") -> "Cuts":
        return Cuts._make(tuple(sorted({*own, *theirs})) for own, theirs in zip(self, other, strict=True))


class Group(Struct, array_like=True, gc=False):
    """Requests with at most one call each. Of the first four names, those not asked for are ''."""

    tenant: str
    key_hash: str
    session: str
    outcome: str
    model: str
    terms: str
    upstream: str
    certainty: str
    caveat: str
    input_tokens: int
    cache_creation_input_tokens: int
    cache_read_input_tokens: int
    output_tokens: int
    cache_write_1h_tokens: int
    cache_write_12h_tokens: int
    web_search_requests: int
    double_counted_tokens: int
    requests: int
    # The start and the prompt size of some member. Any member's would give the same rates.
    started_us: int
    prompt_tokens: int

    @property
    def has_charges(self) -> bool:
        return bool(self.prompt_tokens or self.output_tokens or self.web_search_requests)


class Single(Group, array_like=True, gc=False):
    """One request that is in no group."""

    id: str
    response_id: str
    is_fetch: int
    call_count: int
    calls: str


OPTIONAL_NAMES = Group.__struct_fields__[:4]
_NAMES = Group.__struct_fields__[4:9]
_COUNTS = Group.__struct_fields__[9:17]
_PROMPT = "input_tokens + cache_creation_input_tokens + cache_read_input_tokens"
_SINGLE_COLUMNS = [
    *Group.__struct_fields__[:17],
    *("1", "started_us", _PROMPT),
    *Single.__struct_fields__[len(Group.__struct_fields__) :],
]
_IN_SPAN = "FROM requests r WHERE started_us >= ? AND started_us < ?"
_WAS_FETCHED = """response_id <> '' AND certainty <> 'free' AND EXISTS (
    SELECT 1 FROM requests f
    WHERE f.is_fetch = 1 AND f.upstream = r.upstream AND f.response_id = r.response_id AND f.call_count > 0
)"""
_IS_SINGLE = f"(call_count > 1 OR {_WAS_FETCHED})"
_IDS_IN_A_QUERY = 500

SomeGroup = TypeVar("SomeGroup", bound=Group)


def prepare_for_totals(database: Database) -> None:
    """A span's sort is small, and a container may have nowhere to write a temporary file."""
    if isinstance(database, SqliteDatabase):
        database.query("PRAGMA temp_store = MEMORY")
    else:
        database.query("SET work_mem = '64MB'")
        database.query("SET jit = off")  # compiling takes longer than a span's query


@contextmanager
def hold_snapshot(database: Database) -> Iterator[None]:
    """The queries in the block see the ledger as the first one did. No writer waits for them."""
    database.query(
        "BEGIN" if isinstance(database, SqliteDatabase) else "BEGIN ISOLATION LEVEL REPEATABLE READ"
    )
    try:
        yield
    finally:
        with suppress(LedgerError):  # a failure may have ended the transaction
            database.query("ROLLBACK")


def find_start(database: Database, span: Span, skipped: int = 0) -> int | None:
    """When the span's first request began, or the one that many requests later."""
    found = database.query(f"SELECT started_us {_IN_SPAN} ORDER BY 1 LIMIT 1 OFFSET ?", [*span, skipped])
    return found[0][0] if found else None


def find_last_start(database: Database, span: Span) -> int | None:
    found = database.query(f"SELECT started_us {_IN_SPAN} ORDER BY 1 DESC LIMIT 1", span)
    return found[0][0] if found else None


def read_groups(
    database: Database, span: Span, names: Collection[str], cuts: Mapping[str, Cuts]
) -> list[Group]:
    """`names` are the optional names to group by, and `cuts` are by model."""
    columns = [
        *(name if name in names else "''" for name in OPTIONAL_NAMES),
        *_NAMES,
        *(f"sum({count})" for count in _COUNTS),
        *("count(*)", "min(started_us)", f"max({_PROMPT})"),
    ]
    cases = "".join(f" WHEN ? THEN {_number_sides(_list_tests(one, span))}" for one in cuts.values())
    sides = _number_sides(["call_count > 0", "cache_write_12h_tokens > 0"])
    if cases:
        sides += f" + 4 * CASE model{cases} ELSE 0 END"
    # The sort is quicker with the keys that differ most often in front.
    keys = [*(name for name in OPTIONAL_NAMES if name in names), _NAMES[0], sides, *_NAMES[1:]]
    rest = f"{_IN_SPAN} AND NOT {_IS_SINGLE} GROUP BY {', '.join(keys)}"
    return _select(database, Group, columns, rest, [*span, *cuts])


def read_singles(database: Database, span: Span) -> list[Single]:
    singles = _select(database, Single, _SINGLE_COLUMNS, f"{_IN_SPAN} AND {_IS_SINGLE}", [*span])
    return sorted(singles, key=lambda single: (single.started_us, single.id))


def read_fetches(database: Database, upstream: str, response_ids: list[str]) -> Iterator[Single]:
    """The fetches of these responses that have charges, from any time."""
    for first in range(0, len(response_ids), _IDS_IN_A_QUERY):
        some = response_ids[first : first + _IDS_IN_A_QUERY]
        marks = ", ".join("?" * len(some))
        rest = f"FROM requests WHERE is_fetch = 1 AND upstream = ? AND response_id IN ({marks})"
        yield from _select(database, Single, _SINGLE_COLUMNS, f"{rest} AND call_count > 0", [upstream, *some])


def list_fetched_creations(database: Database, span: Span) -> list[tuple[str, str]]:
    """The upstream and the id of each response that was created in the span, and fetched at any time."""
    return database.query(
        f"SELECT upstream, response_id {_IN_SPAN} AND is_fetch = 0 AND {_WAS_FETCHED}", span
    )


def _select(
    database: Database, kind: type[SomeGroup], columns: list[str], rest: str, parameters: list[object]
) -> list[SomeGroup]:
    """The rows come as one JSON text. Row by row, each thread would keep waiting for Python's lock."""
    pack = "json_group_array(json_array({}))"
    if not isinstance(database, SqliteDatabase):
        pack = "CAST(json_agg(json_build_array({})) AS TEXT)"
    aliases = [f"c{index}" for index in range(len(columns))]
    named = ", ".join(f"{column} AS {alias}" for column, alias in zip(columns, aliases, strict=True))
    statement = f"SELECT {pack.format(', '.join(aliases))} FROM (SELECT {named} {rest}) found"
    [(packed,)] = database.query(statement, parameters)
    return json.decode(packed or "[]", type=list[kind])  # type: ignore[valid-type]


def _list_tests(cuts: Cuts, span: Span) -> list[str]:
    return [
        *(f"{_PROMPT} > {size:d}" for size in cuts.prompt_sizes),
        *(f"started_us >= {moment:d}" for moment in cuts.moments_us if span.start_us < moment < span.end_us),
        *(f"started_us % {DAY_US} >= {time:d}" for time in cuts.times_of_day_us),
        *(f"{count} > 0" for count in _COUNTS if count in cuts.counts),
    ]


def _number_sides(tests: list[str]) -> str:
    """A number with one bit for each test."""
    return " + ".join(f"CASE WHEN {test} THEN {1 << bit} ELSE 0 END" for bit, test in enumerate(tests)) or "0"
