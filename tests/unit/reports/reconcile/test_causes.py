"""Each planted mistake gets its own cause, and its dollars."""

import csv
import io
import random
from decimal import Decimal

import pytest

from tests.support.reconciling import HAIKU, PRICES, SONNET, call, list_causes
from usage_gateway.usage.charges import Caveat, Certainty

DISCOUNTED = {SONNET: ("2.55", "12.75"), HAIKU: ("0.85", "4.25")}
MONTH = [call(day, model) for day in (1, 2, 4) for model in (SONNET, HAIKU)]


def test_the_same_calls_agree_to_the_last_digit(books):
    calls = [
        *MONTH,
        call(cache_write_1h_tokens=30_000),
        call(2, service_tier="batch"),
        call(web_search_requests=3),
    ]
    books.record(*calls)
    result = books.reconcile(books.bill(*calls), tolerance="0")
    assert result["agrees"] and not result["multipliers"]
    assert result["total"]["billed"] == result["total"]["recorded"] == "4.095"
    assert [(row["model"], row["billed"]) for row in result["rows"] if row["day"] == "2026-11-01"] == [
        (None, "0.03"),
        ("claude-haiku-4-5", "0.205"),
        (SONNET, "1.9125"),
    ]


@pytest.mark.parametrize(
    ("prices", "lines", "rate"),
    [
        (DISCOUNTED, '[sellers."anthropic"]\nmultiplier = 0.85', "-0.369"),
        (PRICES | {HAIKU: ("0.8", "4")}, '[models."claude-haiku-4-5"]\nmultiplier = 0.8', "-0.123"),
    ],
)
def test_a_steady_ratio_comes_with_the_lines_that_end_it(books, prices, lines, rate):
    books.record(*MONTH)
    files = books.bill(*MONTH, prices=prices)
    result = books.reconcile(files)
    assert list_causes(result["total"]) == {"rate": rate} and not result["agrees"]
    assert [one["add_to_prices"] for one in result["multipliers"]] == [lines]
    mended = books.reconcile(files, prices=books.save(lines), tolerance="0")
    assert mended["agrees"] and not mended["multipliers"]


def test_a_multiplier_replaces_the_one_in_force(books):
    books.record(*MONTH)
    old = books.save("[sellers.anthropic]\nmultiplier = 0.9")
    result = books.reconcile(books.bill(*MONTH, prices=DISCOUNTED), prices=old)
    assert [one["multiplier"] for one in result["multipliers"]] == ["0.85"]


def test_a_ratio_that_moves_gets_no_multiplier(books):
    calls = [call(1, counts=(100_000, 0, 0, 1000)), call(2, counts=(1000, 0, 0, 100_000))]
    books.record(*calls)
    result = books.reconcile(books.bill(*calls, prices={SONNET: ("3", "30")}))
    assert list_causes(result["total"]) == {"rate": "1.515"} and not result["multipliers"]


@pytest.mark.parametrize(
    ("missing", "causes"),
    [
        (call(counts=(0, 0, 0, 20_000)), {"unrecorded": "0.3"}),
        (call(service_tier="batch"), {"unrecorded": "0.3075"}),
        (call(counts=(0, 10_000, 0, 0), cache_write_1h_tokens=10_000), {"unrecorded": "0.06"}),
        (call(model=HAIKU), {"unrecorded": "0.205"}),
        (call(counts=(0, 0, 0, 0), web_search_requests=7), {"other": "0.07"}),
    ],
)
def test_what_went_around_the_gateway(books, missing, causes):
    books.record(call())
    assert list_causes(books.reconcile(books.bill(call(), missing))["total"]) == causes


def test_a_discount_and_missing_tokens_are_told_apart(books):
    books.record(call())
    result = books.reconcile(books.bill(call(), call(counts=(0, 0, 0, 20_000)), prices=DISCOUNTED))
    assert list_causes(result["total"]) == {"rate": "-0.09225", "unrecorded": "0.255"}
    assert result["total"]["unrecorded_tokens"] == 20_000
    assert result["multipliers"][0]["multiplier"] == "0.85"


def test_writes_that_were_counted_twice_are_excess(books):
    books.record(call(counts=(140_000, 40_000, 50_000, 10_000)), call(model=HAIKU))
    rows = books.reconcile(books.bill(call()))["rows"]
    assert [list_causes(row) for row in rows] == [{"excess": "-0.205"}, {"excess": "-0.12"}]
    assert rows[1]["excess_tokens"] == 40_000


@pytest.mark.parametrize(
    ("terms", "rate"), [({"cache_write_1h_tokens": 40_000}, "0.09"), ({"service_tier": "batch"}, "-0.3075")]
)
def test_terms_that_the_ledger_missed_are_a_matter_of_rate(books, terms, rate):
    books.record(call())
    assert list_causes(books.reconcile(books.bill(call(**terms)))["total"]) == {"rate": rate}


def test_unrecorded_tokens_stand_beside_the_requests_that_may_explain_them(books):
    books.record(call(), certainty=Certainty.PARTIAL, caveat=Caveat.CUT_SHORT)
    unknown = {"certainty": Certainty.UNKNOWN, "charges": ()}
    books.record(call(), call(), call(2), caveat=Caveat.MAY_HAVE_WORKED, **unknown)
    books.record(call(model=""), caveat=Caveat.BATCH_NOT_FETCHED, **unknown)
    files = books.bill(call(), call(), call(2))
    assert books.reconcile(files)["rows"][0]["requests_that_day"] == {"cut": 1, "unknown": 2, "batch": 1}
    assert "1 cancelled, 2 with no usage, 1 for batches" in books.render(files, "html")
    assert "3 requests ended with no usage. 1 request made or fetched a batch" in books.render(files, "table")


@pytest.mark.parametrize(("tolerance", "agrees"), [("1", False), ("99%", False), ("100 %", True)])
def test_mistakes_in_both_directions_do_not_cancel(books, tolerance, agrees):
    books.record(call(1), call(2), call(2), call(2))
    result = books.reconcile(books.bill(call(1), call(1), call(1), call(2)), tolerance=tolerance)
    assert (result["total"]["difference"], result["absolute_difference"]) == ("0", "2.46")
    assert result["agrees"] is agrees


def test_a_model_with_no_price_is_named(books):
    new = call(model="claude-unheard-of")
    books.record(new)
    result = books.reconcile(books.bill(new, new, prices={"claude-unheard-of": ("3", "15")}))
    assert list_causes(result["total"]) == {"rate": "0.615", "unrecorded": "0.615"}
    assert "no price: 1 call, for claude-unheard-of" in result["notices"][-1] and not result["multipliers"]


def test_random_calls_around_the_gateway_cost_what_they_were_billed(books):
    chance = random.Random(1)
    calls = [
        call(
            chance.randint(1, 30),
            chance.choice([SONNET, HAIKU]),
            [chance.randrange(50_000) for _ in range(4)],
            service_tier=chance.choice([None, "batch"]),
        )
        for _ in range(400)
    ]
    books.record(*calls[:300])
    causes = books.reconcile(books.bill(*calls))["total"]["causes"]
    alone = books.reconcile(books.bill(*calls[300:]))["total"]["billed"]
    assert (
        abs(Decimal(causes["unrecorded"]) - Decimal(alone)) < Decimal("1e-7") > abs(Decimal(causes["rate"]))
    )
    assert causes["excess"] == causes["other"] == "0"


def test_a_sellers_text_stays_text(books):
    name = "=1+1<script>\x1b[2j"
    files = books.bill(call(model=name), prices={name: ("3", "15")})
    assert "\x1b" not in books.render(files, "table") and "<script>" not in books.render(files, "html")
    (row,) = csv.DictReader(io.StringIO(books.render(files, "csv")))
    assert (row["model"], row["causes_unrecorded"]) == ("'=1+1<script>\\x1b[2j", "0.615")
