"""Writes a ledger in today's schema, and its export: python -m tests.unit.ledger.kept.make

Run it once for each new schema version. The files of a version that has been released never change.
"""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from tests.support import wire
from tests.support.ledgers import fill_ledger, open_ledger
from tests.support.records import build_record
from usage_gateway.ledger.migrations import VERSION
from usage_gateway.ledger.shapes import ShapesTable
from usage_gateway.ledger.spending import Amount, ModelLease, note_spending, take_lease
from usage_gateway.ledger.traffic import Backoff, RouteTraffic, StatedCost, TrafficKind, TrafficTable
from usage_gateway.records.clock import DAY_US, to_microseconds
from usage_gateway.records.log import format_line
from usage_gateway.records.record import SettlingFacts
from usage_gateway.shapes.model import Route, Shape
from usage_gateway.shapes.signatures import Signature
from usage_gateway.usage.buckets import Buckets
from usage_gateway.usage.charges import Caveat, Certainty, Charge, sum_by_model
from usage_gateway.usage.verdicts import Outcome

OPUS, SONNET, GPT = "claude-opus-4-6", "claude-sonnet-4-6", "gpt-5"
USAGE = {
    "input_tokens": 8,
    "cache_creation_input_tokens": 90,
    "cache_read_input_tokens": 0,
    "output_tokens": 2,
}
EVERYTHING = {
    "upstream": "http://127.0.0.1:4000/v1",
    "served_model": OPUS,
    "mode": "stream",
    "thinking": True,
    "duration_ms": 1500.5,
    "ttfb_ms": 200.1,
    "request_id": "req_1",
    "response_id": "msg_1",
    "deployment": "east",
    "key_hash": "0123456789ab",
    "tenant": "search",
    "session": "s1",
    "reason": "a shape",
    "shape_id": "0123456789ab",
    "litellm_version": "1.91.0",
    "stated_cost": 0.00065,
    "stop_reason": "end_turn",
    "usage": USAGE,
    "double_counted_tokens": 90,
    "upstream_usage": USAGE | {"input_tokens": 98},
}
CALLS = [
    Charge(OPUS, 250_000, 0, 0, 900, refusal="cyber"),
    Charge(SONNET, 5, 700, 80, 9, 100, 200, 3, "priority", "fast", "us", alias="house"),
    Charge(SONNET, 1, 2, 3, 4),
]
FETCH = {"method": "GET", "path": "/v1/responses/resp_1", "endpoint": "other", "outcome": Outcome.PASSTHROUGH}
CASES = [
    EVERYTHING,
    {"charges": sum_by_model(CALLS)},
    {"charges": (CALLS[1],), "tenant": "caf\xe9 \0 \u2028 \U0001f600"},
    *[FETCH | {"model": GPT, "response_id": "resp_1", "is_fetch": True}] * 2,
    {"certainty": Certainty.UNKNOWN, "caveat": Caveat.STILL_OPEN, "status": None, "charges": ()},
    {"certainty": Certainty.PARTIAL, "caveat": Caveat.CUT_SHORT, "complete": False},
    {"certainty": Certainty.FREE, "outcome": Outcome.ERROR, "status": 429, "charges": ()},
    {
        **{name: EVERYTHING[name] for name in ("upstream", "mode", "thinking")},
        "upstream_usage": USAGE,
        "certainty": Certainty.UNVERIFIED,
        "caveat": Caveat.NOT_MEASURED,
        "outcome": Outcome.NO_SHAPE,
        "settling_facts": SettlingFacts({"x-litellm-version": "1.91.0"}, USAGE, 4000, 3000),
    },
]


def add_measuring(path, start_us):
    """A row in each table of what gateways learn."""
    url, route = EVERYTHING["upstream"], Route(OPUS, "stream", True)
    shapes, routes = ShapesTable(url), TrafficTable(url)
    signature = Signature((("x-litellm-version", "1.91.0"),), OPUS, "msg_", True, (*USAGE,), (*USAGE,))
    tokens = Buckets(**USAGE)
    traffic = RouteTraffic(
        route,
        TrafficKind(Outcome.NO_SHAPE, None, signature),
        "why",
        OPUS,
        StatedCost(tokens, 0.1),
        3,
        tokens,
        start_us,
        start_us,
    )
    with open_ledger(path) as database:
        shape = Shape.model_validate(
            wire.shape(url, "stream", model=OPUS, thinking=True, creation="excluded")
        )
        shapes.confirm(database, shape, start_us + DAY_US, is_new=True)
        shapes.add_declared(database, GPT, ["no_cache"])
        routes.add_traffic(database, [traffic])
        routes.put_backoff(database, route, Backoff("error", "why", 1, start_us, start_us + 1))
        take_lease(database, ModelLease(url, OPUS, "a holder"), Amount(100, 500), True)
        note_spending(database, "a probe", start_us, Amount(5000, 25_000), False)


if __name__ == "__main__":
    start = datetime(2027, 1, 15, tzinfo=UTC)
    records = [
        build_record(**{"model": OPUS, "started_at": start + timedelta(hours=hour)} | case)
        for hour, case in enumerate(CASES)
    ]
    path = Path(__file__).with_name(f"version-{VERSION}.db")
    path.unlink(missing_ok=True)
    fill_ledger(path, records)
    add_measuring(path, to_microseconds(start))
    path.with_suffix(".jsonl").write_bytes(b"".join(map(format_line, records)))
