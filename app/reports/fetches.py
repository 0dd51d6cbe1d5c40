"""Charges a stored response once, though every fetch of it repeats its usage.

The request that created the response bears the charges: its own if they are whole, and otherwise a fetch's.
If the ledger lacks that request, the first fetch bears them. Every other fetch is free. None of this depends
on the period, so the reports of two months never charge the same response.
"""

from collections import defaultdict

from msgspec import structs

from ..ledger.database import Database
from ..ledger.records import read_stored_responses
from ..records.record import Record
from ..usage.charges import Caveat, Certainty

_INCOMPLETE = (Certainty.UNKNOWN, Certainty.PARTIAL)
_BEST_FIRST = (Certainty.EXACT, Certainty.PARTIAL, Certainty.UNVERIFIED, Certainty.UNKNOWN, Certainty.FREE)


def charge_fetches_once(database: Database, page: list[Record]) -> list[Record]:
    open_questions = {
        one.id: response
        for one in page
        if (one.charges if one.is_fetch else one.certainty in _INCOMPLETE)
        and (response := one.stored_response)
    }
    if not open_questions:
        return page
    related = defaultdict(list)
    for record in read_stored_responses(
        database, {response_id for _, response_id in open_questions.values()}
    ):
        related[record.stored_response].append(record)
    return [
        _charge(one, related[open_questions[one.id]]) if one.id in open_questions else one for one in page
    ]


def _charge(record: Record, related: list[Record]) -> Record:
    """`related` are all the requests about its response, oldest first."""
    creations = [one for one in related if not one.is_fetch and one.certainty is not Certainty.FREE]
    if not (fetches := [one for one in related if one.is_fetch and one.charges]):
        return record
    if record.id != (creations or fetches)[0].id:
        return (
            structs.replace(record, certainty=Certainty.FREE, caveat=None, charges=())
            if record.is_fetch
            else record
        )
    best = min([*fetches, record] if record.charges else fetches, key=_rank)
    if not creations:  # it may have been billed and pruned, or may stand in the ledger of another gateway
        best = structs.replace(best, certainty=Certainty.UNVERIFIED, caveat=Caveat.NO_CREATION)
    return structs.replace(record, certainty=best.certainty, caveat=best.caveat, charges=best.charges)


def _rank(record: Record) -> tuple[int, int]:
    return _BEST_FIRST.index(record.certainty), -sum(charge.output_tokens for charge in record.charges)
