"""Holds DuckDB's sums of line items against the same sums in plain Python."""

import random
from collections import defaultdict
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from tests.support.ledgers import fill_ledger
from tests.support.records import build_record
from usage_gateway.config.report import ReportSettings
from usage_gateway.reports.cache.causes import MissCause
from usage_gateway.reports.cache.sums import MOST_LOST_FIRST, list_cache_rows
from usage_gateway.reports.line_items.files import connect, write_files
from usage_gateway.reports.line_items.item import LineItem
from usage_gateway.reports.line_items.sql import Breakdown, Ranking
from usage_gateway.reports.line_items.sums import LineItems
from usage_gateway.reports.question import QUERY_MEMORY_MB, ask

START = datetime(2027, 1, 15, tzinfo=UTC)


def build_item(request, **fields):
    return LineItem(request, START, "2027-01-15 00:00:00", "2027-01-15", "2027-01", **fields)


def invent_items():
    dice = random.Random(7)
    for number in range(200):
        request = f"r{number:03}"
        calls = dice.choice([1, 1, 1, 2, 3])
        names = {"tenant": dice.choice(["a", "b", None]), "session": f"s{dice.randrange(30)}"}
        for _ in range(calls):
            yield build_item(
                request,
                **names,
                shared_request=request if calls > 1 else None,
                model=dice.choice(["m", "n"]),
                cost=Decimal(dice.randrange(4)),  # so few values make ties
                output_tokens=dice.randrange(100),
                reasons=dice.choice([None, " x ", " y ", " x y "]),
            )


def add_up_plainly(items, by):
    """Return (key, (requests, cost), {label: (requests, output tokens)}) for each row, in order of keys."""
    rows = defaultdict(lambda: defaultdict(list))
    for item in items:
        rows[tuple(getattr(item, name) or "" for name in by)][item.request].append(item)
    sums = []
    for key, requests in sorted(rows.items()):
        by_label = {}
        for label in "xy":
            labelled = [own for own in requests.values() if any(label in (one.reasons or "") for one in own)]
            if labelled:
                by_label[label] = (len(labelled), sum(one.output_tokens for own in labelled for one in own))
        cost = sum(one.cost for own in requests.values() for one in own)
        sums.append((key, (len(requests), cost), by_label))
    return sums


@pytest.fixture(scope="module")
def items(tmp_path_factory):
    folder = tmp_path_factory.mktemp("items")
    with connect(folder, 2, QUERY_MEMORY_MB) as connection:
        yield LineItems(connection, write_files(invent_items(), folder, "all", file_size=128))


@pytest.mark.parametrize(
    "by", [(), ("tenant", "model"), ("session",), ("model", "session"), ("request",), ("model", "request")]
)
def test_every_ranking_gives_the_plain_sums(items, by):
    rows = add_up_plainly(invent_items(), by)
    figures = {None: lambda row: 0, "requests": lambda row: row[1][0], "cost": lambda row: row[1][1]}
    if by:
        figures[by[-1]] = lambda row: row[0][-1]
    for column, get_figure in figures.items():
        for is_descending, top, skipped in [(True, None, 0), (True, 3, 0), (False, 4, 2)]:
            ranking = Ranking(column, is_descending, top, skipped)
            expected = sorted(rows, key=get_figure, reverse=is_descending)[skipped:][:top]
            assert [
                *items.add_up(by, ["cost"], Breakdown("reasons", ("output_tokens",)), ranking)
            ] == expected


@pytest.mark.parametrize(
    ("by", "threads"), [("tenant", 2), ("request", 1), ("day,session", 1), ("tag:x-run", 1)]
)
def test_more_processes_bring_no_more_threads_than_fit_in_memory(tmp_path, by, threads):
    """Eight threads fail to sort a million rows within the limit, and two fail now and then."""
    fill_ledger(tmp_path / "ledger", [build_record()])
    with ask(
        ReportSettings(ledger=str(tmp_path / "ledger"), month="2027-01", by=by, processes=8)
    ) as question:
        assert [*question.items.query("SELECT current_setting('threads')")] == [(threads,)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("by", "top"), [(("session",), None), (("session",), 400_000), (("tenant", "session"), 20)]
)
def test_half_a_million_sessions_fit_in_the_memory_limit(tmp_path, by, top):
    causes = [*MissCause]
    sessions = 500_000
    invented = (
        build_item(
            str(number),
            session=f"{number:036}",
            cache_labels=f" counted {causes[number % len(causes)]} ",
            lost_cost=Decimal(number),
        )
        for number in range(sessions)
    )
    files = write_files(invented, tmp_path, "all")
    with connect(tmp_path, 1, QUERY_MEMORY_MB) as connection:
        rows = list_cache_rows(LineItems(connection, files), by, MOST_LOST_FIRST._replace(top=top))
        assert [row.lost_cost for row in rows] == [*reversed(range(sessions))][:top]
