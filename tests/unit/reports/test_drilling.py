import csv
import io
import random
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from tests.support.ledgers import fill_ledger
from tests.support.records import build_record
from tests.support.reports import pick, read_report, render_report
from usage_gateway.cli.main import main
from usage_gateway.records.record import PROBES_TENANT
from usage_gateway.usage.charges import Caveat, Certainty, Charge

OPUS, SONNET = "claude-opus-4-8", "claude-sonnet-4-6"
JANUARY = datetime(2027, 1, 15, tzinfo=UTC)
CUT = {"certainty": Certainty.UNKNOWN, "caveat": Caveat.CUT_BEFORE_COUNTS, "charges": (), "complete": False}


def spend(dollars, tenant=None, **fields):
    return build_record(tenant=tenant, **{"charges": (Charge(OPUS, 200_000 * dollars, 0, 0, 0),)} | fields)


@pytest.fixture
def ledger(tmp_path):
    return tmp_path / "ledger"


@pytest.mark.parametrize(
    ("where", "cost"),
    [
        (["tenant=a"], "3"),
        ([" Tenant = a "], "3"),
        (["tenant=a", "tenant=b, c=d"], "7"),
        ("tenant=b, c=d", "4"),
        (["tenant=a", "tag:X-Feature=chat"], "2"),
        (["tenant="], "8"),
        (["tenant=(none)"], "8"),
        (["day=2027/1/16"], "4"),
        (["month=1/2027"], "15"),
        (["key=" + "AB" * 32], "1"),
        (["tenant=nobody"], "0"),
    ],
)
def test_where_takes_any_value_of_one_name_and_all_of_several_names(ledger, where, cost):
    records = [
        spend(1, "a", key_hash="ab" * 6),
        spend(2, "a", tags={"x-feature": "chat"}),
        spend(4, "b, c=d", tags={"x-feature": "chat"}, started_at=JANUARY + timedelta(days=1)),
        spend(8),
    ]
    fill_ledger(ledger, records)
    report = read_report(ledger, where=where)
    assert report["total"]["cost"] == cost
    assert any("covers only" in notice for notice in report["notices"])
    assert any("No request in" in notice for notice in report["notices"]) == (cost == "0")


def test_a_filtered_row_is_the_row_of_the_whole_report(ledger):
    """Its estimate, and whether its fetch is charged, depend on requests that the filter leaves out."""
    stored = {"path": "/v1/responses", "response_id": "r1"}
    both = (Charge(OPUS, 10**6, 0, 0, 0), Charge(SONNET, 10**6, 0, 0, 0))
    records = [
        spend(1, "a", request_bytes=1000, **stored),
        spend(1, "b", is_fetch=True, **stored),
        spend(0, "b", request_bytes=2000, **CUT),
        spend(0, "b", charges=both, double_counted_tokens=7),
    ]
    fill_ledger(ledger, records)
    [_, whole] = read_report(ledger, by="tenant")["rows"]
    assert read_report(ledger, by="tenant", where="tenant=b")["rows"] == [whole]
    assert (whole["cost"], whole["unreported_cost"]) == ("8", "2")
    sonnet = read_report(ledger, where=f"model={SONNET}")
    assert {"cost": "3", "requests": 1, "double_counted_tokens": 0}.items() <= sonnet["total"].items()
    assert [one["model"] for one in sonnet["priced_as"]] == [SONNET]


def test_top_shows_the_dearest_rows_and_says_that_the_total_has_all(ledger):
    fill_ledger(ledger, [spend(1, "a"), spend(2, "b"), spend(3, "c"), spend(4, "a"), spend(9, "d")])
    flags = {"by": "tenant", "top": 2, "where": ["tenant=a", "tenant=b", "tenant=c"]}
    report = read_report(ledger, **flags)
    assert [*pick(report, "cost").items()] == [("a", "5"), ("c", "3")]
    assert (report["total"]["cost"], report["rows_left_out"]) == ("10", 1)
    for format in ("table", "json", "html"):
        assert "2 most expensive of 3 rows. The total covers" in render_report(ledger, format, **flags)


def test_the_dearest_requests_are_those_of_the_whole_report(ledger):
    amounts = random.Random(1).sample(range(1, 101), 100)
    records = [spend(one, "a", request_id=f"req_{one}", request_bytes=100) for one in amounts]
    fill_ledger(ledger, [*(spend(0, request_bytes=100, **CUT) for _ in range(20)), *records])
    whole = read_report(ledger, by="request")
    report = read_report(ledger, by="request", top=3)
    assert report["total"] == whole["total"] and Decimal(report["total"]["unreported_cost"]) > 0
    assert report["rows"] == sorted(whole["rows"], key=lambda row: -Decimal(row["cost"]))[:3]
    assert report["rows_left_out"] == 117
    assert [report["rows"][0][name] for name in report["by"]] == [
        records[amounts.index(100)].id,
        "2027-01-15 00:00:00",
        "a",
        OPUS,
        "req_100",
    ]


def test_the_dearest_sessions_are_those_of_the_whole_report(ledger):
    records = [spend(one, session=f"s{one % 7}") for one in range(1, 30)]
    fill_ledger(ledger, [*records, spend(0, session="s1", **CUT), spend(500)])
    whole = read_report(ledger, by="session")["rows"]
    top = read_report(ledger, by="session", top=3)["rows"]
    assert top == sorted(whole, key=lambda row: -Decimal(row["cost"]))[:3]
    assert [(row["session"], row["unknown_requests"]) for row in top] == [(None, 0), ("s1", 1), ("s0", 0)]


def test_months_begin_in_the_time_zone_and_tags_make_rows(ledger):
    late = datetime(2027, 1, 31, 23, 30, tzinfo=UTC)
    fill_ledger(ledger, [spend(1, tags={"x-env": "prod"}), spend(2, started_at=late, tags={"other": "x"})])
    report = read_report(
        ledger, by="month,tag:X-Env", since="2027-01-01", until="2027-02-28", timezone="Europe/Berlin"
    )
    assert pick(report, "cost") == {"2027-01 prod": "1", "2027-02 None": "2"}


def test_the_writes_and_searches_come_after_the_released_columns(ledger):
    charge = Charge(
        OPUS, 0, 1000, 0, 0, cache_write_1h_tokens=300, cache_write_12h_tokens=50, web_search_requests=2
    )
    fill_ledger(ledger, [build_record(charges=(charge,)) for _ in range(2)])
    expected = {
        "cache_write_5m_tokens": 1300,
        "cache_write_1h_tokens": 600,
        "cache_write_12h_tokens": 100,
        "web_search_requests": 4,
    }
    [row] = csv.DictReader(io.StringIO(render_report(ledger, "csv")))
    assert [*row.items()][-4:] == [(name, str(count)) for name, count in expected.items()]
    assert expected.items() <= read_report(ledger)["total"].items()


def test_measuring_is_no_tenants_spend_even_on_a_tenants_key(ledger, tmp_path):
    fill_ledger(ledger, [spend(5, key_hash="a" * 12), spend(1, PROBES_TENANT, key_hash="a" * 12)])
    (tenants := tmp_path / "tenants").write_text("key_hash,tenant\naaaaaaaaaaaa,platform")
    report = read_report(ledger, by="tenant", tenants=tenants)
    assert pick(report, "cost") == {"platform": "5", PROBES_TENANT: "1"}
    assert (report["total"]["cost"], report["total"]["measuring_cost"]) == ("6", "1")
    for format in ("table", "html"):
        text = render_report(ledger, format, by="model", tenants=tenants)
        assert "The tenants spent $5.00. Measuring cost $1.00" in text
        assert text.count(f">{PROBES_TENANT}<") == 0
    assert "Measuring cost $1.00" in render_report(ledger, "html", where=f"tenant={PROBES_TENANT}")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--where", "tenant"], "--where: expected KEY=VALUE"),
        (["--where", "team=a"], "--where: 'team' is not one of tenant, "),
        (["--where", "day=1/2/2027"], "--where: expected a day"),
        (["--by", "tag:"], "--by: 'tag:' is not one of"),
        (["--top", "0"], "--top: "),
        (["--budgets", "b.csv", "--by", "model", "--format", "csv"], "add tenant to --by"),
    ],
)
def test_a_bad_flag_gets_one_line(flags, cause, capsys):
    assert main(["report", *flags]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert cause in line
