"""Charges a stored response or a batch once, though every fetch of it repeats its usage.

The request that created it bears the charges: its own if they are whole, and otherwise a fetch's.
If the ledger lacks that request, the first fetch bears them. Every other fetch is free. None of this depends
on the period, so the reports of two months never charge the same response.
"""

from msgspec import structs

from ..ledger.stored_responses import StoredResponses
from ..records.record import TEXT_LIMIT, Record
from ..usage.charges import Caveat, Certainty

_INCOMPLETE = (Certainty.UNKNOWN, Certainty.PARTIAL)
_BEST_FIRST = (Certainty.EXACT, Certainty.PARTIAL, Certainty.UNVERIFIED, Certainty.UNKNOWN, Certainty.FREE)
_ANSWER = ("certainty", "caveat", "charges", "upstream_usage", "unpriced_parts", "stated_cost")


def charge_fetches_once(stored: StoredResponses, page: list[Record]) -> list[Record]:
    """Return the page with each stored response's charges moved to the one request that bears them."""
    undecided: dict[str, Record] = {}
    for record in page:
        may_move = _has_answer(record) if record.is_fetch else record.certainty in _INCOMPLETE
        if may_move and record.stored_response:
            undecided[record.id] = record
    if not undecided:
        return page
    related = stored.read_related(undecided.values())
    return [_charge(one, related[stored.find_key(one)]) if one.id in undecided else one for one in page]


def _has_cut_id(record: Record, related: list[Record]) -> bool:
    """True if release 0.5.0 or earlier may have cut the id, so that other responses can have the same."""
    if record.response_id in ("files", "batches"):  # the id was taken from a path that had lost its end
        return len(record.path) == TEXT_LIMIT
    # An id of this length is whole if it stands in a path, which those releases would have cut too.
    return len(record.response_id or "") == TEXT_LIMIT and not any(
        record.response_id in one.path.split("/") for one in related
    )


def _charge_unmatched(record: Record, related: list[Record]) -> Record:
    """Leave a fetch whose id was cut its own charges, unless they may repeat an earlier request's."""
    if not record.is_fetch:
        return record
    if not record.charges:
        return structs.replace(record, certainty=Certainty.FREE)
    first = next((one for one in related if one.charges == record.charges), record)
    if first.id != record.id:
        return structs.replace(record, certainty=Certainty.UNKNOWN, caveat=Caveat.CUT_ID, charges=())
    return structs.replace(record, certainty=Certainty.UNVERIFIED, caveat=Caveat.CUT_ID)


def _has_answer(fetch: Record) -> bool:
    """True if a fetch shows what its response cost. A batch in which nothing succeeded has no charges."""
    return bool(fetch.charges) or fetch.certainty is Certainty.EXACT


def _charge(record: Record, related: list[Record]) -> Record:
    """Return the record as it is billed. `related` are all requests about its response, oldest first."""
    if _has_cut_id(record, related):
        return _charge_unmatched(record, related)
    creations = [one for one in related if not one.is_fetch and one.certainty is not Certainty.FREE]
    if not (fetches := [one for one in related if one.is_fetch and _has_answer(one)]):
        return record
    charged = [one for one in fetches if one.charges]
    if record.id not in [one.id for one in (creations or charged)[:1]]:
        free = structs.replace(record, certainty=Certainty.FREE, caveat=None, charges=())
        return free if record.is_fetch else record
    candidates = [*(charged or fetches)]
    if record.charges:
        candidates.append(record)
    best = min(candidates, key=_rank)
    if not creations:  # it may have been billed and pruned, or may stand in the ledger of another gateway
        best = structs.replace(best, certainty=Certainty.UNVERIFIED, caveat=Caveat.NO_CREATION)
    answer = {name: getattr(best, name) for name in _ANSWER}
    return structs.replace(record, **answer, api_host=record.api_host or best.api_host)


def _rank(record: Record) -> tuple[int, int]:
    """Return a sort key that puts the most certain record first, and then the one with the most output."""
    return _BEST_FIRST.index(record.certainty), -sum(charge.output_tokens for charge in record.charges)
