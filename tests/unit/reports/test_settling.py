"""A settled record must come out as it would have under the shape, had that been in force."""

import itertools
import random
from datetime import timedelta

import pytest
from msgspec import structs

from tests.support import wire
from tests.support.core import URL
from tests.support.ledgers import fill_ledger, open_ledger, read_ledger
from tests.support.reports import pick, read_report, render_report
from tests.support.responses import NOON, PINS, record_response
from tests.support.wire import CREATION, MODEL, READ
from usage_gateway.demo import answers
from usage_gateway.ledger.shapes import ShapesTable
from usage_gateway.measuring.ledger_store import MeasuringTables
from usage_gateway.records.clock import to_microseconds
from usage_gateway.shapes.model import Shape
from usage_gateway.usage.verdicts import Outcome

DAY = timedelta(days=1)
COLD = {"input_tokens": 5008, CREATION: 5000, "output_tokens": 2}
PRICED = "claude-sonnet-4-5"  # its rates rise past 200,000 tokens


def build_shape(mode="json", **fields):
    return Shape.model_validate(wire.shape(URL, mode, **{"headers": PINS} | fields))


def confirm(ledger, shape, at):
    with open_ledger(ledger, create=True) as database:
        ShapesTable(shape.upstream).confirm(database, shape, to_microseconds(at), is_new=True)


def invent_usage(chance):
    def invent_counts():
        sizes = [0, 40, 40, 3000, 90_000, 120_000]
        counts = {key: chance.choice(sizes) for key in ("input_tokens", CREATION, READ)}
        counts = {key: n and n + chance.randrange(3) for key, n in counts.items()}
        return {key: n for key, n in counts.items() if n or key == "input_tokens"} | {"output_tokens": 2}

    usage = invent_counts()
    extras = [
        {"iterations": [usage | {"type": "message"}]},
        {"iterations": [invent_counts() | {"type": "compaction"}, usage | {"type": "message"}]},
        {"cached_again": 5},
        {"server_tool_use": {chance.choice(["web_search_requests", "other"]): 1}},
        {"cache_creation": {"ephemeral_1h_input_tokens": 30}},
    ]
    return usage | chance.choice(extras + [{}] * 8)


@pytest.mark.parametrize(
    ("creation", "read"),
    [("excluded", "excluded"), ("folded", "excluded")],
)
def test_settling_gives_what_live_traffic_would_have(ledger_flag, tmp_path, creation, read):
    chance, live, unmeasured = random.Random(1), [], []
    shapes = [build_shape(mode, model=PRICED, creation=creation, read=read) for mode in ("json", "stream")]
    for number in range(500):
        usage, size = invent_usage(chance), chance.choice([300, 9000, 70_000, 80_000, 400_000])
        how = {"mode": chance.choice(["json", "stream"]), "sizes": (size, chance.choice([0, size]))}
        how |= {"model": PRICED, "tenant": f"{number // 3}", "at": NOON + timedelta(seconds=number)}
        if "fresh tokens with" in (record := record_response(usage, shapes, **how)).reason:
            continue  # a contradiction would withdraw the shape
        live.append(record)
        unmeasured.append(record_response(usage, **how))
    fill_ledger(tmp_path / "live.db", live)
    fill_ledger(ledger_flag, unmeasured)
    stored = read_ledger(ledger_flag)
    for shape in shapes:
        confirm(ledger_flag, shape, NOON + DAY)

    settled, expected = (read_report(one, by="tenant") for one in (ledger_flag, tmp_path / "live.db"))
    assert pick(settled, "exact_cost") == pick(expected, "exact_cost")
    removed = sum(one.double_counted_tokens for one in live if one.certainty == "exact")
    assert (settled["total"]["double_counted_tokens"], bool(removed)) == (removed, creation == "folded")
    exact = [one for one in live if one.certainty == "exact"]
    assert 100 < len(exact) == settled["total"]["settled_requests"] < 450
    assert any(one.outcome == "doubted" for one in live)
    assert read_ledger(ledger_flag) == stored


def test_an_estimate_is_not_settled_with_its_neighbours(tmp_path):
    ledger, how = tmp_path / "ledger.db", {"mode": "stream", "sizes": (9000, 0)}
    usages = {"good": {"input_tokens": 2000}, "bad": {"input_tokens": 9}, "later": {"input_tokens": 2000}}
    fill_ledger(
        ledger,
        [record_response(one | {"output_tokens": 2}, tenant=name, **how) for name, one in usages.items()],
    )
    confirm(ledger, build_shape("stream"), NOON)
    assert pick(read_report(ledger, by="certainty,tenant"), "requests") == {
        "exact good": 1,
        "exact later": 1,
        "unverified bad": 1,
    }


EXCLUSIVE = {"input_tokens": 8, CREATION: 5000, "output_tokens": 2}


@pytest.mark.parametrize(
    ("how", "disproves"),
    [
        ({}, True),
        ({"at": NOON + 20 * DAY - timedelta(minutes=1)}, True),  # in the next month
        ({"body": b"".join(answers.stream_message(MODEL, EXCLUSIVE, EXCLUSIVE)[:2])}, True),  # cut short
        ({"shapes": [build_shape("stream", creation="excluded")]}, True),  # marked under another shape
        ({"pins": {"x-litellm-version": "1.91.0"}}, False),
        (
            {
                "shapes": [build_shape("stream", creation="excluded", headers={})],
                "pins": {"x-litellm-version": "2"},
            },
            False,
        ),
        ({"model": "other"}, False),
        ({"at": NOON + 21 * DAY}, False),  # after the measurement
    ],
)
def test_a_shape_settles_nothing_from_before_a_record_that_contradicts_it(ledger_flag, how, disproves):
    first, second = NOON + 15 * DAY, timedelta(seconds=1)
    folded = {"input_tokens": 9000, CREATION: 5000, "output_tokens": 2}
    contradiction = record_response(EXCLUSIVE, mode="stream", **{"at": first + second} | how)
    records = [
        record_response(folded, mode="stream", tenant=name, at=at)
        for name, at in {"before": first, "after": NOON + 20 * DAY - second}.items()
    ]
    fill_ledger(ledger_flag, [*records, contradiction])
    confirm(ledger_flag, build_shape("stream"), NOON + 20 * DAY)
    january, february = (
        pick(read_report(ledger_flag, by="tenant", month=m), "not_exact") for m in ("2027-01", "2027-02")
    )
    assert ["unverified" in str(one) for one in (january["before"], february["after"])] == [disproves, False]


def test_only_the_first_matching_measurement_of_the_next_seven_days_settles(ledger_flag):
    second, folding, excluding = timedelta(seconds=1), build_shape(), build_shape(creation="excluded")
    cases = {
        "too early": {"at": NOON - 7 * DAY - second},
        "a week before": {"at": NOON - 7 * DAY + second},
        "between": {"at": NOON + second},
        "before it was heard of": {"at": NOON + DAY + second},
        "withdrawn since": {"at": NOON + DAY + second, "outcome": Outcome.WITHDRAWN},
        "usage-gateway": {"at": NOON + DAY + second},
        "too late": {"at": NOON + DAY + 11 * second},
        "other pins": {"pins": {"x-litellm-version": "1.91.0"}},
        "other route": {"mode": "stream"},
        "other upstream": {"upstream": "http://other.test"},
    }
    fill_ledger(ledger_flag, [record_response(COLD, tenant=name, **how) for name, how in cases.items()])
    confirm(ledger_flag, folding, NOON)
    confirm(ledger_flag, excluding, NOON + DAY)
    counts = pick(read_report(ledger_flag, by="certainty,tenant"), "input_tokens")
    assert {name: count for name, count in counts.items() if name.startswith("exact")} == {
        "exact a week before": 8,
        "exact between": 5008,
        "exact before it was heard of": 5008,
    }
    assert len(counts) == len(cases)


def test_a_file_settles_by_its_dates_and_traits_and_every_format_says_so(tmp_path):
    ledger, path = tmp_path / "ledger.db", tmp_path / "shapes.json"
    fill_ledger(ledger, [record_response(COLD, model=model) for model in (MODEL, "undated", "other traits")])
    dated = {"measured_at": "2027-01-15T12:00:00Z"}
    shapes = [
        wire.shape(URL, **dated),
        wire.shape(URL, model="undated") | {"measured_at": None},
        wire.shape(URL, model="other traits", traits={"id_form": "resp_"}, **dated),
    ]
    path.write_bytes(wire.shapes_file(shapes))
    assert read_report(ledger)["total"]["settled_requests"] == 0
    assert read_report(ledger, shapes=str(path))["total"]["settled_requests"] == 1
    for format in ("table", "html"):
        assert "counts of 1 request were confirmed" in render_report(ledger, format, shapes=str(path))


def test_a_record_that_lacks_part_of_the_evidence_cannot_be_settled():
    events = answers.stream_message(MODEL, COLD, COLD)
    unreadable = b'event: message_delta\ndata: {"type":"message_delta","usage":7}\n\n'
    assert record_response(None, mode="stream", body=b"".join(events)).settling_facts
    with_gap = b"".join(itertools.chain(events[:-1], [unreadable], events[-1:]))
    assert not record_response(None, mode="stream", body=with_gap).settling_facts
    assert not record_response(
        COLD | {"iterations": [{"type": "compaction", "note": "x" * 70_000}]}
    ).settling_facts


def test_a_route_is_not_settled_by_another(tmp_path):
    fill_ledger(ledger := tmp_path / "ledger.db", [record_response(COLD, model=one) for one in (MODEL, "b")])
    confirm(ledger, build_shape(), NOON)
    assert pick(read_report(ledger, by="certainty,model"), "requests") == {
        f"exact {MODEL}": 1,
        "unverified b": 1,
    }


def test_a_word_that_was_taken_back_settles_nothing(ledger_flag):
    fill_ledger(ledger_flag, [record_response({"input_tokens": 8, READ: 5000, "output_tokens": 2})])
    for date, is_replaced in (("2027-01-15", True), ("2027-01-16", False)):
        confirm(ledger_flag, shape := build_shape(creation="unseen", measured_at=date), NOON)
        if is_replaced:
            with open_ledger(ledger_flag) as database:
                ShapesTable(URL).retire(database, shape.id)
    assert read_report(ledger_flag)["total"]["settled_requests"] == 1
    with open_ledger(ledger_flag) as database:
        MeasuringTables(URL, list).take_declaration_back(database, MODEL)
    assert read_report(ledger_flag)["total"]["settled_requests"] == 0


def test_a_stream_whose_start_would_not_have_been_marked_is_not_settled(ledger_flag):
    starts = {"plain": {"input_tokens": 0}, "odd": {"input_tokens": 9, "unmeasured_tokens": 4}}
    for name, start in starts.items():
        body = b"".join(answers.stream_message(MODEL, start | {"output_tokens": 0}, COLD))
        record = record_response(None, mode="stream", body=body, tenant=name)
        fill_ledger(ledger_flag, [structs.replace(record, upstream_usage=COLD)])
    confirm(ledger_flag, build_shape("stream"), NOON + DAY)
    reasons = pick(read_report(ledger_flag, by="tenant"), "not_exact")
    assert {name: "unverified" in str(one) for name, one in reasons.items()} == {"plain": False, "odd": True}
