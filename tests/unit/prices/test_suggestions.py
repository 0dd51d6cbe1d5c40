"""The lines that a report prints for --prices never change a cost that was exact."""

import random
import re
from decimal import Decimal

import pytest

from tests.support.ledgers import fill_ledger
from tests.support.reports import read_report
from usage_gateway.prices.price_list import BUNDLED
from usage_gateway.usage.charges import Certainty, Charge

from .requests import DAY, SONNET, START, build_request, through_litellm

DISCOUNTS = "[sellers.anthropic]\nmultiplier = 0.85\n[sellers.azure]\nmultiplier = 0.7\n"


def list_suggestions(report):
    lines = [one for reason in report["not_exact"] for one in reason["suggestions"]]
    return lines + [one["add_to_prices"] for one in report["unpriced"]]


def uncomment(lines):
    """Takes each setting that is ready to use. One under "In your entry" belongs elsewhere in the file."""
    if lines.startswith("#"):
        return lines
    return re.sub(r'(?m)^# (?=(like|seller) = "(?!provider/model))', "", lines)


def list_exact_costs(report):
    return {row["request"]: row["cost"] for row in report["rows"] if not row["not_exact"]}


@pytest.fixture
def report_with(tmp_path):
    def report_with(prices, ledger="ledger"):
        (path := tmp_path / "prices.toml").write_text(prices)
        return read_report(tmp_path / ledger, month="2026-12", by="request", prices=path)

    return report_with


def test_the_lines_for_a_batch_change_only_the_batch(tmp_path, report_with):
    batch = through_litellm(0.3, terms={"service_tier": "batch"})  # LiteLLM forgets that it is half price
    stream = through_litellm(at=START + 9 * DAY)
    fill_ledger(tmp_path / "ledger", [batch, stream])
    before = report_with(DISCOUNTS)
    assert list_exact_costs(before) == {stream.id: "0.255"}  # 0.30 * 0.85
    [lines] = list_suggestions(before)
    assert report_with(DISCOUNTS + lines)["rows"] == before["rows"]
    after = report_with(DISCOUNTS + uncomment(lines))
    assert list_exact_costs(after) == {stream.id: "0.255", batch.id: "0.1275"}  # 0.15 * 0.85


def test_lines_that_are_printed_for_two_reasons_can_both_be_pasted(tmp_path, report_with):
    fill_ledger(tmp_path / "ledger", [through_litellm(0.6), through_litellm()])
    first, second = list_suggestions(report_with(DISCOUNTS))
    for lines in ([uncomment(first), second], [first, uncomment(second)], [uncomment(first)] * 2):
        assert report_with(DISCOUNTS + "\n".join(lines))["total"]["exact_cost"] == "0.51"  # 2 * 0.30 * 0.85


def test_the_lines_for_a_deployment_point_to_the_entry_of_its_short_id(tmp_path, report_with):
    deployment = "ab12" * 16
    stream = through_litellm(model=SONNET, deployment=deployment)
    differing = through_litellm(0.9, START + 9 * DAY, SONNET, deployment=deployment)
    fill_ledger(tmp_path / "ledger", [stream, differing, build_request()])
    prices = f"[deployments.{deployment[:12]}]\nseller = 'google'\n[sellers.google]\nmultiplier = 0.7\n"
    before = report_with(prices)
    assert list_exact_costs(before)[stream.id] == "0.21"  # 0.30 * 0.7
    [lines] = list_suggestions(before)
    assert lines.startswith(f'# In your entry [deployments."{deployment[:12]}"]:')


def invent_request(chance, book):
    """A few names, bought in many ways, so that one entry could reach several prices."""
    model = chance.choice([SONNET, SONNET, "claude-opus-4-8", "gpt-4.1", "gpt-5.2-pro", "house"])
    prefixes = (
        ["", "", "cx/", "anthropic/", "vertex_ai/"] if "claude" in model else ["", "", "azure/", "openai/"]
    )
    if chance.random() < 0.5:
        upstreams = ["http://relay", "http://relay", "https://api.anthropic.com", "https://api.deepseek.com"]
        fields = {"upstream": chance.choice([*upstreams, "https://us.api.openai.com"])}
        alias = None
    else:
        fields = {"upstream": "http://litellm", "litellm_version": "1", "deployment": chance.choice("abc")}
        alias = chance.choice(["team", "other", SONNET])
    call = Charge(chance.choice(prefixes) + model, 50_000, 0, chance.choice([0, 9000]), 10_000, alias=alias)
    fields |= {"charges": (call,), "at": START + DAY * chance.choice([-12, 0, 12])}
    [cost] = book.price(build_request(**fields))
    return build_request(**fields, stated_cost=float(cost.amount) * chance.choice([0, 1, 1, 2]) or None)


@pytest.mark.parametrize("seeds", [range(8), pytest.param(range(8, 50), marks=pytest.mark.slow)])
def test_no_suggestion_changes_an_exact_cost(tmp_path, open_book, report_with, seeds):
    made_exact = 0
    for seed in seeds:
        chance = random.Random(seed)
        entries = [
            f"[models.team]\nlike = '{SONNET}'\nmultiplier = 0.5\n",
            "[models.other]\ninput = 1\noutput = 2\n",
            "[models.'anthropic/claude-opus-4-8']\nmultiplier = 0.6\n",
        ]
        prices = DISCOUNTS + "".join(chance.sample(entries, chance.randrange(3)))
        records = [invent_request(chance, open_book()) for _ in range(chance.choice([8, 40]))]
        fill_ledger(tmp_path / f"{seed}", records)
        before = report_with(prices, f"{seed}")
        after = report_with(prices + "\n".join(map(uncomment, list_suggestions(before))), f"{seed}")
        assert list_exact_costs(before).items() <= list_exact_costs(after).items(), seed
        made_exact += Decimal(after["total"]["exact_cost"]) > Decimal(before["total"]["exact_cost"])
    assert made_exact > len(seeds) / 2


@pytest.mark.parametrize("every", [10, pytest.param(1, marks=pytest.mark.slow)])
def test_the_name_of_every_listing_works_as_like(open_book, every):
    names = [f"{one.id}/{model.id}" for one in BUNDLED.providers.values() for model in one.models][::every]
    own = open_book("".join(f"[models.m{at}]\nlike = '{name}'\n" for at, name in enumerate(names))).own_prices
    assert [entry.like.name for (entry,) in own.entries.values()] == names


@pytest.mark.parametrize("deployment", ["d", "its-own"])
def test_confirming_a_price_does_not_price_another_model(tmp_path, report_with, deployment):
    """A local model answers under Sonnet's name, in a deployment of its own or in the same wildcard route."""
    local = through_litellm(model="hosted_vllm/llama", terms={"alias": SONNET}, deployment=deployment)
    sonnet = through_litellm(model=SONNET)
    fill_ledger(tmp_path / "ledger", [sonnet, local])
    after = report_with(DISCOUNTS + "\n".join(map(uncomment, list_suggestions(report_with(DISCOUNTS)))))
    assert list_exact_costs(after) == ({} if deployment == "d" else {sonnet.id: "0.255"})
    assert after["total"]["unpriced_requests"] == 1


def test_confirming_a_price_leaves_the_same_name_at_another_seller_unpriced(tmp_path, report_with):
    sonnet = through_litellm(model=SONNET)
    failed = through_litellm(model="team", charges=(), certainty=Certainty.FREE)  # it is no other model
    elsewhere = build_request(upstream="https://api.deepseek.com")
    fill_ledger(tmp_path / "ledger", [sonnet, failed, elsewhere])
    [reason] = [one for one in report_with(DISCOUNTS)["not_exact"] if one["reason"].startswith("estimated")]
    after = report_with(DISCOUNTS + uncomment(*reason["suggestions"]))
    assert list_exact_costs(after) == {sonnet.id: "0.255", failed.id: "0"}


def test_no_seller_is_suggested_for_an_upstream_with_a_model_at_its_own_rates(tmp_path, report_with):
    call = Charge("gpt-oss-120b", 50_000, 0, 50_000, 0)
    own = build_request(upstream="http://relay", charges=(call,))
    listed = build_request("gpt-4.1", upstream="http://relay")
    fill_ledger(tmp_path / "ledger", [own, listed])
    prices = "[models.gpt-oss-120b]\ninput = 1\noutput = 3\n"
    [lines] = list_suggestions(report_with(prices))
    assert list_exact_costs(report_with(prices + uncomment(lines))) == {own.id: "0.1", listed.id: "0.18"}


def test_no_entry_is_suggested_under_a_name_that_another_entry_is_like(tmp_path, report_with):
    house = build_request("house", upstream="http://relay")
    at_aws = build_request(upstream="https://bedrock-runtime.us-east-1.amazonaws.com")
    fill_ledger(tmp_path / "ledger", [house, at_aws])
    prices = f"{DISCOUNTS}[models.house]\nlike = '{SONNET}'\n"
    [lines] = list_suggestions(report_with(prices))
    assert list_exact_costs(report_with(prices + uncomment(lines))) == {house.id: "0.255"}  # 0.30 * 0.85
