import csv
import io
import json
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import count

import pytest

from tests.support.ledgers import fill_ledger
from tests.support.process import run_command
from tests.support.records import build_record
from tests.support.reports import pick
from usage_gateway.config.cache import CacheSettings
from usage_gateway.reports.cache import turns
from usage_gateway.reports.cache.sheet import open_sheet
from usage_gateway.usage.charges import Caveat, Certainty, Charge
from usage_gateway.usage.request import read_request

# Dollars for a million fresh tokens, writes, long writes and reads: 5, 6.25, 10, 0.5 and 8, 10, 20, 0.4.
OPUS, GPT = "claude-opus-4-8", "gpt-6.3-astra"
START, SIZE = datetime(2027, 1, 15, tzinfo=UTC), 100_000
COLD, WARM, UNCACHED = (3, SIZE, 0), (3, 1000, SIZE), (SIZE, 0, 0)
MISSED = (3, SIZE + 1000, 0)
CHAT = {"path": "/v1/chat/completions", "upstream": "https://api.openai.com", "model": GPT, "marked": False}
RELAYED = CHAT | {"upstream": "https://llm.example.com"}


def send(
    said,
    counts,
    minute=None,
    *,
    model=OPUS,
    system="Hi",
    tools="a",
    marked=True,
    terms=None,
    body=None,
    **fields,
):
    """`said` has a word for each of the user's turns. `counts` are fresh, written and read."""
    pairs = [(("user", word), ("assistant", "Yes.")) for word in said.split()]
    messages = [{"role": role, "content": words} for turn in pairs for role, words in turn][:-1]
    request = {"system": system, "tools": [{"name": tools}], "messages": messages} | (body or {})
    request |= {"cache_control": {"type": "ephemeral"}} if marked else {}
    defaults = {
        "key_hash": "0123456789ab",
        "fingerprints": read_request(json.dumps(request).encode(), key=b"key").fingerprints,
        "charges": (Charge(model, *counts, 0, **terms or {}),),
        "upstream_usage": {"prompt_tokens_details": {"cached_tokens": counts[2]}},
    }
    started_at = START + timedelta(minutes=len(pairs) if minute is None else minute)
    return build_record(model, started_at, **defaults | fields)


@pytest.fixture
def render(tmp_path):
    serials = count()

    def render(records, format, **flags):
        fill_ledger(ledger := tmp_path / f"{next(serials)}.db", records)
        settings = CacheSettings(ledger=str(ledger), **{"since": "2027-01-01", "until": "2027-01-31"} | flags)
        with open_sheet(settings) as sheet:
            sheet.write(format, out := io.StringIO())
        return out.getvalue()

    return render


@pytest.fixture
def ask(render):
    return lambda *records, **flags: json.loads(render(records, "json", **flags))


@pytest.fixture
def find(ask):
    """Each cause that occurs, with its tokens."""

    def find(*records, **flags):
        causes = ask(*records, **flags)["total"]["causes"]
        return {cause: loss["tokens"] for cause, loss in causes.items() if loss["requests"]}

    return find


def test_a_healthy_conversation_loses_nothing(ask):
    total = ask(send("a", COLD), send("a b", WARM))["total"]
    assert (total["requests"], total["lost_cost"], total["advice"]) == (2, "0", None)
    assert total["hit_rate"] == pytest.approx(SIZE / (2 * SIZE + 1006), abs=1e-6)


CHANGES = {
    "model_changed": {"model": "claude-opus-4-7"},
    "deployment_changed": {"deployment": "west"},
    "tools_changed": {"tools": "b"},
    "system_changed": {"system": "It is 09:41."},
    "settings_changed": {"body": {"thinking": {"type": "adaptive"}}},
    "expired": {"minute": 7},
    "unexplained": {},
}


@pytest.mark.parametrize("session", [None, "one"])
@pytest.mark.parametrize("at", range(len(CHANGES)), ids=CHANGES)
def test_the_first_cause_that_fits_is_named_with_its_cost(ask, at, session):
    changes = {name: value for change in [*CHANGES.values()][at:] for name, value in change.items()}
    total = ask(send("a", COLD, session=session), send("a b", MISSED, session=session, **changes))["total"]
    assert total["causes"][[*CHANGES][at]] == {"requests": 1, "tokens": SIZE, "cost": "0.575"}
    assert total["lost_cost"] == "0.575" and total["advice"]


def test_a_change_that_costs_nothing_is_no_miss(find):
    assert find(send("a", COLD), send("a b", WARM, 60, deployment="west", system="Other")) == {}


def test_only_what_was_not_read_and_is_still_sent_is_lost(find):
    assert find(send("a", COLD), send("a b", (3, 50_000, 30_000), system="Other")) == {
        "system_changed": 50_000
    }


def test_with_no_breakpoint_nothing_can_expire(ask):
    total = ask(send("a", UNCACHED, marked=False), send("a b", UNCACHED, 60, marked=False))["total"]
    assert total["causes"]["not_requested"] == {"requests": 1, "tokens": SIZE, "cost": "0.45"}


@pytest.mark.parametrize(("history", "lost"), [(500, {}), (5000, {"not_requested": 5000})])
def test_a_long_history_after_the_last_breakpoint_needs_one(find, history, lost):
    assert find(send("a", (history, SIZE, 0)), send("a b", (history + 9, 0, SIZE))) == lost


@pytest.mark.parametrize(("model", "lost"), [(OPUS, {"not_requested": 3000}), ("claude-haiku-4-5", {})])
def test_a_prompt_below_the_models_minimum_cannot_miss(find, model, lost):
    assert find(*(send(said, (3000, 0, 0), model=model, marked=False) for said in ("a", "a b"))) == lost


@pytest.mark.parametrize(
    ("minute", "counts", "lost"),
    [(2, (200, 0, SIZE - 128), {}), (25, MISSED, {"unexplained": SIZE}), (35, MISSED, {"expired": SIZE})],
)
def test_openai_needs_no_breakpoint_rounds_and_lasts_half_an_hour(find, minute, counts, lost):
    assert find(send("a", (0, SIZE, 0), **CHAT), send("a b", counts, minute, **CHAT)) == lost


def test_openai_needs_a_breakpoint_in_its_explicit_mode(find):
    explicit = CHAT | {"body": {"prompt_cache_options": {"mode": "explicit"}}}
    assert find(send("a", UNCACHED, **explicit), send("a b", UNCACHED, **explicit)) == {"not_requested": SIZE}


@pytest.mark.parametrize(("long_writes", "cause"), [(SIZE, "unexplained"), (SIZE // 2, "expired")])
def test_a_prefix_lasts_an_hour_if_all_of_it_was_written_so(find, long_writes, cause):
    first = send("a", COLD, terms={"cache_write_1h_tokens": long_writes})
    assert find(first, send("a b", MISSED, 30)) == {cause: SIZE}


def test_the_cost_follows_the_buckets_and_the_multiplier(ask, tmp_path):
    (prices := tmp_path / "prices.toml").write_text("[sellers.anthropic]\nmultiplier = 0.5\n")
    second = send("a b", (50_000, 60_000, 0), terms={"cache_write_1h_tokens": 20_000})
    lost = Decimal(ask(send("a", COLD), second, prices=prices)["total"]["lost_cost"])
    assert lost == (20_000 * Decimal("9.5") + 40_000 * Decimal("5.75") + 40_000 * Decimal("4.5")) / 2 / 10**6


@pytest.mark.parametrize(
    ("minute", "others", "api", "saving", "advice"),
    [
        (30, 0, {}, "0.19625", "saved $0.20"),  # 0.575 less 101,000 writes at 3.75 more
        (30, 1, {}, "-0.17875", "cost $0.18 more"),
        (90, 0, {}, "-0.75375", "cost $0.75 more"),
        (90, 0, CHAT, "-0.049742", "cost $0.05 more"),
    ],
)
def test_the_longer_lifetime_is_weighed_against_every_write(ask, minute, others, api, saving, advice):
    records = [send("a", COLD, **api), send("a b", MISSED, minute, **api), *[send("z", COLD)] * others]
    [row] = ask(*records)["rows"]
    assert Decimal(row["long_lifetime_saving"]) == pytest.approx(Decimal(saving), abs=Decimal("0.001"))
    assert advice in row["advice"]


def test_a_row_lists_its_causes_advises_on_the_dearest_and_weighs_the_lifetime(render):
    small = send("z", (3, 2000, 0)), send("z y", (3, 2000, 0), 30)
    row = render([send("a", COLD), send("a b", MISSED, tools="b"), *small], "table").splitlines()[4]
    assert "tools_changed $0.58, expired $0.01. The tool list" in row and "cost $0.75 more" in row


@pytest.mark.parametrize(
    "other",
    [
        {"said": "z y"},  # a sub-agent, or what compaction left
        {"said": "a", "system": "You are another agent."},
        {"said": "a b", "session": "other"},
        {"said": "a b", "key_hash": "f" * 12},
        {"said": "a b", "tenant": "other"},
    ],
)
def test_another_conversation_is_no_miss_and_does_not_come_between(find, other):
    assert find(send("a", COLD), send(counts=COLD, minute=1.5, **other), send("a c", WARM)) == {}


def test_conversations_that_open_alike_are_told_apart(find):
    long, short = send("hi long", (3, SIZE, 2000), 3), send("hi short", (3, 10, 2000), 2)
    later = [
        send("hi short more", (3, SIZE, 2010), 4),
        send("hi long more", (3, SIZE + 2010, 0), 5, tools="b"),
    ]
    assert find(send("hi", (3, 2000, 0)), short, long, *later) == {"tools_changed": SIZE + 2000}


def test_questions_after_the_same_examples_do_not_continue_each_other(find):
    first, second = send("example one", (SIZE, 0, 2048), **CHAT), send("example two", UNCACHED, 3, **CHAT)
    assert find(first, second) == {}


def test_a_repeat_can_miss_unless_it_was_sent_before_the_answer_began(find):
    assert find(send("a", COLD, ttfb_ms=900), send("a", COLD, 30)) == {"expired": SIZE}
    assert find(send("a", COLD, ttfb_ms=900), send("a", COLD, 1.01)) == {}


def test_a_client_that_rewrites_its_last_message_misses_only_with_a_cause(find):
    first = send("a b+context", COLD)
    assert find(first, send("a b c", (3, 9000, SIZE - 5000))) == {}
    assert find(first, send("a b c", MISSED, system="Other")) == {"system_changed": SIZE}


def test_stored_responses_are_followed_by_their_ids(find):
    api = CHAT | {"path": "/v1/responses"}
    first = send("a", (0, SIZE, 0), response_id="resp_1", **api)
    for named, lost in (("resp_1", {"expired": SIZE}), ("resp_0", {})):
        assert find(first, send("b", MISSED, 60, body={"previous_response_id": named}, **api)) == lost


def test_a_failed_request_renews_nothing(find):
    failed = send("a b", COLD, 5, certainty=Certainty.FREE, charges=())
    assert find(send("a", COLD), failed, send("a b", MISSED, 8)) == {"expired": SIZE}


@pytest.mark.parametrize(
    ("reason", "fields", "counted"),
    [
        ("not_exact", {"certainty": Certainty.UNVERIFIED, "caveat": Caveat.NOT_MEASURED}, 1),
        ("not_exact", {"certainty": Certainty.UNKNOWN, "caveat": Caveat.NO_USAGE, "charges": ()}, 1),
        ("no_cache_counts", CHAT | {"upstream_usage": {"prompt_tokens": SIZE}}, 1),
        ("no_cache_counts", RELAYED | {"model": OPUS, "marked": True}, 1),
        ("no_fingerprints", {"fingerprints": None}, 2),
        ("no_fingerprints", {"fingerprints": "damaged"}, 2),
        ("several_calls", {"terms": {"web_search_requests": 1}}, 2),
        ("several_calls", {"charges": (Charge("claude-haiku-4-5", *UNCACHED, 0), Charge(OPUS, *COLD, 0))}, 2),
    ],
)
def test_what_cannot_be_compared_is_no_miss_and_is_said_to_be_left_out(ask, render, reason, fields, counted):
    records = send("a", COLD), send("a b", UNCACHED, **fields)
    total = ask(*records)["total"]
    assert (total["lost_cost"], total["requests"], total["left_out"][reason]) == ("0", counted, 1)
    assert render(records, "table").endswith(": 1 request.\n")


def test_zeros_are_no_miss_on_a_route_that_has_never_counted(ask, find):
    zeros = send("a", UNCACHED, **RELAYED), send("a b", UNCACHED, **RELAYED)
    assert find(*zeros) == {} and ask(*zeros)["total"]["left_out"]["no_cache_counts"] == 1
    assert find(send("z", WARM, 0, **RELAYED), *zeros) == {"unexplained": SIZE}
    assert find(send("z", WARM, -25 * 60, **RELAYED), *zeros) == {}


def test_a_request_that_is_left_out_hides_older_ones(find):
    unsure = send("a b", WARM, 5, certainty=Certainty.PARTIAL, caveat=Caveat.CUT_SHORT)
    assert find(send("a", COLD), unsure, send("a b c", MISSED, 8)) == {}


@pytest.mark.parametrize("fields", [{"subscription": "plan"}, {"model": "claude-unlisted"}])
def test_a_miss_with_no_price_has_tokens_and_says_so(ask, fields):
    total = ask(send("a", COLD, **fields), send("a b", MISSED, **fields))["total"]
    assert total["causes"]["unexplained"] == {"requests": 1, "tokens": SIZE, "cost": "0"}
    assert total["unpriced_misses"] == 1


def test_the_previous_request_may_be_outside_the_period_or_the_filter(ask):
    records = send("a", COLD, -1), send("a b", MISSED, 1, model="claude-opus-4-7")
    for flags in ({"since": "2027-01-15"}, {"where": ["model=claude-opus-4-7"]}):
        total = ask(*records, **flags)["total"]
        assert (total["requests"], total["lost_cost"]) == (1, "0.575")


def test_a_price_entry_is_not_called_unused_if_a_request_with_a_figure_matches_it(ask, tmp_path):
    (prices := tmp_path / "prices.toml").write_text("[models.embedder]\ninput = 1\noutput = 0\n")
    embedding = send("a", UNCACHED, model="embedder", path="/v1/embeddings", deployment="d", stated_cost=0.1)
    for records, is_unused in (([send("a", COLD)], True), ([send("a", COLD), embedding], False)):
        assert ("No request matched" in str(ask(*records, prices=prices)["notices"])) is is_unused


def test_top_keeps_the_rows_that_lost_most_and_the_whole_total(ask):
    sizes = {"ads": 2000, "bots": SIZE, "chat": 4000}
    records = [send(said, (3, size, 0), tenant=name) for name, size in sizes.items() for said in ("a", "a b")]
    report = ask(*records, by="tenant", top=2)
    assert [*pick(report, "lost_cost").items()] == [("bots", "0.575"), ("chat", "0.023")]
    assert report["total"]["lost_cost"] == "0.6095"
    assert [row["request"] for row in ask(*records, by="request", top=1)["rows"]] == [records[3].id]


def test_it_forgets_the_oldest_conversations_and_says_so(ask, monkeypatch):
    monkeypatch.setattr(turns, "REQUESTS_KEPT", 10)
    firsts = [send(f"c{n}", COLD, n) for n in range(20)]
    report = ask(*firsts, send("c19 b", MISSED, 30), send("c0 b", MISSED, 31))
    assert report["total"]["causes"]["expired"]["requests"] == 1
    assert any("a pause of over 10 minutes" in notice for notice in report["notices"])


@pytest.mark.parametrize("format", ["table", "html", "csv", "json"])
@pytest.mark.parametrize("fields", [{}, {"fingerprints": None}, RELAYED | {"upstream_usage": {}}])
def test_long_prompts_with_hardly_any_hits_never_read_as_nothing_lost(render, format, fields):
    cold = [send(said, UNCACHED, tenant="cold", **fields) for said in "xyz"]
    warm = [send("a", WARM), send("a b", WARM), send("short", (900, 0, 0), tenant="short")]
    shown = " ".join(render(cold + warm, format).split())
    assert shown.count("had hardly any cache hits") == 1 and "3 long prompts" in shown


def test_each_format_has_the_figures_and_keeps_a_name_as_text(render):
    name = "=<script>\x1b[2J"
    records = send("a", COLD, tenant=name), send("a b", MISSED, tenant=name, system="Other")
    table, page = render(records, "table"), render(records, "html")
    for shown in (table, page):
        assert "$0.58" in shown and "such as a clock" in shown and "\x1b" not in shown
    assert "<script>" not in page
    [row] = csv.DictReader(io.StringIO(render(records, "csv")))
    assert row["tenant"].startswith("'=") and row["causes_system_changed_cost"] == row["lost_cost"] == "0.575"


def test_the_command_prints_its_answer_and_explains_an_empty_period(ledger_flag):
    fill_ledger(ledger_flag, [send("a", COLD), send("a b", MISSED, tools="b")])
    found, empty = (
        run_command("cache", "--ledger", ledger_flag, "--month", m) for m in ("2027-01", "2026-01")
    )
    assert (found.returncode, empty.returncode) == (0, 0)
    assert "tools_changed: $0.58 in 1 request." in found.stdout and "no requests" in empty.stderr
