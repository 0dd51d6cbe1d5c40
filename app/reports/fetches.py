"""Charges a stored response or a batch once, though every fetch of it repeats its usage.

The request that created it bears the charges: its own if they are whole, and otherwise a fetch's.
If the ledger lacks that request, the first fetch bears them. Every other fetch is free. None of this depends
on the period, so the reports of two months never charge the same response.
"""

from msgspec import structs

from ..ledger.stored_responses import StoredResponses
from ..records.record import Record
from ..usage.charges import Caveat, Certainty

_INCOMPLETE = (Certainty.UNKNOWN, Certainty.PARTIAL)
_BEST_FIRST = (Certainty.EXACT, Certainty.PARTIAL, Certainty.UNVERIFIED, Certainty.UNKNOWN, Certainty.FREE)
_ANSWER = ("certainty", "caveat", "charges", "upstream_usage", "unpriced_parts", "stated_cost")


def charge_fetches_once(stored: StoredResponses, page: list[Record]) -> list[Record]:
    undecided = {
        one.id: one
        for one in page
        if (_has_answer(one) if one.is_fetch else one.certainty in _INCOMPLETE) and one.stored_response
    }
    if not undecided:
        return page
    related = stored.read_related(undecided.values())
    return [_charge(one, related[stored.find_key(one)]) if one.id in undecided else one for one in page]


def _has_answer(fetch: Record) -> bool:
    """A batch in which nothing succeeded has no charges, and that is exact."""
    return bool(fetch.charges) or fetch.certainty is Certainty.EXACT


def _charge(record: Record, related: list[Record]) -> Record:
    """`related` are all the requests about its response, oldest first."""
    creations = [one for one in related if not one.is_fetch and one.certainty is not Certainty.FREE]
    if not (fetches := [one for one in related if one.is_fetch and _has_answer(one)]):
        return record
    charged = [one for one in fetches if one.charges]
    if record.id not in [one.id for one in (creations or charged)[:1]]:
        free = structs.replace(record, certainty=Certainty.FREE, caveat=None, charges=())
        return free if record.is_fetch else record
    best = min([*(charged or fetches), record] if record.charges else charged or fetches, key=_rank)
    if not creations:  # it may have been billed and pruned, or may stand in the ledger of another gateway
        best = structs.replace(best, certainty=Certainty.UNVERIFIED, caveat=Caveat.NO_CREATION)
    answer = {name: getattr(best, name) for name in _ANSWER}
    return structs.replace(record, **answer, api_host=record.api_host or best.api_host)


def _rank(record: Record) -> tuple[int, int]:
    return _BEST_FIRST.index(record.certainty), -sum(charge.output_tokens for charge in record.charges)
