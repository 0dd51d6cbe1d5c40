"""The kinds of miss beyond a plain conversation's, each beside what looks like it and is no miss."""

import json
from collections import Counter
from datetime import UTC, datetime, timedelta
from random import Random

import pytest
from msgspec import structs

from tests.support.caching import examine
from tests.support.records import build_record
from usage_gateway.reports.cache import turns
from usage_gateway.reports.cache.causes import Detail
from usage_gateway.reports.cache.turns import LOOK_BACK
from usage_gateway.usage.asked import Asked
from usage_gateway.usage.charges import Caveat, Certainty, Charge
from usage_gateway.usage.request import read_request

START, SIZE = datetime(2027, 1, 15, tzinfo=UTC), 10_000
COLD, WARM, UNCACHED = (5, SIZE, 0), (5, 0, SIZE), (SIZE, 0, 0)
MARK = {"cache_control": {"type": "ephemeral"}}
GPT = {"model": "gpt-5.5", "path": "/v1/responses", "upstream": "https://api.openai.com", "marks": ""}
TIMED_OUT = {"certainty": Certainty.UNKNOWN, "caveat": Caveat.NO_ANSWER, "charges": ()}


def write_prose(seed, words=8000):
    return " ".join(Random(seed).choices(["count", "each", "token", "once.", "cache", "it"], k=words))


RULES = write_prose(0)


def send(seconds, said, counts, *, system=RULES, tools="ab", marks="start", body=None, **fields):
    """`said` has the user's turns. `marks` names the breakpoints. `counts` are fresh, written and read."""
    messages = []
    for words in said.split() if isinstance(said, str) else said:
        messages += [{"role": "user", "content": words}, {"role": "assistant", "content": "Yes."}]
    request = {
        "system": [
            {"type": "text", "text": text} | (MARK if "start" in marks else {}) for text in system.split("|")
        ],
        "tools": [{"name": name} for name in tools],
        "messages": messages[:-1],
    }
    request |= (MARK if "end" in marks else {}) | (body or {})
    model = fields.pop("model", "claude-opus-4-8")
    defaults = {
        "key_hash": "0123456789ab",
        "fingerprints": read_request(json.dumps(request).encode(), key=b"key").fingerprints,
        "charges": (Charge(model, *counts, 0),),
        "upstream_usage": {"cache_read_input_tokens": counts[2], "ephemeral_5m_input_tokens": counts[1]},
    }
    return build_record(model, START + timedelta(seconds=seconds), **defaults | fields)


def talk(seconds, said, read, size, **fields):
    return send(seconds, said, (5, size - read, read), marks="start end", **fields)


def find(*records):
    lost = Counter()
    for miss in filter(None, (finding.miss for finding in examine(records))):
        lost[miss.detail or miss.cause] += miss.tokens
    return dict(lost)


def about(tokens):
    return pytest.approx(tokens, rel=0.02)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"system": "It is Friday. " + RULES}, "system_changed"),
        ({"system": RULES + " You work in /home/project."}, "system_changed"),
        ({"tools": "ba"}, "tools_changed"),
        ({"deployment": "west"}, "deployment_changed"),
        ({"session": "new"}, "unexplained"),
        ({"seconds": 600}, "expired"),
    ],
)
def test_separate_questions_miss_the_start_that_they_share(change, cause):
    second = {"seconds": 10, "said": "two"} | change
    assert find(send(0, "one", COLD), send(counts=COLD, **second)) == {cause: SIZE}
    assert find(send(0, "one", COLD), send(counts=WARM, **second)) == {}


@pytest.mark.parametrize(
    "other",
    [
        {"system": write_prose(1)},
        {"system": RULES[:15_000] + write_prose(1, 2000) + RULES[-15_000:]},
        {"system": "1 " + RULES, "counts": (5, 2 * SIZE, 0)},
        {"tools": "xy"},
        {"model": "claude-opus-4-7"},
        {"body": {"prompt_cache_key": "own"}},
        {"key_hash": "f" * 12},
        {"tenant": "other"},
        {"seconds": 2 * 3600},
        {"seconds": 600, "session": "new"},
        {"seconds": 600, "system": "It is Friday. " + RULES},
    ],
)
def test_another_job_or_a_much_later_question_is_no_miss(other):
    assert find(send(0, "one", COLD), send(**{"seconds": 10, "said": "two", "counts": COLD} | other)) == {}


def test_jobs_that_take_turns_on_one_key_are_each_followed():
    prompts = [f"It is 09:4{n}. {write_prose(n % 3)}" for n in range(6)]
    records = [send(n, f"q{n}", COLD, system=system) for n, system in enumerate(prompts)]
    assert find(*records) == {"system_changed": 3 * SIZE}


def test_an_old_question_with_the_same_beginning_does_not_hide_a_recent_one():
    old, recent, new = (
        send(seconds, f"q{seconds}", COLD, system=f"You work on {project}. {RULES}{ending}")
        for seconds, project, ending in ((0, "docs", " Be brief."), (7200, "site", ""), (7210, "docs", ""))
    )
    assert find(old, recent, new) == {"system_changed": SIZE}


def test_questions_that_overlap_miss_only_what_had_been_answered():
    records = [send(n, f"q{n}", COLD, system=f"{n} {RULES}", ttfb_ms=2500) for n in range(8)]
    assert [bool(finding.miss) for finding in examine(records)] == [False] * 3 + [True] * 5


@pytest.mark.parametrize(("marks", "counts"), [("", UNCACHED), ("end", COLD)])
def test_a_shared_start_needs_a_breakpoint_of_its_own_and_only_it_is_lost(marks, counts):
    first, second = (send(n, [write_prose(n)], counts, marks=marks) for n in (1, 2))
    assert find(first, second) == {"not_requested": about(SIZE / 2)}


@pytest.mark.parametrize("kind", ["text", "image"])
def test_a_short_start_before_a_long_question_is_no_miss(kind):
    def ask(n):
        block = (
            {"text": write_prose(n, 1000)} if kind == "text" else {"source": {"url": f"https://a.test/{n}"}}
        )
        return send(n, [[{"type": kind} | block]], UNCACHED, system=RULES[:2000], marks="")

    assert find(ask(1), ask(2)) == {}


@pytest.mark.parametrize("fields", [GPT, {"marks": ""}, {"marks": "start end"}])
@pytest.mark.parametrize(
    ("start", "question", "is_miss"),
    [(1000, 300, False), (1020, 30, False), (1100, 30, True), (1500, 900, True)],
)
def test_a_start_is_missed_only_if_it_surely_reaches_the_minimum(fields, start, question, is_miss):
    """The question has fewer bytes in a token, so the start's share of the bytes overstates its tokens."""
    size = start + question
    counts = (0, size, 0) if fields["marks"] else (size, 0, 0)
    records = (send(n, [str(n) * 3 * question], counts, system=RULES[: 5 * start], **fields) for n in (1, 2))
    assert bool(find(*records)) == is_miss


def test_a_clock_at_the_end_costs_an_automatic_cache_nothing():
    first = send(0, "one", UNCACHED, system=RULES + " 09:41", **GPT)
    assert find(first, send(9, "two", (600, 0, SIZE - 600), system=RULES + " 09:42", **GPT)) == {}


@pytest.mark.parametrize("fields", [GPT, {}])
def test_a_clock_after_tools_that_were_read_loses_the_system_prompt(fields):
    tools = {"tools": [write_prose(1, 32_000)]} | fields

    def ask(seconds, opening, read):
        counts = (5 * SIZE - read, 0, read) if fields else (5, 5 * SIZE - read, read)
        return send(seconds, f"q{seconds}", counts, system=opening + RULES, **tools)

    assert find(ask(0, "09:41", 0), ask(9, "09:42", 4 * SIZE)) == {"system_changed": about(SIZE)}
    assert find(ask(0, "For ads.", 0), ask(9, "For search.", 4 * SIZE)) == {}


@pytest.mark.parametrize(("fields", "cause"), [(GPT, "unexplained"), ({"marks": ""}, "not_requested")])
@pytest.mark.parametrize("session", [None, "one"])
def test_passages_that_only_the_last_message_has_are_no_miss(fields, cause, session):
    def converse(system, counts):
        common = {"system": system, "session": session, "counts": counts} | fields
        questions = ["a", "b", "c"]
        return find(
            *(send(n, [*questions[:n], questions[n] + write_prose(n + 1)], **common) for n in range(3))
        )

    assert converse("Be brief.", UNCACHED) == {}
    assert converse(RULES, (2 * SIZE, 0, 0)).get(cause) >= 0.98 * SIZE
    assert sum(converse(RULES, (2 * SIZE, 0, 0)).values()) == about(2 * SIZE)


@pytest.mark.parametrize("session", [None, "one"])
@pytest.mark.parametrize("said", ["b c d e", "notes b c d e", "a c d e"])
def test_a_history_with_another_beginning_is_missed(said, session):
    first, second = (
        talk(0, "a b c d", 0, 50_000, session=session),
        talk(9, said, SIZE, 51_000, session=session),
    )
    assert find(first, second) == {"messages_changed": 40_000}


def test_new_passages_before_a_history_lose_only_the_history():
    history = [write_prose(9), "c"]
    first = talk(0, [write_prose(1), *history], 0, 3 * SIZE)
    second = talk(9, [write_prose(2), *history, "d"], SIZE, 3 * SIZE)
    assert find(first, second) == {"messages_changed": about(SIZE)}


@pytest.mark.parametrize("session", [None, "one"])
@pytest.mark.parametrize(("said", "size"), [("summary e f g h i j", 20_000), ("summary h i j", 45_000)])
def test_a_compacted_history_that_keeps_its_latest_messages_is_no_miss(said, size, session):
    first = talk(0, "a b c d e f g h i", 0, 50_000, session=session)
    assert find(first, talk(9, said, SIZE, size, session=session)) == {}


def test_a_session_that_is_rewritten_for_another_model_is_followed():
    first = talk(0, "a b c", 0, 50_000, session="one")
    second = {"seconds": 9, "said": "A B C", "read": 0, "size": 51_000, "model": "claude-sonnet-4-6"}
    assert find(first, talk(**second, session="one")) == {"model_changed": 50_000}
    assert find(first, talk(**second, session="one", system="You are a sub-agent.")) == {}


def test_a_side_call_on_another_model_misses_the_history_once_and_leaves_its_conversation_alone():
    first = talk(0, "a b", 0, 50_000)
    title = talk(9, "a b title", 0, 50_100, model="claude-haiku-4-5")
    assert find(first, title, talk(20, "a b c", 50_000, 51_000)) == {"model_changed": 50_000}
    assert find(first, title, talk(900, "a b c", 0, 51_000)) == {"model_changed": 50_000, "expired": 50_000}


def test_a_whole_history_that_follows_a_thread_is_held_against_its_last_turn():
    first = talk(0, "a", 0, 20_000, session="one", response_id="msg_1")
    thread = {"thread": {"previous_message_id": "msg_1"}}
    second = talk(200, "b", 20_000, 50_000, session="one", body=thread)
    assert find(first, second, talk(400, "a b c", 50_000, 51_000, session="one")) == {}
    assert find(first, second, talk(600, "a b c", 0, 51_000, session="one")) == {"expired": 50_000}


def test_a_retry_is_held_against_the_turn_before_the_timeout():
    records = talk(0, "a", 0, 20_000), talk(9, "a b", 0, 0, **TIMED_OUT)
    assert find(*records, talk(99, "a b", 20_000, 21_000)) == {}
    assert find(*records, talk(99, "a b", 0, 21_000)) == {"unexplained": 20_000}


@pytest.mark.parametrize(
    ("diagnosis", "lost"),
    [
        ("input_changed", {"messages_changed": SIZE}),
        ("verbosity_changed", {"settings_changed": SIZE}),
        ("unavailable", {"tools_changed": SIZE}),
        ("context_compacted", {}),
    ],
)
def test_the_vendors_diagnosis_comes_first(diagnosis, lost):
    second = send(9, "a b", UNCACHED, tools="ba", cache_diagnosis=diagnosis, **GPT)
    assert find(send(0, "a", UNCACHED, **GPT), second) == lost


@pytest.mark.parametrize(("model", "cause"), [("gpt-5.5", "unexplained"), ("gpt-4o", "expired")])
@pytest.mark.parametrize("prefix", ["", "openai/"])
def test_a_pause_explains_nothing_where_the_cache_may_last_a_day(model, cause, prefix):
    api = GPT | {"model": prefix + model} | ({"upstream": "https://openrouter.ai/api"} if prefix else {})
    counted = send(-9, "z", WARM, system="Other", **api)  # so that the route's zeros are trusted
    assert find(counted, send(0, "a", UNCACHED, **api), send(360, "a b", UNCACHED, **api)) == {cause: SIZE}


def test_the_attribution_line_is_a_change_except_for_claude():
    def replay(**api):
        systems = [f"x-anthropic-billing-header: cch={n};|{RULES}" for n in (1, 2)]
        return find(
            send(0, "a", COLD, system=systems[0], **api), send(9, "a b", COLD, system=systems[1], **api)
        )

    assert replay() == {"unexplained": SIZE}
    assert replay(**GPT) == {Detail.ATTRIBUTION_LINE: about(SIZE)}


def test_an_hour_that_was_asked_for_and_not_given_is_told_apart():
    records = (
        talk(seconds, said, 0, SIZE, asked=Asked(cache_ttl="1h"))
        for seconds, said in ((0, "a"), (900, "a b"))
    )
    assert find(*records) == {Detail.TTL_DROPPED: SIZE}


def test_a_conversation_that_spans_the_upgrade_keeps_its_cause():
    terms = {"body": {"thinking": {"type": "adaptive"}}, "session": "one"}
    first = talk(0, "a", 0, SIZE, **terms)
    released = ".".join(["PX/H", *first.fingerprints.split(".")[1:6], "b"])
    first = structs.replace(first, fingerprints=released)
    assert find(first, talk(9, "a b", SIZE, SIZE + 9, provider="Anthropic", **terms)) == {}
    assert find(first, talk(900, "a b", 0, SIZE + 9, provider="Anthropic", **terms)) == {"expired": SIZE}


@pytest.mark.parametrize("requests_kept", [3, 1000])
def test_a_finding_depends_only_on_the_day_before_it(monkeypatch, requests_kept):
    monkeypatch.setattr(turns, "REQUESTS_KEPT", requests_kept)
    random, records, seconds = Random(5), [], 0
    for n in range(400):
        seconds += random.choice([1, 30, 400, 4000, 40_000])
        choices = {
            "said": ["a", "b", "a b", "a b c", "b c d", "z b c d"],
            "counts": [COLD, WARM, UNCACHED, UNCACHED],
            "system": ["1 " + RULES[:500], "2 " + RULES[:500]],
            "session": [None, "one"],
            "upstream": ["https://api.anthropic.com", "https://llm.example.com"],
            "body": [None, None, {"thread": {"previous_message_id": f"msg_{n - 2}"}}],
            "ttfb_ms": [0, 5000],
        }
        records.append(
            send(seconds, response_id=f"msg_{n}", **{k: random.choice(v) for k, v in choices.items()})
        )
    findings = examine(records)
    assert len({finding.miss.cause for finding in findings if finding.miss}) >= 4
    for at, record in enumerate(records):
        day = [one for one in records[: at + 1] if one.started_at >= record.started_at - LOOK_BACK]
        assert examine(day)[-1] == findings[at]
