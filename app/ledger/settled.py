"""Finds the records that may be settled, and reads `requests` as if they were."""

from collections.abc import Iterator, Sequence
from math import ceil
from typing import NamedTuple

from msgspec import json

from ..shapes.model import Route
from ..telemetry.record import Record
from ..usage.buckets import CREATION, READ
from ..usage.charges import Certainty
from .database import Database
from .likeness import OTHER_BITS, find_first_likeness
from .schema import REQUESTS

SETTLED = "settled by a later measurement"  # in place of the caveat; it is never stored
NO_LIMIT = 2**62 + 1
_UNREPORTED = ("revision", "reported_input_tokens", "prompt_bytes", "cacheable_bytes")
_PASSED_ON = [name for name in REQUESTS if name not in _UNREPORTED]
_BRANCHES = 5  # at each level of the search tree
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
    return (_decode_record(line) for (line,) in database.query_ids("SELECT line FROM records WHERE id", ids))


def format_settled(rules: Sequence[Rule], start_us: int, end_us: int) -> str:
    """What stands for `requests` in a query about this time. No two rules may cover one request."""
    if not rules:
        return "requests"
    settled = {
        "certainty": f"CASE WHEN fresh IS NULL THEN certainty ELSE '{Certainty.EXACT}' END",
        "caveat": f"CASE WHEN fresh IS NULL THEN caveat ELSE '{SETTLED}' END",
        "input_tokens": "coalesce(fresh, input_tokens)",
    }
    columns = ", ".join(f"{settled.get(name, name)} AS {name}" for name in _PASSED_ON)
    search = _format_search(sorted(rules), start_us, end_us)
    # The limit is never reached. It keeps the database from searching again for each use of the result.
    return f"""(SELECT {columns} FROM (
        SELECT {", ".join(_PASSED_ON)}, CASE WHEN likeness <> 0 AND call_count = 1 THEN {search} END AS fresh
        FROM requests WHERE started_us >= {start_us:d} AND started_us < {end_us:d} LIMIT {2**62}
    ) searched)"""


def _format_search(rules: Sequence[Rule], start_us: int, end_us: int) -> str:
    """A search tree that gives a request's fresh input, or null. In a join, SQLite would try every rule."""
    if len(rules) == 1:
        return _format_rule(rules[0], start_us, end_us)
    step, branches = ceil(len(rules) / _BRANCHES), ""
    for first in range(0, len(rules), step):
        some, later = rules[first : first + step], rules[first + step : first + step + 1]
        last, search = some[-1], _format_search(some, start_us, end_us)
        test = f"likeness <= {last.likeness:d}"
        if later and later[0].likeness == last.likeness:
            test += f" AND (likeness < {last.likeness:d} OR started_us <= {last.until_us:d})"
        branches += f" WHEN {test} THEN {search}" if later else f" ELSE {search}"
    return f"CASE{branches} END"


def _format_rule(rule: Rule, start_us: int, end_us: int) -> str:
    """It leaves out each test that can't fail, since a million requests may go through it."""
    is_needed = {
        f"likeness = {rule.likeness:d}": True,
        f"started_us > {rule.after_us:d}": rule.after_us >= start_us,
        f"started_us <= {rule.until_us:d}": rule.until_us < end_us,
        f"prompt_bytes < {rule.prompt_bytes:d}": rule.prompt_bytes < NO_LIMIT,
        f"cacheable_bytes < {rule.cacheable_bytes:d}": rule.cacheable_bytes < NO_LIMIT,
    }
    factors = {CREATION: rule.for_write, READ: rule.for_read}
    terms = "".join(f" + {factor:d} * {bucket}" for bucket, factor in factors.items() if factor)
    tests = " AND ".join(test for test in is_needed if is_needed[test])
    return f"CASE WHEN {tests} THEN reported_input_tokens{terms} END"
