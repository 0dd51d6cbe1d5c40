"""The dashboard's figures are the report's, whatever happens to the ledger and the operator's files."""

import errno
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from unittest.mock import Mock, patch

import pytest

from tests.support import tangled, wire
from tests.support.core import URL
from tests.support.ledgers import fill_ledger, open_ledger
from tests.support.records import build_record
from tests.support.reports import read_report, render_report
from tests.support.responses import PINS, record_response
from usage_gateway.config.errors import SetupError
from usage_gateway.dashboard import refreshing
from usage_gateway.dashboard.refreshing import Refresher
from usage_gateway.dashboard.store import Store
from usage_gateway.dashboard.views import View
from usage_gateway.ledger.pruning import prune_records
from usage_gateway.ledger.shapes import ShapesTable
from usage_gateway.records.clock import to_microseconds
from usage_gateway.reports.cache import turns
from usage_gateway.reports.line_items.processes import run_here
from usage_gateway.shapes.model import Shape
from usage_gateway.usage.charges import Caveat, Certainty, Charge

from .company import CALLER_KEY, MONTH, ROUNDED_HASH, SONNET
from .served import OPERATOR_KEY, ROUTES, Page, hash_key, serve_here, wait_long_until

NOW = datetime.now(UTC)
DAY = timedelta(days=1)
# These days hold every record of this file, also if the tests run past midnight.
# In a period of under 28 days, the dashboard and the report would count other days against a budget.
PERIOD = {"since": str((NOW - 30 * DAY).date()), "until": str((NOW + DAY).date())}

BATCHES = [{"path": "/v1/messages/batches", "response_id": f"msgbatch_{name}"} for name in "ab"]
UNFETCHED = {"certainty": Certainty.UNKNOWN, "caveat": Caveat.BATCH_NOT_FETCHED, "charges": ()}


def spend(days_ago, **fields):
    """Return a request for a million fresh tokens, which cost $3."""
    own = {"charges": (Charge(SONNET, 1_000_000, 0, 0, 0),), "key_hash": hash_key(CALLER_KEY)}
    return build_record(SONNET, NOW - days_ago * DAY, **own | fields)


def save(path, text):
    """Replace a file in one step, or the dashboard might read it while it is empty."""
    draft = path.with_suffix(".draft")
    draft.write_text(text)
    draft.replace(path)


def pick_figures(report):
    """Leave out the notices, which the dashboard words for its viewer, and what moves with the clock."""
    budgets = [one | {"projected_cost": None} for one in report["budgets"]]
    return report | {"notices": None, "read_at": None, "priced_at": None, "budgets": budgets}


def wait_for_agreement(dashboard, flags):
    """Wait until the dashboard answers as `report` does, and return that answer."""
    expected = pick_figures(read_report(**flags, **PERIOD, by="day,tenant"))

    def read_figures():
        return pick_figures(dashboard.read_report(**PERIOD, by="day,tenant"))

    with suppress(AssertionError):  # the comparison below says what differs
        wait_long_until(lambda: read_figures() == expected)
    assert read_figures() == expected
    return expected


def wait_for_cost(dashboard, flags):
    return Decimal(wait_for_agreement(dashboard, flags)["total"]["cost"])


@pytest.mark.parametrize(
    "question",
    [
        {"month": MONTH},
        {"month": MONTH, "by": "user,day", "compare": True, "top": 2},
        {"since": "2026-10-11", "until": "2026-11-10", "by": "request", "where": ["tenant= search "]},
    ],
)
def test_the_api_and_the_download_are_the_reports(dashboard, company, question):
    shown = dashboard.read_report(**question)
    assert shown["rows"]
    assert pick_figures(shown) == pick_figures(read_report(**company, **question))
    download = dashboard.get("costs.csv", OPERATOR_KEY, **question | {"where": "tenant=search"})
    flags = company | question | {"budgets": None, "where": ["tenant=search"]}
    assert download.text == render_report(format="csv", **flags)


@pytest.mark.parametrize(
    ("question", "words"),
    [
        ({"month": MONTH}, "hidden-unused-model"),
        ({"month": MONTH}, "hidden-empty-entry"),
        ({"month": MONTH}, ROUNDED_HASH),
        ({"month": MONTH, "where": ["tenant=serch"]}, "Did you mean"),
        ({"month": "2026-01", "where": ["tenant=serch"]}, "It has requests in 2026-09, 2026-10, 2026-11"),
    ],
)
def test_the_api_gives_the_operator_the_reports_notices(dashboard, company, question, words):
    notices = dashboard.read_report(**question)["notices"]
    assert words in " ".join(notices)
    assert notices == read_report(**company, **question)["notices"]


def test_every_answer_says_when_it_was_read(dashboard):
    read_at = datetime.fromisoformat(dashboard.read_report(month=MONTH)["read_at"])
    assert NOW - timedelta(seconds=1) <= read_at <= datetime.now(UTC)
    assert "New requests were last read at" in dashboard.get("", OPERATOR_KEY, month=MONTH).text
    assert dashboard.get("waste.csv", OPERATOR_KEY, month=MONTH).headers["x-read-at"]


@pytest.mark.parametrize(
    ("age", "is_mentioned"), [(timedelta(seconds=30), False), (timedelta(hours=3), True)]
)
def test_an_answer_says_how_old_its_oldest_figures_are(dashboard, monkeypatch, age, is_mentioned):
    take_snapshot = Store.take_snapshot

    def add_older_day(*arguments):
        snapshot = take_snapshot(*arguments)
        latest = replace(snapshot.days[-1], priced_at=NOW)
        older = replace(latest, files=[], priced_at=NOW - age)
        return snapshot._replace(days=[older, latest], read_at=NOW)

    monkeypatch.setattr(Store, "take_snapshot", add_older_day)
    report = dashboard.read_report(month=MONTH)
    assert datetime.fromisoformat(report["read_at"]) - datetime.fromisoformat(report["priced_at"]) == age
    page = dashboard.get("", OPERATOR_KEY, month=MONTH).text
    assert (f"worked out at {NOW - age:%H:%M:%S}" in page) == is_mentioned


@pytest.mark.parametrize(
    ("failure", "cause"),
    [(MemoryError(), "out of memory"), (OSError(errno.ENOSPC, "No space left"), "No space left")],
)
def test_a_lack_of_memory_or_disk_is_not_blamed_on_the_ledger(dashboard, monkeypatch, failure, cause):
    monkeypatch.setattr(Store, "take_snapshot", Mock(side_effect=failure))
    response = dashboard.get("api/report", OPERATOR_KEY)
    assert (response.status_code, cause in response.text) == (503, True)
    assert "ledger" not in response.text and "--processes" not in response.text


@pytest.mark.parametrize("route", ["table", "waste"])
def test_a_table_reads_its_query_once_and_is_grouped_by_what_its_filters_leave_open(dashboard, route):
    with patch.object(View, "read_query", autospec=True, side_effect=View.read_query) as read_query:
        page = dashboard.get(route, OPERATOR_KEY, month=MONTH, where="user=dev-01")
    assert read_query.call_count == 1
    [grouping] = [one["href"] for one in Page(page).elements if one.get("aria-current") == "true"]
    assert grouping.endswith("by=model")


@pytest.mark.slow
def test_a_requests_page_shows_a_loss_from_caching_with_the_sign_first(tmp_path):
    fill_ledger(tmp_path / "ledger.db", [spend(0, charges=(Charge(SONNET, 0, 1_000_000, 0, 0),))])
    with serve_here(tmp_path / "ledger.db") as dashboard:
        page = dashboard.get_when_priced("request", **PERIOD).text
    assert "-$0.75" in page  # a write costs $3.75, and fresh input $3


@pytest.mark.slow
def test_the_operator_is_told_if_there_were_too_many_requests_to_find_every_miss(tmp_path, monkeypatch):
    monkeypatch.setattr(refreshing, "start_processes", lambda _: run_here())
    monkeypatch.setattr(refreshing.os, "setpriority", Mock())
    monkeypatch.setattr(turns, "REQUESTS_KEPT", 2)
    fill_ledger(tmp_path / "ledger.db", [spend(0) for _ in range(4)])
    with serve_here(tmp_path / "ledger.db") as dashboard:
        assert "too many requests to compare" in dashboard.get_when_priced("waste", **PERIOD).text
        assert "too many requests" not in dashboard.get_when_priced("waste", CALLER_KEY, **PERIOD).text


@pytest.mark.slow
@pytest.mark.parametrize("zone", ["Asia/Kolkata", "America/Los_Angeles"])
def test_requests_that_bear_on_one_another_cost_what_the_report_says(tmp_path, zone):
    flags = {"ledger": tmp_path / "ledger.db", "prices": tmp_path / "prices.toml", "timezone": zone}
    tangled.fill_tangled_ledger(flags["ledger"], seed=1)
    flags["prices"].write_text(tangled.PRICES)
    flags["budgets"] = tmp_path / "budgets.csv"
    flags["budgets"].write_text("tenant,budget\nsearch,1\npayments,500\n")
    with serve_here(**flags) as dashboard:
        for question in (
            {"since": "2026-11-01", "until": "2026-11-01", "by": "hour"},  # a day that is priced by itself
            {"month": "2026-11", "compare": True},
            {"until": "2026-11-20", "by": "request"},
            {
                "month": "2026-10",
                "by": "week,certainty",
                "where": ["tenant=search", "tenant=(none)"],
                "top": 3,
            },
        ):
            shown = dashboard.read_report(**question)
            assert shown["rows"]
            assert pick_figures(shown) == pick_figures(read_report(**flags, **question))


@pytest.mark.slow
def test_it_follows_the_ledger(tmp_path):
    flags = {"ledger": (ledger := tmp_path / "ledger.db")}
    usage = {"input_tokens": 5008, wire.CREATION: 5000, "output_tokens": 2}
    unmeasured = record_response(usage, model=SONNET, at=NOW - 4 * DAY)
    still_open = spend(0, certainty=Certainty.UNKNOWN, caveat=Caveat.STILL_OPEN, charges=())
    fill_ledger(ledger, [spend(15), *(spend(10, **one, **UNFETCHED) for one in BATCHES), still_open])

    with serve_here(**flags) as dashboard:

        def add(*records):
            fill_ledger(ledger, records)
            return wait_for_cost(dashboard, flags)

        assert wait_for_cost(dashboard, flags) == 3
        assert add(spend(0)) == 6
        assert add(spend(0, id=still_open.id)) == 9  # it has ended
        assert add(spend(0, **BATCHES[0], is_fetch=True)) == 12  # this is charged on the batch's day
        assert add(spend(15)) == 15  # imported into a day that is priced
        assert add(spend(6, **BATCHES[1], is_fetch=True)) == 18  # imported into a day that had no request

        add(unmeasured)
        with open_ledger(ledger) as database:
            shape = Shape.model_validate(wire.shape(URL, "json", model=SONNET, headers=PINS))
            ShapesTable(URL).confirm(database, shape, to_microseconds(NOW), is_new=True)
        settled = wait_for_agreement(dashboard, flags)["total"]
        assert settled["settled_requests"] == 1

        with open_ledger(ledger) as database:
            assert sum(prune_records(database, NOW - 12 * DAY)) == 2
        assert wait_for_cost(dashboard, flags) == Decimal(settled["cost"]) - 6


@pytest.mark.slow
def test_it_follows_the_operators_files_and_keeps_the_last_good_ones(tmp_path):
    prices, tenants, budgets = (tmp_path / name for name in ("own-prices.toml", "tenants.csv", "budgets.csv"))
    flags = {"ledger": tmp_path / "ledger.db", "prices": prices, "tenants": [tenants], "budgets": budgets}
    fill_ledger(flags["ledger"], [spend(0), spend(5), spend(19)])
    prices.write_text("[sellers.anthropic]\nmultiplier = 0.5\n")
    tenants.write_text(f"key_hash,tenant\n{hash_key(CALLER_KEY)},search\n")
    budgets.write_text("tenant,budget\npayments,100\n")

    with serve_here(**flags) as dashboard:

        def read_notices(key=None):
            return " ".join(dashboard.read_report(key, **PERIOD)["notices"])

        assert wait_for_cost(dashboard, flags) == Decimal("4.5")
        link = dashboard.copy_link("search", **PERIOD)

        save(prices, "[sellers.anthropic]\nmultiplier = 2\n")
        costs = set()
        wait_long_until(lambda: costs.add(dashboard.read_report(**PERIOD)["total"]["cost"]) or "18" in costs)
        assert costs <= {"4.5", "18"}  # never some days at each price

        save(tenants, f"key_hash,tenant\n{hash_key(CALLER_KEY)},payments\n")
        assert {row["tenant"] for row in wait_for_agreement(dashboard, flags)["rows"]} == {"payments"}
        assert dashboard.read_report(link, **PERIOD)["rows"] == []
        save(budgets, "tenant,budget\npayments,1\n")
        assert wait_for_agreement(dashboard, flags)["budgets"][0]["budget"] == "1"

        save(prices, "[sellers.anthropic\n")
        tenants.unlink()
        wait_long_until(lambda: "own-prices.toml" in read_notices() and "tenants.csv" in read_notices())
        assert "last good version" in dashboard.get("", OPERATOR_KEY, **PERIOD).text
        assert "last good version" in read_notices(CALLER_KEY)
        assert "own-prices.toml" not in read_notices(CALLER_KEY)
        fill_ledger(flags["ledger"], [spend(0)])
        wait_long_until(lambda: dashboard.read_report(**PERIOD)["total"]["cost"] == "24")

        save(prices, "[sellers.anthropic]\nmultiplier = 1\n")
        save(tenants, f"key_hash,tenant\n{hash_key(CALLER_KEY)},search\n")
        assert wait_for_cost(dashboard, flags) == 12
        assert "last good version" not in read_notices()


@pytest.mark.slow
def test_a_period_is_shown_whole_or_not_at_all(tmp_path, monkeypatch):
    flags = {"ledger": tmp_path / "ledger.db"}
    fill_ledger(flags["ledger"], [spend(0), spend(10), spend(10, **BATCHES[0], **UNFETCHED)])
    is_disk_full = threading.Event()
    may_price = threading.Event()
    price_latest = Refresher._price_latest

    def price_earlier_days(*arguments):
        may_price.wait()
        if is_disk_full.is_set():
            raise SetupError("the disk is full")
        return price_latest(*arguments)

    monkeypatch.setattr(Refresher, "_price_latest", price_earlier_days)
    with serve_here(**flags) as dashboard, ExitStack() as at_end:
        at_end.callback(may_price.set)
        assert dashboard.read_report(since=str(NOW.date()))["total"]["cost"] == "3"
        for route in {*ROUTES} - {"routes"}:
            response = dashboard.get(route, OPERATOR_KEY, **PERIOD)
            assert (response.status_code, response.headers["retry-after"]) == (503, "2")
            assert "still being priced" in response.text and "$" not in response.text
        assert "progress" in Page(dashboard.get("", OPERATOR_KEY, **PERIOD)).list_values("tag")

        is_disk_full.set()
        may_price.set()
        wait_long_until(
            lambda: "the disk is full" in dashboard.get("api/report", OPERATOR_KEY, **PERIOD).text
        )
        fill_ledger(flags["ledger"], [spend(0)])
        wait_long_until(lambda: dashboard.read_report(since=str(NOW.date()))["total"]["cost"] == "6")
        assert "the disk is full" in dashboard.get("api/report", OPERATOR_KEY, **PERIOD).text

        is_disk_full.clear()
        assert wait_for_cost(dashboard, flags) == 9

        is_disk_full.set()
        fill_ledger(flags["ledger"], [spend(0, **BATCHES[0], is_fetch=True)])
        wait_long_until(
            lambda: "the disk is full" in dashboard.get("api/report", OPERATOR_KEY, **PERIOD).text
        )
        is_disk_full.clear()
        assert wait_for_cost(dashboard, flags) == 12  # the batch's day is priced again after all


@pytest.mark.slow
def test_twenty_viewers_get_whole_answers_while_the_days_files_are_replaced(tmp_path):
    flags = {"ledger": tmp_path / "ledger.db"}
    fill_ledger(flags["ledger"], [spend(0), spend(3)])
    with serve_here(**flags) as dashboard, ThreadPoolExecutor(20) as viewers:

        def look_around(number):
            key = (OPERATOR_KEY, CALLER_KEY)[number % 2]
            fill_ledger(flags["ledger"], [spend(0)])
            route = ("", "table", "waste", "costs.csv", "exactness")[number % 5]
            assert dashboard.get(route, key, **PERIOD).status_code == 200
            report = dashboard.get("api/report", key, **PERIOD, by="request").json()
            assert Decimal(report["total"]["cost"]) == 3 * len(report["rows"])

        wait_for_agreement(dashboard, flags)
        [*viewers.map(look_around, range(20))]
        assert wait_for_cost(dashboard, flags) == 3 * (2 + 20)
