import csv
import io
import re
from datetime import UTC, datetime
from html.parser import HTMLParser

import pytest

from tests.support.ledgers import fill_ledger
from tests.support.process import run_command
from tests.support.records import build_record
from tests.support.reports import read_report, render_report
from usage_gateway.cli.main import main
from usage_gateway.prices.price_list import BUNDLED
from usage_gateway.usage.charges import Caveat, Certainty, Charge

MARKUP = '"></bdi><script src=//x.test></script>[red]\x1b[2J\u202e\n'
FORMULAS = ["=1+1", "+1", "-1", "@a", " =1", "a;=1"]


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "ledger.db"
    records = [build_record(tenant=name) for name in (MARKUP, "研究", *FORMULAS)]
    records.append(build_record(MARKUP, tenant="lab"))
    dear = (Charge("claude-opus-4-8", 246_913_000, 0, 0, 0),)
    records.append(
        build_record(tenant="cut", charges=dear, certainty=Certainty.PARTIAL, caveat=Caveat.CUT_SHORT)
    )
    records.append(build_record(started_at=datetime(2026, 10, 5, tzinfo=UTC)))
    fill_ledger(path, records)
    return path


@pytest.mark.parametrize("format", ["table", "csv", "json", "html"])
def test_every_format_says_what_is_not_exact_and_holds_no_control_character(ledger, format):
    text = render_report(ledger, format)
    reasons = ("answer was cut short", "model has no price")
    if format in ("table", "html"):
        reasons = ("The answer was cancelled or broke off", "The model is not in the price list")
    for part in (*reasons, BUNDLED.source, "2027-01-31"):
        assert part in text
    assert re.sub(r"\r?\n", "", text).isprintable()


def test_the_table_lines_up_and_shows_no_zero_for_an_unpriced_model(ledger):
    text = render_report(ledger, "table", by="tenant")
    lines = {line.split()[0]: line for line in text.splitlines() if line}
    assert lines["cut"].split() == ["cut", "1", "246,913,000", "0", "0", "0", "$1,234.57", "1", "partial"]
    assert lines["lab"].split()[-3:] == ["unpriced", "1", "unpriced"]
    assert "of the cost.\nThe true cost may be higher." in text
    assert (
        len(lines["研究"]) + 2 == len(lines["@a"]) == len(lines["total"])
    )  # each of the two takes two cells
    assert "[red]\\x1b[2J\\u202e\\n" in text


def test_the_csv_is_one_plain_table_with_no_formula(ledger):
    rows = {row["tenant"]: row for row in csv.DictReader(io.StringIO(render_report(ledger, "csv")))}
    assert {"'=1+1", "'+1", "'-1", "'@a", "' =1", "a;'=1", "研究"} < rows.keys()
    assert len(rows) == 10
    assert all(None not in row and None not in row.values() for row in rows.values())
    assert (rows["cut"]["cost"], rows["lab"]["cost"]) == ("1234.565", "")


def test_json_keeps_names_as_they_are(ledger):
    assert {MARKUP, *FORMULAS} < {row["tenant"] for row in read_report(ledger)["rows"]}


def test_the_page_has_charts_and_nothing_that_runs_or_loads(ledger):
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed(page := render_report(ledger, "html", since="2026-10-01", until="2027-01-31"))
    assert not {"script", "img", "iframe", "a"} & {tag for tag, _ in tags}
    assert [one[key] for _, one in tags for key in ("src", "href") if key in one] == ["data:,"]
    assert "url(" not in page
    assert any(text.startswith('"></bdi><script src=//x.test>') for text in texts)
    # Less than a cent in October, and $1,234.57 in January, on an axis that ends at $1,500.
    assert [one["height"] for tag, one in tags if tag == "rect" and "y" in one] == ["0.00%", "82.30%"]
    assert "2027-01: $1,234.57" in texts


def test_a_chart_with_one_column_is_left_out(ledger):
    assert "Cost by day" not in render_report(ledger, "html")


def test_the_page_adds_up_the_rows_of_each_first_name(ledger):
    page = render_report(ledger, "html", by="model,tenant")
    [(name, cells)] = re.findall(r"Subtotal for <bdi>(.*?)</bdi>(.*)", page)
    assert (name, re.split("<td.*?>", cells)[1:]) == ("claude-opus-4-8", [*[""] * 5, "$1,234.57", ""])


@pytest.mark.parametrize(
    ("since", "unit"), [("2027-01-31", None), ("2026-01-01", "month"), ("1990-01-01", "year")]
)
def test_the_page_suits_any_period(ledger, since, unit):
    page = render_report(ledger, "html", since=since, until="2027-01-31")
    assert (f"Cost by {unit}" if unit else "The ledger has no requests") in page


def test_an_empty_month_names_the_months_that_are_held_and_stays_json(ledger):
    result = run_command("report", "--ledger", ledger, "--month", "2026-11", "--format", "json")
    assert (result.returncode, result.stdout) == (0, render_report(ledger, "json", month="2026-11"))
    assert "It has requests in 2026-10, 2027-01" in result.stderr
    report = read_report(ledger, month="2026-11")
    assert (report["rows"], report["total"]["cost"]) == ([], "0")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--month 2027-13", "--month: the calendar has no such date"),
        ("--month January", "--month: expected a month as YYYY-MM"),
        ("--since 01/02/2027", "--since: expected a day as YYYY-MM-DD"),
        ("--until 9999-12-31", "--until: the calendar has no such date"),
        ("--since 2027-02-01 --until 2027-01-01", "is before --since"),
        ("--month 2027-01 --since 2027-01-01", "either --month, or"),
        ("--by tenant --by team", "--by: 'team' is not one of"),
        ("--timezone Europe/Berln", "such as Europe/Berlin"),
        ("--format pdf", "--format: Input should be 'table'"),
    ],
)
def test_a_bad_flag_is_explained_in_one_line(capsys, flags, cause):
    assert main(["report", *flags.split()]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line
