"""`report --compare` gives a change to its cause, and the causes add up."""

import csv
import io
import random
import tempfile
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.ledgers import fill_ledger
from tests.support.records import build_record
from tests.support.reports import pick, read_report, render_report
from usage_gateway.config.questions import GROUPINGS
from usage_gateway.usage.charges import Certainty, Charge

from .test_drilling import CUT, OPUS, SONNET, spend

HAIKU, GPT = "claude-haiku-4-5", "gpt-5.4"
HOSTS = {GPT: "https://api.openai.com"}
NOVEMBER, DECEMBER = datetime(2026, 11, 1, tzinfo=UTC), datetime(2026, 12, 1, tzinfo=UTC)
CAUSES = ["requests", "request_size", "model", "caching", "price"]


class Job(NamedTuple):
    model: str
    requests: int
    prompt_tokens: int
    hit_rate: float = 0.9
    deployment: str | None = None


USUAL = [Job(SONNET, 300, 60_000), Job(HAIKU, 150, 8_000), Job(OPUS, 20, 30_000)]
# Each has one cause, which raises the cost from the usual. The way back lowers it.
PLANTED = {
    "requests": [job._replace(requests=3 * job.requests) for job in USUAL],
    "requests of one model": [USUAL[0]._replace(requests=900), *USUAL[1:]],
    "requests of a new model": [*USUAL, Job(GPT, 600, 50_000)],
    "request_size": [job._replace(prompt_tokens=int(2.8 * job.prompt_tokens)) for job in USUAL],
    "model": [USUAL[0]._replace(model="claude-fable-5"), *USUAL[1:]],
    "caching": [job._replace(hit_rate=0.3) for job in USUAL],
    "caching that ends": [job._replace(hit_rate=0) for job in USUAL],
    "price": [job._replace(deployment="dear") for job in USUAL],
}
PAIRS = {name: (USUAL, jobs) for name, jobs in PLANTED.items()} | {
    "model that is in use": (
        [USUAL[0]._replace(model=HAIKU), USUAL[2]],
        [USUAL[0]._replace(model=OPUS), USUAL[2]],
    ),
    "model for half": ([Job(HAIKU, 600, 60_000)], [Job(HAIKU, 300, 60_000), Job(OPUS, 300, 60_000)]),
    "model for the large requests": (
        [Job(SONNET, 500, 2000), Job(SONNET, 150, 120_000)],
        [Job(SONNET, 500, 2000), Job("claude-fable-5", 150, 120_000)],
    ),
    "model beside a small job that shrinks": (
        [Job(HAIKU, 300, 500), Job(SONNET, 150, 120_000)],
        [Job(HAIKU, 100, 500), Job("claude-fable-5", 150, 120_000)],
    ),
    "requests beside a small job that shrinks": (
        [Job(HAIKU, 300, 500), Job(OPUS, 50, 120_000)],
        [Job(HAIKU, 100, 500), Job(OPUS, 250, 120_000)],
    ),
}


def invent_month(chance, tenant, jobs, start):
    """Each job's count varies by up to 2%, and each request's size by about 20%."""
    for job in jobs:
        for _ in range(round(job.requests * chance.uniform(0.98, 1.02))):
            prompt = int(job.prompt_tokens * chance.uniform(0.65, 1.35))
            prompt = min(prompt, 195_000)  # past a model's threshold, the rates would change too
            read = int(prompt * job.hit_rate * chance.uniform(0.95, 1.05))
            written = prompt - read if job.hit_rate and job.model != GPT else 0
            call = Charge(job.model, prompt - read - written, written, read, chance.randrange(300, 700))
            yield build_record(
                job.model,
                start + timedelta(days=chance.uniform(0, 30)),
                tenant=tenant,
                charges=(call,),
                deployment=job.deployment,
                upstream=HOSTS.get(job.model, "https://api.anthropic.com"),
            )


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    folder, chance, records = tmp_path_factory.mktemp("planted"), random.Random(1), []
    for name, (cheap, dear) in PAIRS.items():
        for tenant, before, after in ((f"{name} up", cheap, dear), (f"{name} down", dear, cheap)):
            records += invent_month(chance, tenant, before, NOVEMBER)
            records += invent_month(chance, tenant, after, DECEMBER)
    fill_ledger(folder / "ledger", records)
    (folder / "prices").write_text("[deployments.dear]\nmultiplier = 2")
    report = read_report(
        folder / "ledger", month="2026-12", compare=True, by="tenant", prices=folder / "prices"
    )
    return {row["tenant"]: row for row in report["rows"]}


@pytest.mark.parametrize("way", ["up", "down"])
@pytest.mark.parametrize("name", PAIRS)
def test_a_planted_cause_gets_its_change(planted, name, way):
    row = planted[f"{name} {way}"]
    change = float(row["change"])
    assert (change > 0) == (way == "up")
    assert 0.95 <= float(row["change_causes"][name.split()[0]]) / change <= 1.05


CALLS = st.builds(
    Charge,
    st.sampled_from([OPUS, SONNET, "text-embedding-3-small", "unpriced"]),
    *[st.sampled_from([0, 1, 777, 300_001])] * 4,
    web_search_requests=st.sampled_from([0, 0, 3]),
)
REQUESTS = st.builds(
    lambda state, **fields: build_record(**fields | state),
    st.sampled_from([{}, {}, {}, CUT, {"certainty": Certainty.FREE, "charges": ()}, {"stated_cost": 0.37}]),
    started_at=st.sampled_from(
        [NOVEMBER, DECEMBER - timedelta(seconds=1), DECEMBER, DECEMBER.replace(day=9)]
    ),
    tenant=st.sampled_from([None, "a", "é", "😀", "Z"]),
    key_hash=st.sampled_from([None, "a" * 12, "b" * 12]),
    charges=st.lists(CALLS, min_size=1, max_size=2).map(tuple),
)
NAMES = st.sampled_from([*(name for name in GROUPINGS if name not in ("request", "request_id")), "tag:x"])


@settings(max_examples=15)
@given(st.lists(REQUESTS, min_size=5, max_size=30), st.lists(NAMES, min_size=1, max_size=3))
def test_the_causes_add_up_to_the_change_between_two_plain_reports(records, by):
    with tempfile.TemporaryDirectory() as folder:
        fill_ledger(ledger := Path(folder, "ledger"), records)
        before, after = (read_report(ledger, month=month, by=by) for month in ("2026-11", "2026-12"))
        compared = read_report(ledger, month="2026-12", by=by, compare=True)
    costs, previous_costs = pick(after, "cost"), pick(before, "cost")
    nothing = dict.fromkeys(costs | previous_costs, "0")
    assert pick(compared, "cost") == nothing | costs
    assert pick(compared, "previous_cost") == nothing | previous_costs
    assert compared["total"]["previous_cost"] == before["total"]["cost"]
    for row in (compared["total"], *compared["rows"]):
        assert [*row["change_causes"]] == CAUSES
        change = Decimal(row["cost"]) - Decimal(row["previous_cost"])
        assert sum(map(Decimal, row["change_causes"].values())) == Decimal(row["change"]) == change


def send(count, tenant, model, start, tokens=1_000_000, **fields):
    charges = (Charge(model, tokens // 10, 0, 0, 1),)
    return [build_record(model, start, tenant=tenant, charges=charges, **fields) for _ in range(count)]


def test_the_sentence_names_the_move_that_cost_most_and_not_the_most_frequent(tmp_path):
    records = [*send(30, "a", SONNET, NOVEMBER, 1000), *send(30, "a", HAIKU, DECEMBER, 1000)]
    fill_ledger(
        tmp_path / "ledger", [*records, *send(2, "b", SONNET, NOVEMBER), *send(2, "b", OPUS, DECEMBER)]
    )
    text = " ".join(render_report(tmp_path / "ledger", "table", month="2026-12", compare=True).split())
    # 200,000 tokens go from $3 to $5 a million, and 3,000 from $3 to $1.
    assert f"up $0.39 from November 2026, all of it from a move to {OPUS}." in text


def test_an_embedding_model_takes_requests_only_from_another(tmp_path):
    def embed(tenant, size, start):
        call = Charge(f"text-embedding-3-{size}", 100_000, 0, 0, 0)
        return build_record(call.model, start, tenant=tenant, charges=(call,), upstream=HOSTS[GPT])

    records = [embed("a", "small", NOVEMBER), *send(1, "b", SONNET, NOVEMBER)]
    fill_ledger(tmp_path / "ledger", [*records, *(embed(tenant, "large", DECEMBER) for tenant in "ab")])
    causes = pick(
        read_report(tmp_path / "ledger", month="2026-12", compare=True, by="tenant"), "change_causes"
    )
    assert (causes["a"]["model"], causes["b"]["model"]) == ("0.011", "0")


def test_a_stated_cost_that_rises_for_the_same_tokens_is_a_price(tmp_path):
    seller = {"upstream": "https://openrouter.ai"}
    records = send(2, "a", "unlisted", NOVEMBER, stated_cost=1.0, **seller)
    fill_ledger(tmp_path / "ledger", records + send(2, "a", "unlisted", DECEMBER, stated_cost=3.0, **seller))
    total = read_report(tmp_path / "ledger", month="2026-12", compare=True)["total"]
    assert total["change_causes"] == dict.fromkeys(CAUSES, "0") | {"price": "4"}


def test_a_row_that_has_gone_is_in_every_format_and_counts_for_top(tmp_path):
    fill_ledger(tmp_path / "ledger", [*send(1, "left", OPUS, NOVEMBER), *send(2, "new", OPUS, DECEMBER)])
    flags = {"month": "2026-12", "compare": True, "by": "tenant"}
    table = " ".join(render_report(tmp_path / "ledger", "table", **flags).split())
    assert "left 0 $0.00 $0.50 -$0.50 fewer requests" in table
    assert "<bdi>left</bdi>" in render_report(tmp_path / "ledger", "html", **flags)
    left, _ = csv.DictReader(io.StringIO(render_report(tmp_path / "ledger", "csv", **flags)))
    assert left["change_causes_requests"] == left["change"] == "-0.500025"
    report = read_report(tmp_path / "ledger", top=1, **flags)
    assert ([row["tenant"] for row in report["rows"]], report["rows_left_out"]) == (["new"], 1)


def test_what_had_no_cost_before_is_called_new_and_gets_no_causes(tmp_path):
    fill_ledger(tmp_path / "ledger", [spend(5, "ads", started_at=DECEMBER)])
    table = render_report(tmp_path / "ledger", "table", month="2026-12", compare=True, by="tenant")
    assert "new in this period" in table
    assert "more requests" not in table
