import json
from datetime import timedelta

import pytest
from msgspec import structs

from tests.support.ledgers import fill_ledger, open_ledger, read_ledger
from tests.support.records import build_record
from usage_gateway.ledger import spending
from usage_gateway.ledger.database import LedgerError
from usage_gateway.ledger.schema import make_rows, read_calls, read_terms
from usage_gateway.telemetry.log import format_line
from usage_gateway.usage.charges import Caveat, Certainty, Charge, sum_by_model


def test_a_report_finds_each_call_and_its_terms(ledger_flag):
    fast = Charge("a", 1, 20, 300, 4000, 5, 6, 7, speed="fast", inference_geo="us")
    several = [Charge("a", 1, 0, 0, 1), Charge("a", 2, 0, 0, 2), Charge("b", 3, 0, 0, 3)]
    charges = [(fast,), sum_by_model(several), ()]
    fill_ledger(ledger_flag, [build_record("asked", charges=one) for one in charges])
    with open_ledger(ledger_flag) as database:
        one, many, none = database.query("SELECT call_count, model, terms, calls FROM requests ORDER BY id")
        [sums] = database.query(
            "SELECT sum(input_tokens), sum(cache_creation_input_tokens), sum(cache_read_input_tokens),"
            " sum(output_tokens), sum(cache_write_1h_tokens), sum(cache_write_12h_tokens),"
            " sum(web_search_requests) FROM requests WHERE call_count < ?",
            [9],
        )
    assert read_terms(*one[1:3]) == Charge("a", 0, 0, 0, 0, speed="fast", inference_geo="us")
    assert (many[0], read_calls(many[3])) == (3, several)
    assert none == (0, "asked", "", "")
    assert sums == (1, 20, 300, 4000, 5, 6, 7) and {type(one) for one in sums} == {int}


def test_any_text_is_stored_and_the_line_keeps_it_exactly(ledger_flag):
    text = "a\0b'\"\\u0000%s?\u2028\U0001f600"
    record = build_record(text, tenant=text, session=text, upstream_usage={text: text})
    fill_ledger(ledger_flag, [record])
    assert read_ledger(ledger_flag) == [json.loads(format_line(record))]
    with open_ledger(ledger_flag) as database:
        assert database.query("SELECT tenant FROM requests") == [(text.replace("\0", "\ufffd"),)]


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
            [(certainty,)] = database.query("SELECT certainty FROM requests")
        assert [one["certainty"] for one in read_ledger(ledger_flag)] == [certainty]
        seen.append(certainty)
    assert seen == ["unknown", "partial", "partial", "exact", "exact", "exact"]


def test_a_record_is_in_both_tables_or_in_neither(ledger_flag):
    record, request = make_rows(build_record())
    with open_ledger(ledger_flag, create=True) as database, pytest.raises(LedgerError):
        database.store_rows([(record, (*request[:-1], None))])
    assert read_ledger(ledger_flag) == []


def test_a_lease_keeps_its_model_and_its_tokens_until_it_lapses(ledger_flag):
    first, second = (spending.Lease("http://a", "model", holder) for holder in "12")
    with open_ledger(ledger_flag, create=True) as database:
        assert spending.take_lease(database, first, 0, 500)
        assert not spending.take_lease(database, second, 0, 70)
        assert spending.sum_spending(database, 0, with_claims=True).total() == 500
        database.query("UPDATE leases SET until_us = 1")
        assert spending.take_lease(database, second, 0, 70)
        assert not spending.renew_lease(database, first, 500)
        assert spending.sum_spending(database, 0, with_claims=True).total() == 70
