"""The queries behind a report, for SQLite and PostgreSQL alike.

A report reads one span of time after another, so that no read is long and no result is large. Within a span,
the database sums the requests that have the same names and the same rates into a group. The requests that
can't be summed come one by one: those with several calls, and those of a response that was fetched.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct, json

from ..usage.buckets import COUNTS
from .database import Database
from .schema import DAY_US
from .settled import Rule, format_settled
from .sqlite import SqliteDatabase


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
    sides: int  # has a bit for each cut, which says on which side of it the requests are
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
    likeness: int
    call_count: int
    calls: str


class _Dialect(NamedTuple):
    array: str  # makes the text of a JSON array
    join: str
    widen_sort: str  # lets a span be sorted in memory; a container may have nowhere to write a file
    narrow_sort: str

    def format_array(self, values: Iterable[str]) -> str:
        return self.array.format(", ".join(values))


# With `temp_store = MEMORY`, SQLite would allocate each row by itself, under a lock that all threads share.
_SQLITE = _Dialect(
    "json_array({})", "group_concat", "PRAGMA cache_size = -500000", "PRAGMA cache_size = -2000"
)
_POSTGRES = _Dialect(
    "CAST(json_build_array({}) AS TEXT)", "string_agg", "SET work_mem = '64MB'", "RESET work_mem"
)

OPTIONAL_NAMES = ("tenant", "key_hash", "session", "outcome")
_NAMES = ("model", "terms", "upstream", "certainty", "caveat")
_COUNTS = (
    *COUNTS,
    "cache_write_1h_tokens",
    "cache_write_12h_tokens",
    "web_search_requests",
    "double_counted_tokens",
)
_PROMPT = "input_tokens + cache_creation_input_tokens + cache_read_input_tokens"
_SINGLE_COLUMNS = [
    {"sides": "0", "requests": "1", "prompt_tokens": _PROMPT}.get(name, name)
    for name in Single.__struct_fields__
]
_BEGUN_IN_SPAN = "started_us >= ? AND started_us < ?"
_IN_SPAN = f"FROM requests r WHERE {_BEGUN_IN_SPAN}"
_WAS_FETCHED = """response_id <> '' AND certainty <> 'free' AND EXISTS (
    SELECT 1 FROM requests f
    WHERE f.is_fetch = 1 AND f.upstream = r.upstream AND f.response_id = r.response_id AND f.call_count > 0
)"""
_decode_groups = json.Decoder(list[Group]).decode
_decode_singles = json.Decoder(list[Single]).decode


def find_start(database: Database, span: Span, skipped: int = 0) -> int | None:
    """When the span's first request began, or the one that many requests later."""
    found = database.query(f"SELECT started_us {_IN_SPAN} ORDER BY 1 LIMIT 1 OFFSET ?", [*span, skipped])
    return found[0][0] if found else None


def find_last_start(database: Database, span: Span) -> int | None:
    found = database.query(f"SELECT started_us {_IN_SPAN} ORDER BY 1 DESC LIMIT 1", span)
    return found[0][0] if found else None


def read_span(
    database: Database, span: Span, names: Collection[str], cuts: Mapping[str, Cuts], rules: Sequence[Rule]
) -> tuple[list[Group], list[Single]]:
    """`names` are the optional names to group by, and `cuts` are by model, and `rules` settle requests.

    A request's key is the JSON array of its names, since one text sorts faster than several columns.
    The key of a single is all of it, after a space. Each list comes back as one JSON text: row by row,
    each thread would keep waiting for Python's lock.
    """
    sides = _number_sides(["call_count > 0", "cache_write_12h_tokens > 0"])
    if cases := "".join(f" WHEN ? THEN {_number_sides(_list_tests(one, span))}" for one in cuts.values()):
        sides += f" + 4 * CASE model{cases} ELSE 0 END"
    group_key = [*(name if name in names else "''" for name in OPTIONAL_NAMES), *_NAMES, sides]
    sums = [*(f"sum({count})" for count in _COUNTS), "count(*)", "min(started_us)", f"max({_PROMPT})"]
    dialect = _get_dialect(database)
    array, join = dialect.format_array, dialect.join
    # The limit is never reached. It keeps SQLite from sorting the key's columns along with the key.
    statement = f"""
        SELECT
            {join}(CASE WHEN substr(k, 1, 1) = '[' THEN rtrim(k, ']') || ',' || substr(sums, 2) END, ','),
            {join}(CASE WHEN substr(k, 1, 1) = ' ' THEN k END, ',')
        FROM (
            SELECT k, {array(sums)} AS sums
            FROM (
                SELECT
                    CASE WHEN call_count > 1 OR {_WAS_FETCHED} THEN ' ' || {array(_SINGLE_COLUMNS)}
                    ELSE {array(group_key)} END AS k,
                    started_us, {", ".join(_COUNTS)}
                FROM {format_settled(rules, *span)} r WHERE {_BEGUN_IN_SPAN} LIMIT {2**62}
            ) keyed
            GROUP BY k
        ) summed"""
    database.query(dialect.widen_sort)
    [(groups, singles)] = database.query(statement, [*cuts, *span])
    database.query(dialect.narrow_sort)
    return _decode_groups(f"[{groups or ''}]"), _decode_singles(f"[{singles or ''}]")


def read_fetches(database: Database, upstream: str, response_ids: list[str]) -> Iterator[Single]:
    """The fetches of these responses that have charges, from any time."""
    dialect = _get_dialect(database)
    start = f"""
        SELECT {dialect.join}({dialect.format_array(_SINGLE_COLUMNS)}, ',') FROM requests
        WHERE is_fetch = 1 AND call_count > 0 AND upstream = ? AND response_id"""
    for (fetches,) in database.query_ids(start, response_ids, [upstream]):
        yield from _decode_singles(f"[{fetches or ''}]")


def list_fetched_creations(database: Database, span: Span) -> list[tuple[str, str]]:
    """The upstream and the id of each response that was created in the span, and fetched at any time."""
    return database.query(
        f"SELECT upstream, response_id {_IN_SPAN} AND is_fetch = 0 AND {_WAS_FETCHED}", span
    )


def _get_dialect(database: Database) -> _Dialect:
    return _SQLITE if isinstance(database, SqliteDatabase) else _POSTGRES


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
