"""However a period is split, its parts add up to the whole, in every figure and reason."""

import random
from collections import Counter
from datetime import timedelta
from decimal import Decimal
from itertools import pairwise

import pytest

from tests.support.reports import read_report
from tests.support.tangled import DAYS, FIRST_DAY, PRICES, fill_tangled_ledger
from usage_gateway.reports import scan

ZONES = ["UTC", "Europe/Berlin", "America/Los_Angeles", "Asia/Kolkata"]
SEEDS = [1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 14))]
ALL_DAYS = [str(FIRST_DAY + timedelta(days=number)) for number in range(DAYS)]


@pytest.fixture
def report(tmp_path, monkeypatch, seed):
    """Gives a function that reports each request of some days."""
    monkeypatch.setattr(scan, "REPLAY_WINDOW", 60)  # so that some originals are out of reach
    fill_tangled_ledger(tmp_path / "ledger", seed)
    (prices := tmp_path / "prices.toml").write_text(PRICES)

    def report(days, **flags):
        period = {"since": days[0], "until": days[-1]}
        return read_report(tmp_path / "ledger", by="request", prices=prices, **period, **flags)

    return report


def add_up(reports):
    """Returns every number of the totals, and each reason's requests and cost."""
    sums = Counter()
    for report in reports:
        sums.update(
            {name: Decimal(figure) for name, figure in report["total"].items() if name != "not_exact"}
        )
        for one in report["not_exact"]:
            sums[one["reason"], "requests"] += one["requests"]
            sums[one["reason"], "cost"] += Decimal(one["cost"] or 0)
    return sums


def list_requests(reports):
    """Returns each request's row, without its local time."""
    rows = (row | {"started_at": None} for report in reports for row in report["rows"])
    return sorted(rows, key=lambda row: row["request"])


@pytest.mark.parametrize("seed", SEEDS)
def test_any_split_of_a_period_adds_up_to_the_whole(report, seed):
    chance, zone = random.Random(seed), ZONES[seed % len(ZONES)]
    whole = [report(ALL_DAYS)]
    edges = [0, *sorted(chance.sample(range(1, DAYS), chance.randint(4, 12))), DAYS]
    parts = [report(ALL_DAYS[first:end], timezone=zone) for first, end in pairwise(edges)]
    assert list_requests(parts) == list_requests(whole)
    assert add_up(parts) == add_up(whole)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_day_is_the_same_as_a_period_and_as_a_filter(report, seed):
    zone = ZONES[(seed + 1) % len(ZONES)]
    for day in random.Random(seed).sample(ALL_DAYS[2:-2], 2):
        alone, filtered = report([day], timezone=zone), report(ALL_DAYS, timezone=zone, where=[f"day={day}"])
        assert alone["rows"] and alone["rows"] == filtered["rows"]
        assert add_up([alone]) == add_up([filtered])


@pytest.mark.parametrize("seed", [1])
def test_the_ledger_of_these_tests_meets_every_rule_that_looks_at_other_requests(report):
    whole = report(ALL_DAYS)
    reasons = " ".join(one["reason"] for one in whole["not_exact"])
    for words in ("replay", "contradicted", "just before or after", "figure differs", "batch", "reads"):
        assert words in reasons
    for figure in ("exact_cost", "unreported_cost", "settled_requests", "subscription_value"):
        assert Decimal(whole["total"][figure]) > 0
