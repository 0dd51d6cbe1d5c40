"""A worker or a replica may go on marking after another has met a contradiction. That is never exact."""

from datetime import timedelta

import pytest

from tests.support import wire
from tests.support.core import URL
from tests.support.ledgers import fill_ledger, open_ledger
from tests.support.reports import pick, read_report
from tests.support.responses import NOON, PINS, record_response
from tests.support.wire import CREATION
from usage_gateway.ledger.shapes import ShapesTable
from usage_gateway.records.clock import to_microseconds
from usage_gateway.shapes.model import Shape

MINUTE, DAY = timedelta(minutes=1), timedelta(days=1)
FITTING = {"input_tokens": 5008, CREATION: 5000, "output_tokens": 2}
CONTRADICTING = FITTING | {"input_tokens": 8}  # the shape says that the writes are a part of the input


def build_shape(mode="json"):
    return Shape.model_validate(wire.shape(URL, mode, headers=PINS))


def answer(name, usage, began, ended, mode="json"):
    """Each answer meets a registry of its own, as on a worker that has heard of no other's."""
    times = {"at": NOON + began * MINUTE, "time": NOON + ended * MINUTE}
    return record_response(usage, [build_shape(mode)], mode=mode, tenant=name, **times)


def measure(ledger, at):
    with open_ledger(ledger) as database:
        ShapesTable(URL).confirm(database, build_shape(), to_microseconds(NOON + at * MINUTE), is_new=True)


def list_doubted(ledger, **flags):
    reasons = pick(read_report(ledger, by="tenant", **flags), "not_exact")
    return {name for name, own in reasons.items() if "had contradicted its shape" in str(own)}


@pytest.mark.parametrize("mode", ["json", "stream"])
def test_what_ended_after_a_contradiction_began_is_not_exact(ledger_flag, mode):
    other_mode = "stream" if mode == "json" else "json"
    records = [
        answer("before", FITTING, -2, -1, mode),
        answer("open meanwhile", FITTING, -2, 2, mode),
        answer("contradiction", CONTRADICTING, 0, 1, mode),
        answer("after", FITTING, 2, 3, mode),
        answer("another shape", FITTING, 2, 3, other_mode),
        answer("next day", FITTING, DAY / MINUTE, DAY / MINUTE, mode),
    ]
    assert [one.tenant for one in records if one.certainty != "exact"] == ["contradiction"]
    fill_ledger(ledger_flag, records)
    assert list_doubted(ledger_flag) == {"open meanwhile", "after", "next day"}
    alone = read_report(ledger_flag, since="2027-01-16", until="2027-01-16")
    assert (alone["total"]["requests"], alone["total"]["exact_cost"]) == (1, "0")


def test_a_measurement_clears_only_the_requests_that_begin_after_it(ledger_flag):
    later = [answer("across", FITTING, 2, 6), answer("after", FITTING, 6, 7)]
    fill_ledger(ledger_flag, [answer("contradiction", CONTRADICTING, 0, 1), *later])
    measure(ledger_flag, at=5)
    assert list_doubted(ledger_flag) == {"across"}


def test_a_measurement_does_not_clear_a_contradiction_that_arrives_after_it(ledger_flag):
    slow, quick = answer("slow", CONTRADICTING, 0, 10), answer("quick", CONTRADICTING, 1, 2)
    fill_ledger(ledger_flag, [slow, quick, answer("after", FITTING, 11, 12)])
    measure(ledger_flag, at=5)
    assert list_doubted(ledger_flag) == {"after"}
