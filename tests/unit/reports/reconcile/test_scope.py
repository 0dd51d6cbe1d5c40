"""Which requests and which days are compared. Whatever is assumed or left out gets a notice."""

import os
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.clock import stop_clock
from tests.support.reconciling import GPT, PRICES, SONNET, call, list_causes
from usage_gateway.config.errors import SetupError
from usage_gateway.demo.vendor_report import simulate_reports
from usage_gateway.reports.reconcile.vendor import normalize_model

PROXY = "https://llm.example.com"
LITELLM = {"upstream": PROXY, "deployment": "d1", "litellm_version": "1.108.22"}


def test_behind_a_plain_proxy_the_model_decides_until_the_seller_is_named(books):
    books.record(call(), call(model=GPT), call(model="smart"), upstream=PROXY)
    files = books.bill(call())
    result = books.reconcile(files, until="2026-11-01", since="2026-11-01")
    assert result["total"]["recorded"] == "0.615"
    notices = "\n".join(result["notices"])
    assert f"makes their models: 1 call ($0.62), sent to {PROXY}" in notices
    assert "their seller is not known: 1 call, for smart" in notices
    named = books.save(f'[upstreams."{PROXY}"]\nseller = "anthropic"\n[models.smart]\nlike = "{SONNET}"')
    result = books.reconcile(files, prices=named)
    assert {row["model"]: row["recorded"] for row in result["rows"]}[SONNET] == "1.23"
    assert "seller" not in "".join(result["notices"])


def test_the_same_model_from_another_seller_is_not_on_this_bill(books):
    books.record(call(model=f"bedrock/us.anthropic.{SONNET}", alias="smart"), **LITELLM)
    books.record(call(model=f"anthropic.{SONNET}"), upstream=PROXY)
    files = books.bill(call())
    assert books.reconcile(files)["notices"][-1].endswith(
        "nothing from Anthropic on these days, only from aws."
    )
    books.record(call(model=f"anthropic/{SONNET}", alias="smart"), **LITELLM)
    assert books.reconcile(files, tolerance="0")["agrees"]


def test_subscriptions_and_the_priority_tier_are_on_neither_side(books):
    books.record(call(), call(service_tier="priority"))
    books.record(call(), subscription="plan")
    result = books.reconcile(books.bill(call(), call(service_tier="priority")))
    assert not list_causes(result["total"]) and result["total"]["recorded"] == "0.615"
    assert "does not cover their service tier: 1 call" in result["notices"][-2]
    assert "a subscription paid for them: 1 call" in result["notices"][-1]


def test_days_beyond_the_files_are_left_out_and_idle_days_within_them_are_not(books):
    books.record(*map(call, (1, 2, 3, 4, 30)))
    result = books.reconcile(books.bill(call(2), call(4)))
    assert [list_causes(row) for row in result["rows"]] == [{}, {"excess": "-0.615"}, {}]
    assert "2026-11-01, 2026-11-05 to 2026-11-30. The ledger has $1.23" in result["notices"][-1]


@pytest.mark.parametrize("now", ["2026-12-01T00:05Z", "2026-12-15T12:00Z", "2026-12-31T23:59Z"])
def test_today_is_left_out(books, monkeypatch, now):
    stop_clock(monkeypatch, now)
    today = datetime.fromisoformat(now).date()
    calls = [call()._replace(day=today - timedelta(days)) for days in (2, 0)]
    books.record(*calls, calls[1])
    files = books.bill(*calls)
    result = books.reconcile(files, since=str(calls[0].day))
    assert result["agrees"] and result["days_left_out"][-1] == str(today)
    assert (
        f"{today}. The ledger has $1.23" in result["notices"][-1] and "not finished" in result["notices"][-1]
    )
    with pytest.raises(SetupError, match="has not finished reporting any day"):
        books.reconcile(files, since=str(today))


def test_the_day_on_which_a_file_was_saved_is_left_out(books):
    books.record(call(1), call(2), call(2))
    files = books.bill(call(1), call(2))
    os.utime(files[1], (0, datetime(2026, 11, 2, 15, tzinfo=UTC).timestamp()))
    result = books.reconcile(files)
    assert (result["absolute_difference"], result["unchecked"]) == ("0", "1.23")
    assert "not finished reporting: 2026-11-02." in result["notices"][0]


def test_a_day_whose_costs_lag_behind_its_usage_is_left_out(books):
    books.record(call(1), call(2))
    usage, cost = simulate_reports([call(1), call(2)], PRICES)
    cost["data"][1]["results"] = []
    result = books.reconcile([books.save(usage), books.save(cost)])
    assert (result["absolute_difference"], result["unchecked"]) == ("0", "0.615")
    assert "not finished reporting: 2026-11-02." in result["notices"][0]


@pytest.mark.parametrize(("workspace", "billed"), [("wrkspc_a", "0.615"), ("Default,wrkspc_b", "1.845")])
def test_a_wider_account_is_narrowed(books, workspace, billed):
    files = books.bill(call(), call(workspace="wrkspc_a"), *[call(workspace="wrkspc_b")] * 2)
    total = books.reconcile(files, workspace=workspace)["total"]
    assert total["billed"] == total["causes"]["unrecorded"] == billed


def test_narrowing_that_finds_nothing_says_so(books):
    files = books.bill(call(workspace="wrkspc_a"))
    assert (
        "nothing for --workspace sales. It has wrkspc_a."
        in books.reconcile(files, workspace="sales")["notices"][-1]
    )
    with pytest.raises(SetupError, match="no ids for --api-key-id"):
        books.reconcile(files, api_key_id="apikey_1")


@pytest.mark.parametrize(
    "names",
    [
        ("Claude Haiku 4.5", "claude-haiku-4-5-20251001", "anthropic/claude-haiku-4-5"),
        ("Claude Sonnet 4", "claude-sonnet-4-0", "claude-sonnet-4-20250514"),
        ("Claude Haiku 3.5", "Claude 3.5 Haiku 2024-10-22", "claude-3-5-haiku-latest"),
        ("gpt-4.1", GPT),
    ],
)
def test_a_model_has_one_name(names):
    assert len(set(map(normalize_model, names))) == 1
