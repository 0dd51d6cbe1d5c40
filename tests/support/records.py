"""Builds records without a gateway."""

from datetime import UTC, datetime
from itertools import count

from usage_gateway.proxy.apis import find_operation
from usage_gateway.records.record import Record
from usage_gateway.usage.charges import Certainty, Charge
from usage_gateway.usage.verdicts import Outcome

from .wire import MODEL

_serials = count()


def build_record(model=MODEL, started_at=datetime(2027, 1, 15, tzinfo=UTC), **fields):
    """A marked and exact Messages request, unless `fields` say otherwise."""
    defaults = {
        "id": f"{int(started_at.timestamp()) * 10**9:016x}{next(_serials):016x}",
        "time": started_at,
        "method": "POST",
        "path": "/v1/messages",
        "endpoint": find_operation("POST", fields.get("path", "/v1/messages")).endpoint,
        "upstream": "https://api.anthropic.com",
        "status": 200,
        "outcome": Outcome.NORMALIZED,
        "complete": True,
        "certainty": Certainty.EXACT,
        "charges": (Charge(model, 8, 90, 0, 2),),
    }
    return Record(model=model, started_at=started_at, **defaults | fields)
