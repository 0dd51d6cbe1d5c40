"""Requests whose list price is easy to work out."""

from datetime import UTC, datetime, timedelta

from tests.support.records import build_record
from usage_gateway.prices.timeline import Timelines
from usage_gateway.usage.charges import Charge

START, DAY = datetime(2026, 12, 15, tzinfo=UTC), timedelta(days=1)
SONNET = "claude-sonnet-4-6"
LITELLM = {"upstream": "http://litellm:4000", "litellm_version": "1", "deployment": "d"}


def build_request(model=SONNET, at=START, terms=None, **fields):
    """It has 50,000 tokens in and 10,000 out. At Sonnet's $3 and $15 a million, 0.15 + 0.15 = $0.30."""
    alias = "team" if "litellm_version" in fields else None
    call = Charge(model, 50_000, 0, 0, 10_000, **{"alias": alias} | (terms or {}))
    return build_record(model, at, **{"charges": (call,)} | fields)


def through_litellm(figure=None, at=START, model=f"anthropic/{SONNET}", **fields):
    return build_request(model, at, **LITELLM | {"stated_cost": figure} | fields)


def price(book, record, others=()):
    """Returns the cost as text, and the doubt. `others` are the requests around it, in order of time."""
    figures = Timelines()
    for other in others:
        book.add_figure(other, figures)
    [cost] = book.price(record, figures)
    return f"{cost.amount.normalize():f}", cost.doubt
