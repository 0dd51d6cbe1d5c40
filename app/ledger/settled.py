"""Finds the records that may be settled, and reads `requests` as if they were."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import json

from ..shapes.model import Route
from ..telemetry.record import Record
from ..usage.charges import Certainty
from .database import Database
from .likeness import OTHER_BITS, find_first_likeness
from .schema import REQUESTS

SETTLED = "settled by a later measurement"  # in place of the caveat; it is never stored
_IDS_IN_A_QUERY = 500
_decode_record = json.Decoder(Record).decode


class Alike(NamedTuple):
    """The records of one likeness."""

    likeness: int
    first_us: int
    last_us: int
    example: Record


class Rule(NamedTuple):
    """Settles the requests with one call that have this likeness, time of start and smaller sizes."""

    likeness: int
    after_us: int
    until_us: int
    prompt_bytes: int
    cacheable_bytes: int
    # What one written and one read token add to the input count that the upstream gave: 0 or -1.
    for_write: int
    for_read: int


def list_alike(
    database: Database, upstream: str, route: Route, start_us: int, end_us: int
) -> Iterator[Alike]:
    """A few steps through an index for each likeness, however many records have it."""
    likeness = find_first_likeness(upstream, route) - 1
    last, sighted = likeness + (1 << OTHER_BITS), "FROM requests WHERE likeness <> 0"
    following = f"SELECT likeness {sighted} AND likeness > ? AND likeness <= ? ORDER BY 1 LIMIT 1"
    own = f"SELECT started_us, id {sighted} AND likeness = ? AND started_us >= ? AND started_us < ?"
    while found := database.query(following, [likeness, last]):
        [(likeness,)] = found
        firsts = database.query(f"{own} ORDER BY 1 LIMIT 1", [likeness, start_us, end_us])
        lasts = database.query(f"{own} ORDER BY 1 DESC LIMIT 1", [likeness, start_us, end_us])
        for example in read_records(database, [record_id for _, record_id in lasts] if firsts else []):
            # Two routes may share their bits.
            if (example.upstream, example.model, example.mode, example.thinking) == (upstream, *route):
                yield Alike(likeness, firsts[0][0], lasts[0][0], example)


def read_records(database: Database, ids: Sequence[str]) -> Iterator[Record]:
    for first in range(0, len(ids), _IDS_IN_A_QUERY):
        some = ids[first : first + _IDS_IN_A_QUERY]
        lines = database.query(f"SELECT line FROM records WHERE id IN ({', '.join('?' * len(some))})", some)
        yield from (_decode_record(line) for (line,) in lines)


def format_settled(rules: Sequence[Rule]) -> str:
    """What stands for `requests` in a query. No two rules may cover one request."""
    if not rules:
        return "requests"
    values = ", ".join(f"({', '.join(f'{number:d}' for number in rule)})" for rule in rules)
    # Both databases number the columns of VALUES. The limit makes SQLite store them once, and index them.
    names = ", ".join(f"column{place} AS {name}" for place, name in enumerate(Rule._fields, 1))
    settled = {
        "certainty": f"'{Certainty.EXACT}'",
        "caveat": f"'{SETTLED}'",
        "input_tokens": "q.reported_input_tokens"
        " + s.for_write * q.cache_creation_input_tokens + s.for_read * q.cache_read_input_tokens",
    }
    columns = (
        f"CASE WHEN s.likeness IS NULL THEN q.{name} ELSE {settled[name]} END AS {name}"
        if name in settled
        else f"q.{name} AS {name}"
        for name in REQUESTS
    )
    return f"""(
        SELECT {", ".join(columns)}
        FROM requests q LEFT JOIN (SELECT {names} FROM (VALUES {values}) v LIMIT {len(rules)}) s
        ON s.likeness = q.likeness AND q.call_count = 1
            AND q.started_us > s.after_us AND q.started_us <= s.until_us
            AND q.prompt_bytes < s.prompt_bytes AND q.cacheable_bytes < s.cacheable_bytes
    )"""
