"""Which days a report covers, compares with, and holds against a budget."""

from datetime import datetime

import pytest

from tests.support.clock import stop_clock
from tests.support.ledgers import fill_ledger
from tests.support.reports import pick, read_report, render_report
from usage_gateway.config.report import ReportSettings
from usage_gateway.reports.period import choose_period

from .test_drilling import spend


def fill(ledger, dollars_by_time):
    starts = {datetime.fromisoformat(time): dollars for time, dollars in dollars_by_time.items()}
    fill_ledger(ledger, [spend(dollars, "ads", started_at=start) for start, dollars in starts.items()])
    return ledger


@pytest.mark.parametrize(
    ("now", "flags", "previous"),
    [
        ("2027-03-10T12:00Z", {}, "2027-02-01 2027-02-10"),
        ("2027-03-31T12:00Z", {}, "2027-02-01 2027-02-28"),
        ("2027-03-10T12:00Z", {"since": "2027-03-01"}, "2027-02-01 2027-02-10"),
        ("2027-03-10T12:00Z", {"month": "last"}, "2027-01-01 2027-01-31"),
        ("2027-03-10T12:00Z", {"since": "2027-02-01", "until": "2027-02-28"}, "2027-01-01 2027-01-31"),
        ("2027-03-10T12:00Z", {"since": "2027-03-01", "until": "2027-03-07"}, "2027-02-22 2027-02-28"),
        ("2027-03-10T12:00Z", {"since": "Yesterday"}, "2027-03-07 2027-03-08"),
        ("2027-03-10T12:00Z", {"since": "today", "timezone": "Pacific/Auckland"}, "2027-03-10 2027-03-10"),
        ("2027-03-01T02:00Z", {"timezone": "America/New_York"}, "2027-01-01 2027-01-28"),
        ("2027-02-28T20:00Z", {"timezone": "Asia/Tokyo"}, "2027-02-01 2027-02-01"),
    ],
)
def test_a_period_is_compared_with_the_one_before(monkeypatch, now, flags, previous):
    stop_clock(monkeypatch, now)
    period = choose_period(ReportSettings(**flags), None).previous
    assert f"{period.first_day} {period.last_day}" == previous


def test_a_running_month_is_compared_with_the_same_days(tmp_path, monkeypatch):
    stop_clock(monkeypatch, "2027-01-10T12:00Z")
    ledger = fill(
        tmp_path / "ledger", {"2026-12-10T23:59Z": 1, "2026-12-11T00:00Z": 2, "2027-01-05T00:00Z": 4}
    )
    report = read_report(ledger, compare=True)
    assert (report["total"]["change"], report["previous_period"]["until"]) == ("3", "2026-12-10")
    assert "The ledger begins on 10 December 2026, so it has only a part of" in str(report["notices"])


@pytest.mark.parametrize(
    ("flags", "costs"),
    [
        ({"by": "week"}, {"2026-12-28": "1", "2027-01-04": "6"}),
        ({"by": "week", "timezone": "America/New_York"}, {"2026-12-28": "3", "2027-01-04": "4"}),
        ({"by": "week", "where": ["week=2027-01-07"]}, {"2027-01-04": "6"}),
        ({"by": "hour", "where": ["day=today"]}, {"2027-01-04 00:00": "2", "2027-01-04 18:00": "4"}),
        ({"by": "hour", "where": ["hour=today 0"], "timezone": "Asia/Kolkata"}, {"2027-01-05 00:00": "4"}),
        ({"by": "day", "since": "yesterday", "until": "yesterday"}, {"2027-01-03": "1"}),
        (
            {"by": "day", "since": "yesterday", "until": "yesterday", "timezone": "Asia/Tokyo"},
            {"2027-01-04": "3"},
        ),
    ],
)
def test_weeks_hours_and_today_are_in_the_time_zone(tmp_path, monkeypatch, flags, costs):
    stop_clock(monkeypatch, "2027-01-04T19:00Z")  # a Monday
    ledger = fill(
        tmp_path / "ledger", {"2027-01-03T23:59Z": 1, "2027-01-04T00:00Z": 2, "2027-01-04T18:45Z": 4}
    )
    assert pick(read_report(ledger, **flags), "cost") == costs


@pytest.mark.parametrize(
    ("flags", "spent", "projected"),
    [
        ({}, "14", "43.4"),  # $14 in 10 of 31 days
        ({"since": "today"}, "14", "43.4"),
        ({"since": "2027-01-09", "until": "2027-01-09"}, "6", None),
        ({"since": "yesterday"}, "14", "43.4"),
        ({"since": "2026-12-28", "until": "2027-01-03"}, "3", None),
        ({"since": "2027-01-04", "until": "2027-01-10"}, "4", None),
        ({"since": "2027-01-09"}, "12", None),
        ({"month": "last"}, "1", None),
        ({"since": "2026-12-01", "until": "2027-01-31"}, "15", None),
    ],
)
def test_a_budget_is_for_its_period_or_the_month_so_far(tmp_path, monkeypatch, flags, spent, projected):
    stop_clock(monkeypatch, "2027-01-11T00:00Z")
    days = {"2026-12-31T12:00Z": 1, "2027-01-02T12:00Z": 2, "2027-01-09T12:00Z": 4, "2027-01-11T00:00Z": 8}
    (budgets := tmp_path / "budgets").write_text("tenant,budget\nads,20")
    [budget] = read_report(fill(tmp_path / "ledger", days), budgets=budgets, **flags)["budgets"]
    assert (budget["cost"], budget["projected_cost"]) == (spent, projected)


@pytest.mark.parametrize(("now", "has_pace"), [("2027-01-01T23:00Z", False), ("2027-01-02T00:00Z", True)])
def test_the_pace_is_shown_after_the_first_day(tmp_path, monkeypatch, now, has_pace):
    stop_clock(monkeypatch, now)
    (budgets := tmp_path / "budgets").write_text("tenant,budget\nads,20")
    ledger = fill(tmp_path / "ledger", {"2027-01-01T12:00Z": 1})
    text = " ".join(render_report(ledger, "table", budgets=budgets).split())
    assert "ads $20.00 $1.00 5.0%" in text
    assert ("this pace would end the month at $31.00, over the budget" in text) == has_pace
