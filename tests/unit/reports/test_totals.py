import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from tests.bench.ledger_data import MODELS, invent_call
from tests.support.ledgers import fill_ledger
from tests.support.records import build_record
from tests.support.reports import pick, read_report
from usage_gateway.prices.book import PriceBook
from usage_gateway.usage.charges import Caveat, Certainty, Charge

OPUS, SONNET = "claude-opus-4-8", "claude-sonnet-4-6"
FIVE_DOLLARS = Charge(OPUS, 10**6, 0, 0, 0)
UNKNOWN = {"certainty": Certainty.UNKNOWN, "caveat": Caveat.IN_BACKGROUND, "charges": ()}
PARTIAL = {
    "certainty": Certainty.PARTIAL,
    "caveat": Caveat.CUT_SHORT,
    "charges": (Charge(OPUS, 200_000, 0, 0, 0),),
}
FAILED = {"certainty": Certainty.FREE, "charges": ()}
FETCH = {"is_fetch": True}


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def test_what_is_not_exact_is_counted_and_each_request_is_in_the_total_once(ledger_flag):
    local = Charge("local", 7, 0, 0, 1)
    cases = [
        {"charges": (FIVE_DOLLARS, Charge(SONNET, 10**6, 0, 0, 0), local)},
        {"charges": (Charge(SONNET, 10**6, 0, 0, 0, speed="fast"),)},
        {"charges": (local,)},
        {"charges": (), "certainty": Certainty.FREE, "model": "typo", "served_model": "other"},
        PARTIAL,
        UNKNOWN,
    ]
    fill_ledger(ledger_flag, [build_record(**case) for case in cases])
    report = read_report(ledger_flag, by="model")
    assert pick(report, "requests") == {OPUS: 3, SONNET: 2, "local": 2, "typo": 1}
    assert pick(report, "unpriced_requests") == {OPUS: 0, SONNET: 0, "local": 2, "typo": 0}
    expected = {"requests": 6, "cost": "12", "exact_cost": "8", "unknown_requests": 1, "unpriced_requests": 2}
    assert expected.items() <= report["total"].items()
    assert expected.items() <= read_report(ledger_flag, by="tenant")["rows"][0].items()
    reasons = [(one["reason"].split(":")[0], one["requests"], one["cost"]) for one in report["not_exact"]]
    assert reasons == [
        ("estimated", 1, "3"),
        ("partial", 1, "1"),
        ("unknown", 1, None),
        ("unpriced", 2, None),
    ]
    assert [(one["model"], one["requests"], one["tokens"]) for one in report["unpriced"]] == [
        ("local", 2, 16)
    ]


def test_caching_saves_on_reads_and_costs_on_writes(ledger_flag):
    charge = Charge(OPUS, 0, 2 * 10**6, 10 * 10**6, 0, cache_write_1h_tokens=10**6)
    fill_ledger(ledger_flag, [build_record(charges=(charge,), double_counted_tokens=2 * 10**6)])
    total = read_report(ledger_flag)["total"]
    assert (total["cost"], total["cache_savings"], total["double_counted_cost"]) == ("21.25", "38.75", "10")


def test_prompts_at_a_threshold_and_just_past_it_are_not_summed(ledger_flag):
    calls = [Charge("claude-sonnet-4-5", size, 0, 0, 0) for size in (200_000, 200_001)]
    fill_ledger(ledger_flag, [build_record(charges=(call,)) for call in calls])
    assert read_report(ledger_flag)["total"]["cost"] == "1.800006"


def test_a_fetched_response_is_charged_once_whatever_the_period(ledger_flag):
    december, january, later = "2026-12-02", "2027-01-01", "2027-01-02"
    histories = {
        "queued": [(december, UNKNOWN), (january, FETCH), (later, FETCH)],
        "cut": [(january, PARTIAL), (later, FETCH)],
        "whole": [(december, {}), (january, FETCH)],
        "whole now": [(january, {}), (later, FETCH)],
        "orphan": [(december, FETCH | PARTIAL), (january, FETCH)],
        "orphan now": [(january, FETCH), (later, FETCH)],
        "skewed": [(later, UNKNOWN), (january, FETCH)],
        "skewed at midnight": [(january, UNKNOWN), ("2026-12-31T23:59:59", FETCH)],
        "fetched twice": [(january, UNKNOWN), (january, FETCH | PARTIAL), (later, FETCH)],
        "cut twice": [
            (january, PARTIAL),
            (later, FETCH | PARTIAL | {"charges": (Charge(OPUS, 0, 0, 0, 200_000),)}),
        ],
        "failed first": [(december, FAILED), (january, UNKNOWN), (later, FETCH)],
        "never fetched": [(january, UNKNOWN)],
        "same id elsewhere": [(january, {}), (later, FETCH | {"upstream": "http://other"})],
    }
    common = {"path": "/v1/responses", "charges": (FIVE_DOLLARS,)}
    records = [
        build_record(started_at=at(day), response_id=name, tenant=f"{name} {step}", **common | fields)
        for name, history in histories.items()
        for step, (day, fields) in enumerate(history)
    ]
    fill_ledger(ledger_flag, records)
    reports = [read_report(ledger_flag, by="tenant", month=month) for month in ("2026-12", "2027-01")]
    charged = [{name: cost for name, cost in pick(one, "cost").items() if cost != "0"} for one in reports]
    not_exact = [
        {name for name in costs if pick(one, "exact_cost")[name] == "0"}
        for one, costs in zip(reports, charged, strict=True)
    ]
    assert not_exact == [{"orphan 0"}, {"cut twice 0", "orphan now 0", "same id elsewhere 1"}]
    assert "not in the ledger" in "".join(pick(reports[0], "not_exact")["orphan 0"])
    assert charged[0] == dict.fromkeys(["queued 0", "whole 0", "orphan 0"], "5")
    firsts = [
        "cut",
        "cut twice",
        "whole now",
        "orphan now",
        "skewed",
        "skewed at midnight",
        "same id elsewhere",
    ]
    assert charged[1] == dict.fromkeys(
        [*(f"{name} 0" for name in firsts), "same id elsewhere 1", "fetched twice 0", "failed first 1"], "5"
    )
    assert [(one["total"]["cost"], one["total"]["unknown_requests"]) for one in reports] == [
        ("15", 0),
        ("50", 1),
    ]
    assert sum(one["total"]["requests"] for one in reports) == len(records)


def test_days_are_those_of_the_time_zone_and_the_last_one_is_included(ledger_flag):
    # Berlin's clocks go forward on 28 March, so that day has 23 hours.
    times = ["27T22:59:59.999999", "27T23:00", "28T21:59:59.999999", "28T22:00", "29T21:59", "29T22:00"]
    fill_ledger(ledger_flag, [build_record(started_at=at(f"2027-03-{time}")) for time in times])
    report = read_report(
        ledger_flag, by="day", since="2027-03-28", until="2027-3-29", timezone="europe/berlin"
    )
    assert pick(report, "requests") == {"2027-03-28": 2, "2027-03-29": 2}
    assert (report["period"]["start"], report["period"]["end"]) == (
        "2027-03-28T00:00:00+01:00",
        "2027-03-30T00:00:00+02:00",
    )
    assert pick(read_report(ledger_flag, by="day", until="2027-03-28"), "requests") == {
        "2027-03-27": 2,
        "2027-03-28": 2,
    }


@pytest.mark.parametrize("by", ["tenant", "session"])
def test_sums_equal_each_call_priced_by_itself(ledger_flag, monkeypatch, by):
    monkeypatch.setattr("usage_gateway.ledger.sqlite.SqliteDatabase.QUICKEST_PAGE_ROWS", 70)
    chance, records = random.Random(2), []
    costs, exact_costs = Counter(), Counter()
    for _ in range(1500):
        call = invent_call(chance, chance.choice([*MODELS][:-1]))
        if chance.random() < 0.2:
            call = Charge(
                "gpt-5.3-codex", 9, 0, 0, chance.randrange(2), 0, 0, chance.randrange(2), refusal="cyber"
            )
        moment = at("2026-11-30") + timedelta(minutes=30 * chance.randrange(96))
        names = {"tenant": chance.choice("ab"), "session": str(chance.randrange(100))}
        upstream = f"https://api.{'anthropic' if 'claude' in call.model else 'openai'}.com"
        records.append(build_record(started_at=moment, charges=(call,), upstream=upstream, **names))
        (cost,) = PriceBook().price(records[-1])
        costs[names[by]] += cost.amount
        exact_costs[names[by]] += 0 if cost.doubt else cost.amount
    fill_ledger(ledger_flag, records)
    report = read_report(ledger_flag, by=by, since="2026-11-30", until="2026-12-01")
    for figure, expected in (("cost", costs), ("exact_cost", exact_costs)):
        assert [(row[by], Decimal(row[figure])) for row in report["rows"]] == sorted(expected.items())
    assert sum(pick(report, "requests").values()) == report["total"]["requests"] == len(records)


@pytest.mark.parametrize("first_day", ["2026-12-31T23:59:59", "2027-01-01"])
def test_a_replay_to_another_replica_is_no_more_exact_than_to_the_same_one(ledger_flag, first_day):
    def answer(tenant, moment, **fields):
        common = {
            "response_id": "msg_" + "a" * 24,
            "upstream_usage": {"input_tokens": 9},
            "litellm_version": "1",
        }
        return build_record(started_at=at(moment), tenant=tenant, **common | fields)

    later = "2027-01-01T00:00:01"
    records = [
        answer("first", first_day),
        answer("replay", later),
        answer("replay in an old ledger", later, litellm_version=None, deployment="a"),
        answer("other counts", later, upstream_usage={"input_tokens": 10}),
        answer("not LiteLLM", later, litellm_version=None),
    ]
    fill_ledger(ledger_flag, records)
    reasons = {
        name: [*one] for name, one in pick(read_report(ledger_flag, by="tenant"), "not_exact").items() if one
    }
    replayed = ["unverified: the response may be a free replay from a response cache"]
    assert reasons == {"replay": replayed, "replay in an old ledger": replayed}


def test_a_timeout_that_an_earlier_release_stored_as_free_is_unknown(ledger_flag):
    cases = {"upstream's 504": (504, 9.0), "our own 502": (502, None), "refusal": (529, 9.0)}
    records = [
        build_record(tenant=name, status=status, ttfb_ms=ttfb, **FAILED)
        for name, (status, ttfb) in cases.items()
    ]
    fill_ledger(ledger_flag, records)
    unknown = pick(read_report(ledger_flag, by="tenant"), "unknown_requests")
    assert unknown == {"upstream's 504": 1, "our own 502": 0, "refusal": 0}


def test_a_discount_applies_to_every_figure(ledger_flag, tmp_path):
    (tmp_path / "prices").write_text("[sellers.anthropic]\nmultiplier = 0.5")
    charges = (Charge(OPUS, 0, 0, 10**6, 0),)
    fill_ledger(ledger_flag, [build_record(charges=charges, double_counted_tokens=10**6)])
    total = read_report(ledger_flag, prices=tmp_path / "prices")["total"]
    assert (total["cost"], total["cache_savings"], total["double_counted_cost"]) == ("0.25", "2.25", "2.5")
