import json
from datetime import datetime, timedelta

import pytest
from msgspec import structs

from tests.support.ledgers import fill_ledger, open_ledger, read_ledger
from tests.support.records import build_record
from tests.support.reports import pick, read_report
from usage_gateway.cli.main import main
from usage_gateway.ledger import spending
from usage_gateway.ledger.database import LedgerError
from usage_gateway.ledger.merging import merge_records
from usage_gateway.ledger.records import find_records, read_pages, store_records
from usage_gateway.ledger.rows import format_moment
from usage_gateway.ledger.spending import Amount
from usage_gateway.records.log import format_line
from usage_gateway.records.record import SettlingFacts
from usage_gateway.usage.charges import Caveat, Certainty, Charge, sum_by_model


def test_a_record_comes_back_whole_and_plain_sql_sums_its_tokens(ledger_flag):
    fast = Charge("a", 1, 20, 300, 4000, 5, 6, 7, speed="fast", inference_geo="us")
    several = sum_by_model([Charge("a", 1, 0, 0, 1), Charge("a", 2, 0, 0, 2), Charge("b", 3, 0, 0, 3)])
    records = [
        build_record(charges=(fast,), usage=fast.buckets.as_usage(), thinking=False, duration_ms=0.1 + 0.2),
        build_record(charges=several, usage=several[0].buckets.as_usage(), stated_cost=1.5e-7),
        build_record(charges=(), settling_facts=SettlingFacts({"pin": "a"}, None, 1, 2), is_fetch=True),
    ]
    fill_ledger(ledger_flag, records)
    with open_ledger(ledger_flag) as database:
        assert [*read_pages(database)] == [records]
        assert database.query(
            "SELECT substr(started_at, 1, 10), sum(input_tokens), sum(cache_read_input_tokens), count(*)"
            " FROM records WHERE started_at >= '2027-01' AND certainty = 'exact' GROUP BY 1"
        ) == [("2027-01-15", 7, 300, 3)]


@pytest.mark.parametrize(
    ("moment", "stored"),
    [
        ("2027-01-15T12:00:00Z", "2027-01-15T12:00:00.000000Z"),
        ("2027-01-15T12:00:00.5Z", "2027-01-15T12:00:00.500000Z"),
        ("2027-01-15T01:00:00.000001+02:00", "2027-01-14T23:00:00.000001Z"),
        ("0001-01-01T00:00:00Z", "0001-01-01T00:00:00.000000Z"),
    ],
)
def test_a_moment_is_stored_in_utc_and_in_one_width(moment, stored):
    assert format_moment(datetime.fromisoformat(moment)) == stored


def test_a_field_of_a_later_release_needs_no_migration(ledger_flag):
    fill_ledger(ledger_flag, [record := build_record()])
    with open_ledger(ledger_flag) as database:
        database.query("""UPDATE records SET details = '{"later":[1],' || substr(details, 2)""")
        assert [*read_pages(database)] == [[record]]


@pytest.mark.parametrize(
    ("damage", "tenant"),
    [
        ("output_tokens = 'many'", "b"),
        ("details = '{\"charges\":[{'", "b"),
        ("certainty = 'sure'", "None"),
        ("model = CAST(x'ff' AS TEXT)", "None"),
    ],
)
def test_a_damaged_row_is_unknown_on_the_bill_until_the_log_mends_it(tmp_path, capsys, damage, tenant):
    ledger = tmp_path / "ledger.db"
    records = [build_record(tenant=name) for name in "abc"]
    fill_ledger(ledger, records)
    whole = read_report(ledger)
    with open_ledger(ledger) as database:
        database.query(f"UPDATE records SET {damage} WHERE tenant = 'b'")
    report = read_report(ledger, by="tenant")
    assert pick(report, "unknown_requests") == {"a": 0, tenant: 1, "c": 0}
    assert [one["reason"] for one in report["not_exact"]] == ["unknown: its row in the ledger is damaged"]

    assert main(["ledger", "export", "--ledger", str(ledger)]) == 2
    out, err = capsys.readouterr()
    assert (out.count("\n"), records[1].id in err) == (3, True)
    (log := tmp_path / "log").write_bytes(b"".join(map(format_line, records)))
    assert main(["ledger", "import", str(log), "--ledger", str(ledger)]) == 0
    assert read_report(ledger) == whole


def test_any_text_is_stored_and_the_line_keeps_it_exactly(ledger_flag):
    text = "a\0b'\"\\u0000%s?\u2028\U0001f600"
    record = build_record(text, tenant=text, session=text, upstream_usage={text: text})
    fill_ledger(ledger_flag, [record])
    assert read_ledger(ledger_flag) == [json.loads(format_line(record))]
    with open_ledger(ledger_flag) as database:
        assert database.query("SELECT tenant FROM records") == [(text.replace("\0", "\ufffd"),)]


def test_an_older_state_never_replaces_a_newer_one(ledger_flag):
    opened = build_record(certainty=Certainty.UNKNOWN, caveat=Caveat.STILL_OPEN, charges=())
    begun = structs.replace(opened, certainty=Certainty.PARTIAL, caveat=Caveat.CUT_SHORT, duration_ms=5.0)
    # The wall clock has stepped back in between.
    earlier = opened.time - timedelta(seconds=3)
    ended = structs.replace(begun, certainty=Certainty.EXACT, caveat=None, duration_ms=5.1, time=earlier)
    seen = []
    for record in (opened, begun, opened, ended, begun, opened):
        fill_ledger(ledger_flag, [record])
        with open_ledger(ledger_flag) as database:
            [(certainty,)] = database.query("SELECT certainty FROM records")
        assert [one["certainty"] for one in read_ledger(ledger_flag)] == [certainty]
        seen.append(certainty)
    assert seen == ["unknown", "partial", "partial", "exact", "exact", "exact"]


def test_records_are_stored_together_or_not_at_all(ledger_flag):
    with open_ledger(ledger_flag, create=True) as database, pytest.raises(LedgerError):
        store_records(database, [build_record(), build_record(method=None)])
    assert read_ledger(ledger_flag) == []


def test_a_lease_keeps_its_model_and_its_tokens_until_it_lapses(ledger_flag):
    first, second = (spending.ModelLease("http://a", "model", holder) for holder in "12")
    with open_ledger(ledger_flag, create=True) as database:
        assert spending.take_lease(database, first, Amount(500, 9), False)
        assert not spending.take_lease(database, second, Amount(70, 9), False)
        assert spending.sum_spending(database, 0, with_claims=True).total == Amount(500, 9)
        database.query("UPDATE leases SET until_us = 1")
        assert spending.take_lease(database, second, Amount(70, 9), False)
        assert not spending.renew_lease(database, first, Amount(500, 9))
        assert spending.sum_spending(database, 0, with_claims=True).total == Amount(70, 9)


def test_a_search_in_stretches_finds_each_record_once(ledger_flag, monkeypatch):
    monkeypatch.setattr("usage_gateway.ledger.records.SEARCHED_ROWS", 2)
    start = build_record().started_at
    records = [
        build_record(started_at=start + timedelta(seconds=number // 4), tenant="ab"[number % 3 == 0])
        for number in range(30)
    ]
    fill_ledger(ledger_flag, records)
    with open_ledger(ledger_flag) as database:
        found = [*find_records(database, "tenant LIKE 'b%'", end=records[-1].started_at)]
    assert found == records[:28:3]


def test_merging_an_earlier_state_of_a_request_adds_nothing(ledger_flag):
    ended = build_record(duration_ms=5.0)
    fill_ledger(ledger_flag, [ended])
    with open_ledger(ledger_flag) as database, database.transaction():
        assert merge_records(database, [structs.replace(ended, duration_ms=1.0, charges=())]) == 0
