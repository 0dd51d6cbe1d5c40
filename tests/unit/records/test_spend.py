from decimal import Decimal

import pytest
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.ledgers import fill_ledger
from tests.support.records import build_record
from tests.support.reports import read_report
from usage_gateway.config.settings import Settings
from usage_gateway.records import metrics as metrics_module
from usage_gateway.records.metrics import Metrics
from usage_gateway.server import spend
from usage_gateway.usage.charges import Caveat, Certainty, Charge

OPUS, SONNET = "claude-opus-4-8", "claude-sonnet-4-6"
MILLION_TOKENS = (Charge(OPUS, 10**6, 0, 0, 0),)
INPUT_RATE = 5  # OPUS's dollars for a million input tokens, and so the cost of each such charge


def count_dollars(records, **flags):
    metrics = Metrics()
    spend.SpendCounter(Settings(upstream="http://127.0.0.1:1", **flags)).add_to(metrics)
    for record in records:
        metrics.take(record)
    families = text_string_to_metric_families(generate_latest(metrics.registry).decode())
    return {
        (one.labels["tenant"], one.labels["model"]): one.value
        for family in families
        for one in family.samples
        if one.name == "usage_gateway_cost_dollars_total"
    }


def test_the_dollars_are_the_reports(tmp_path):
    files = {"prices": tmp_path / "prices", "tenants": tmp_path / "tenants"}
    files["prices"].write_text(f'[models.house]\nlike = "{OPUS}"\nmultiplier = 0.5')
    files["tenants"].write_text("key_hash,tenant\naaaaaaaaaaaa,search")
    no_counts = {"charges": (), "certainty": Certainty.UNKNOWN, "caveat": Caveat.UNREAD_ENDPOINT}
    records = [
        build_record("house", tenant="header", key_hash="a" * 12),
        build_record(tenant='a "b" \\ é', charges=(*MILLION_TOKENS, Charge(SONNET, 5, 60, 700, 8))),
        build_record("painter", stated_cost=0.04, **no_counts),
        build_record("unpriced"),
        build_record(subscription="plan"),
    ]
    fill_ledger(tmp_path / "ledger", records)
    rows = [row for row in read_report(tmp_path / "ledger", **files)["rows"] if Decimal(row["cost"])]
    billed = {(row["tenant"] or "(none)", row["model"]): float(row["cost"]) for row in rows}
    assert len(billed) == 4 and count_dollars(records, **files) == pytest.approx(billed)


def test_what_is_fetched_twice_counts_once_also_after_many_other_responses(monkeypatch):
    monkeypatch.setattr(metrics_module, "REMEMBERED_RESPONSES", 4)
    fetch = {"is_fetch": True, "charges": MILLION_TOKENS}
    batch = build_record(tenant="batch", path="/v1/messages/batches/b/results", response_id="b", **fetch)
    made = [
        build_record(tenant="made", path="/v1/responses", response_id=f"r{number}", charges=MILLION_TOKENS)
        for number in range(10)
    ]
    again = build_record(tenant="again", path="/v1/responses/r9", response_id="r9", **fetch)
    assert count_dollars([batch, *made, again, batch]) == {
        ("batch", OPUS): INPUT_RATE,
        ("made", OPUS): 10 * INPUT_RATE,
    }


def test_callers_cannot_add_labels_without_end_and_no_dollar_is_lost(tmp_path):
    (tmp_path / "tenants").write_text("key_hash,tenant\naaaaaaaaaaaa,search")
    records = [
        build_record(tenant=f"t{number}", charges=(Charge(f"m{number}", 1, 0, 0, 0),), stated_cost=1.0)
        for number in range(300)
    ]
    last = build_record(key_hash="a" * 12, charges=MILLION_TOKENS)
    dollars = count_dollars([*records, last], tenants=tmp_path / "tenants")
    tenants, models = map(set, zip(*dollars, strict=True))
    assert (len(tenants), len(models), sum(dollars.values())) == (202, 101, 300 * 1.0 + INPUT_RATE)
    assert dollars["search", "(other)"] == INPUT_RATE


def test_the_pairs_of_labels_are_bounded_too(monkeypatch):
    monkeypatch.setattr(spend, "SERIES_LIMIT", 2)
    dollars = count_dollars([build_record(tenant=name, charges=MILLION_TOKENS) for name in "abcda"])
    assert dollars == {
        ("a", OPUS): 2 * INPUT_RATE,
        ("b", OPUS): INPUT_RATE,
        ("(other)", "(other)"): 2 * INPUT_RATE,
    }


def test_terms_that_callers_invent_are_not_remembered_for_ever(monkeypatch, tmp_path):
    (tmp_path / "prices").write_text(f'[models.house]\nlike = "{OPUS}"')
    monkeypatch.setattr(spend, "RECORDS_FOR_A_BOOK", 3)
    books, make_book = [], spend.PriceBook
    monkeypatch.setattr(spend, "PriceBook", lambda own: books.append(make_book(own)) or books[-1])
    records = [build_record(charges=(Charge("house", 10**6, 0, 0, 0, speed=f"s{n}"),)) for n in range(10)]
    assert sum(count_dollars(records, prices=tmp_path / "prices").values()) == 10 * INPUT_RATE
    assert max(len(book._find_call_tariff(records[0], *records[0].charges)._rates) for book in books) == 3
