import csv
import io
from datetime import UTC, date
from decimal import Decimal

import pytest

from tests.support.ledgers import fill_ledger
from tests.support.process import run_command
from tests.support.reports import read_report, render_report
from usage_gateway.config.errors import SetupError
from usage_gateway.reports.budgets import read_budgets
from usage_gateway.reports.period import Period

from .test_drilling import CUT, spend


@pytest.fixture
def save(tmp_path):
    def save(rows, header="tenant,budget\n"):
        (tmp_path / "budgets").write_text(header + rows, encoding="utf-8")
        return tmp_path / "budgets"

    return save


@pytest.fixture
def ledger(tmp_path):
    records = [spend(6, "ads", session="s"), spend(6, "ads"), spend(5, "café"), spend(0, "café", **CUT)]
    fill_ledger(tmp_path / "ledger", [*records, spend(1, "<b>free"), spend(1, "unlisted")])
    return tmp_path / "ledger"


@pytest.mark.parametrize(
    ("cell", "dollars"),
    [
        ("1500", "1500"),
        ("$1,500", "1500"),
        ("1,500.50 USD", "1500.5"),
        ("1.500,50 $", "1500.5"),
        ("1\u202f500,5", "1500.5"),
        ("1'500.50", "1500.5"),
        ("1.500.000", "1500000"),
        ("1,50,000", "150000"),
        ("0,125", "0.125"),
        ("1.5E+03", "1500"),
        ("7.5E-01", "0.75"),
        ("33.333333333333336", "33.333333"),
    ],
)
def test_an_amount_is_read_as_people_write_it(save, cell, dollars):
    [budget] = read_budgets(save(f"{cell};a", "Our plan\n\nBudget (USD);Tenant\n"))
    assert (budget.tenant, budget.dollars) == ("a", Decimal(dollars))


@pytest.mark.parametrize(
    ("last", "spender", "is_kept"), [("3", "a", False), ("4", "a", True), ("3", "Total", True)]
)
def test_a_row_of_sums_is_no_tenant_unless_it_has_requests(tmp_path, save, last, spender, is_kept):
    fill_ledger(tmp_path / "ledger", [spend(1, spender)])
    report = read_report(tmp_path / "ledger", budgets=save(f"a,1\nb,2\nTotal,{last}"))
    assert {one["tenant"] for one in report["budgets"]} == {"a", "b", *["Total"] * is_kept}


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("a,1.500", "line 2: .* two ways; write 1500 for thousands"),
        ("a,1,500", "line 2 has more cells"),
        ("a,€100", "line 2: the budget '€100' is not an amount of dollars"),
        ("a,-5", "not an amount"),
        ("a,NaN", "not an amount"),
        ("a,", "line 2: the budget is empty"),
        ("a,1\nA,2", "line 3: .* another budget"),
    ],
)
def test_a_bad_file_is_explained(save, rows, cause):
    with pytest.raises(SetupError, match=f"^--budgets .*{cause}"):
        read_budgets(save(rows))


def test_every_format_shows_the_share_used(ledger, save):
    budgets = save("Cafe\u0301,20\nads,10\n<b>free,0\ntypo,5")
    report = read_report(ledger, budgets=budgets, by="model", top=1)
    fields = ("tenant", "cost", "incomplete", "budget", "budget_used", "over_budget")
    assert [[one[name] for name in fields] for one in report["budgets"]] == [
        ["ads", "12", False, "10", "1.2", True],
        ["<b>free", "1", False, "0", None, True],
        ["Cafe\u0301", "5", True, "20", "0.25", False],
        ["typo", "0", False, "5", "0", False],
    ]
    assert "These tenants of --budgets had no request: typo." in report["notices"]
    rows = csv.reader(io.StringIO(render_report(ledger, "csv", budgets=budgets)))
    last = {row[0]: row[-3:] for row in rows}
    assert last["tenant"] == ["budget", "budget_used", "over_budget"]
    assert (last["ads"], last["unlisted"]) == (["10", "1.2", "True"], ["", "", ""])
    table, page = (render_report(ledger, format, budgets=budgets) for format in ("table", "html"))
    assert "ads $10.00 $12.00 120.0% over by $2.00" in " ".join(table.split())
    assert "120.0%" in page and "Over by $2.00" in page and "<b>" not in page


def test_a_filter_chooses_whose_budget_is_shown_but_not_what_counts_against_it(ledger, save):
    report = read_report(ledger, budgets=save("ads,10\ncafé,1"), where=["tenant=ads", "session=s"])
    assert report["total"]["cost"] == "6"
    assert [(one["tenant"], one["cost"]) for one in report["budgets"]] == [("ads", "12")]


@pytest.mark.parametrize(("budget", "status"), [("12", 0), ("11.99", 1)])
def test_the_exit_status_says_whether_a_tenant_is_over(ledger, save, budget, status):
    flags = ["--month", "2027-01", "--format", "csv", "--budgets", save(f"ads,{budget}")]
    done = run_command("report", "--ledger", ledger, *flags)
    assert (done.returncode, done.stdout.count("\n")) == (status, 5)
    assert ("Over budget: ads spent $12.00 of $11.99." in done.stderr) == bool(status)


def test_the_dashboards_budgets_hold_a_week_against_the_month_so_far(save):
    week = Period(date(2026, 12, 7), date(2026, 12, 13), UTC)
    assert read_budgets(save("ads,10")).choose_period(week).title == "1 to 13 December 2026"
