"""A made-up ledger in which requests bear on one another across days, in every way that reports know."""

import random
from datetime import UTC, date, datetime, timedelta

from msgspec import structs

from usage_gateway.ledger.shapes import ShapesTable
from usage_gateway.records.clock import to_microseconds
from usage_gateway.shapes.model import Shape
from usage_gateway.usage.charges import Caveat, Certainty, Charge
from usage_gateway.usage.dialects import CACHE_EXCEEDS_PROMPT

from . import wire
from .core import URL
from .ledgers import fill_ledger, open_ledger
from .records import build_record
from .responses import PINS, record_response

FIRST_DAY, DAYS = date(2026, 10, 20), 24  # the clocks change in Europe and in America
SONNET, OPUS = "claude-sonnet-4-6", "claude-opus-4-8"
PRICES = """
[[sellers.anthropic]]
multiplier = 0.85
[[sellers.anthropic]]
since = 2026-11-01T09:30:00+01:00
multiplier = 0.777
"""
_START = datetime(2026, 10, 20, tzinfo=UTC)
_SHAPE = Shape.model_validate(wire.shape(URL, "json", model=SONNET, headers=PINS))
_FITTING = {"input_tokens": 5008, wire.CREATION: 5000, "output_tokens": 2}
_CONTRADICTING = _FITTING | {"input_tokens": 8}


def fill_tangled_ledger(flag, seed):
    chance = random.Random(seed)
    kinds = {_stream: 60, _stating: 8, _cut: 25, _replay: 8, _batch: 8, _unmeasured: 30, _marked: 20}
    kinds |= {_contradiction: 2, _two_models: 8, _relayed: 12, _plan: 4, _unpriced: 4}
    records = [
        structs.replace(
            record,
            id=f"{to_microseconds(record.started_at) * 1000:016x}{chance.getrandbits(64):016x}",
            time=record.started_at + timedelta(seconds=chance.choice([1, 600])),
            tenant=chance.choice(["search", "payments", None]),
        )
        for invent, count in kinds.items()
        for _ in range(count)
        for record in invent(chance, _choose_moment(chance))
    ]
    fill_ledger(flag, records)
    with open_ledger(flag) as database:
        for _ in range(3):
            ShapesTable(URL).confirm(database, _SHAPE, to_microseconds(_choose_moment(chance)), is_new=True)


def _choose_moment(chance):
    """Many are at a midnight of some time zone, or just before it."""
    midnight = timedelta(hours=chance.choice([0, 7, 8, 18.5, 22, 23]), microseconds=-chance.randrange(2))
    any_time = timedelta(seconds=chance.uniform(0, 86_400))
    return _START + timedelta(days=chance.randrange(1, DAYS - 2)) + chance.choice([midnight, any_time])


def _invent_call(chance, model=SONNET, **terms):
    return Charge(model, *(chance.randrange(1, 20_000) for _ in range(4)), **terms)


def _stream(chance, at, **fields):
    layer = {"upstream": "http://litellm", "litellm_version": "1", "deployment": chance.choice("ab")}
    own = {"charges": (_invent_call(chance),), "request_bytes": chance.randrange(1, 90_000)}
    return [build_record(SONNET, at, **layer | own | fields)]


def _stating(chance, at):
    call = Charge(SONNET, 50_000, 0, 0, 10_000)  # $0.30 by the list
    return _stream(chance, at, charges=(call,), stated_cost=chance.choice([0.3, 0.3, 0.255, 0.7]))


def _cut(chance, at):
    before_counts = {"certainty": Certainty.UNKNOWN, "caveat": Caveat.CUT_BEFORE_COUNTS, "charges": ()}
    cut_short = {"certainty": Certainty.PARTIAL, "caveat": Caveat.CUT_SHORT}
    return _stream(chance, at, complete=False, **chance.choice([before_counts, cut_short]))


def _replay(chance, at):
    [first] = _stream(chance, at, response_id=f"msg_{chance.getrandbits(128):032x}")
    return [first, structs.replace(first, started_at=_choose_moment(chance))]


def _batch(chance, at):
    batch = {"path": "/v1/messages/batches", "response_id": f"msgbatch_{chance.getrandbits(64):x}"}
    waiting = {"certainty": Certainty.UNKNOWN, "caveat": Caveat.BATCH_NOT_FETCHED, "charges": ()}
    results = {"is_fetch": True, "charges": (_invent_call(chance, service_tier="batch"),)}
    fetches = [build_record(SONNET, _choose_moment(chance), **batch, **results) for _ in range(2)]
    return [build_record(SONNET, at, **batch, **waiting), *fetches[: chance.randrange(3)]]


def _unmeasured(chance, at):
    return [record_response(_FITTING, model=SONNET, at=at)]


def _marked(chance, at):
    return [record_response(_FITTING, [_SHAPE], model=SONNET, at=at)]


def _contradiction(chance, at):
    return [record_response(_CONTRADICTING, [_SHAPE], model=SONNET, at=at)]


def _two_models(chance, at):
    return [build_record(SONNET, at, charges=(_invent_call(chance), _invent_call(chance, OPUS)))]


def _relayed(chance, at):
    """Some show that this relay counts cache reads outside the prompt."""
    fields = {"path": "/v1/chat/completions", "upstream": "http://relay", "charges": (_invent_call(chance),)}
    if chance.random() < 0.15:
        fields |= {"reason": CACHE_EXCEEDS_PROMPT, "upstream_usage": {"prompt_tokens": 0}}
    return [build_record(SONNET, at, **fields)]


def _plan(chance, at):
    return [build_record(OPUS, at, subscription="plan")]


def _unpriced(chance, at):
    return [build_record("house", at)]
