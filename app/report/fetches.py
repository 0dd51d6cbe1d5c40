"""Charges a stored response once, though every fetch of it repeats its usage.

The request that created the response bears the charges: its own if they are whole, and otherwise a fetch's.
If the ledger lacks that request, the first fetch bears them. Every other fetch is free. None of this depends
on the period, so the reports of two months never charge the same response.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain

from msgspec import structs

from ..ledger.database import Database
from ..ledger.schema import DAY_US
from ..ledger.totals import Single, Span, find_last_start, list_fetched_creations, read_fetches
from ..usage.buckets import COUNTS
from ..usage.charges import Certainty

# That request may have been pruned, or may stand in the ledger of another gateway.
NO_CREATION = "the request that created the response is not in the ledger, and may be on another bill"

_BEST_FIRST = (Certainty.EXACT, Certainty.PARTIAL, Certainty.UNVERIFIED)
_INCOMPLETE = (Certainty.UNKNOWN, Certainty.PARTIAL)
_PARTS = ("cache_write_1h_tokens", "cache_write_12h_tokens", "web_search_requests")
_NO_CHARGES = dict.fromkeys((*COUNTS, *_PARTS, "prompt_tokens", "call_count"), 0) | {
    "calls": "",
    "caveat": "",
}
_BILL = (*_NO_CHARGES, "certainty", "model", "terms")

Response = tuple[str, str]  # the upstream and the response's id


class Fetches:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._created: set[int] = set()  # hashes of responses, which take less room
        self._first_fetches: dict[Response, Single] = {}  # of responses with no creation so far

    def settle(self, singles: list[Single]) -> Iterator[Single]:
        """Takes a span's requests, and gives them as they are billed. It holds some back."""
        fetches = self._read_fetches(one for one in singles if one.response_id and _may_take_charges(one))
        for request in sorted(singles, key=lambda one: (one.started_us, one.id)):
            response = _name_response(request)
            is_first = bool(request.response_id) and hash(response) not in self._created
            if request.is_fetch:
                if is_first and request.call_count and response not in self._first_fetches:
                    self._first_fetches[response] = request
                else:
                    yield _make_free(request)
                continue
            if is_first:
                self._created.add(hash(response))
                if early_fetch := self._first_fetches.pop(response, None):  # two replicas' clocks differ
                    yield _make_free(early_fetch)
            yield _take_charges(request, fetches[response]) if is_first and response in fetches else request

    def finish(self, period: Span) -> Iterator[Single]:
        """Gives the fetches that were held back, after a search for their creations outside the period."""
        fetches = self._read_fetches(self._first_fetches.values())
        for response, all_fetches in fetches.items():
            if any(one.started_us < period.start_us for one in all_fetches):
                yield _make_free(self._first_fetches.pop(response))
        for span in chain([Span(period.end_us, period.end_us + DAY_US)], self._walk_back(period.start_us)):
            if not self._first_fetches:
                break
            for response in list_fetched_creations(self._database, span):
                if fetch := self._first_fetches.pop(response, None):
                    yield _make_free(fetch)
        for response, fetch in self._first_fetches.items():
            charged = _take_charges(fetch, fetches.get(response, [fetch]))
            yield structs.replace(charged, certainty=Certainty.UNVERIFIED.value, caveat=NO_CREATION)

    def _walk_back(self, end_us: int) -> Iterator[Span]:
        while (last := find_last_start(self._database, Span(0, end_us))) is not None:
            yield Span(last - DAY_US, end_us)
            end_us = last - DAY_US

    def _read_fetches(self, requests: Iterable[Single]) -> dict[Response, list[Single]]:
        ids_by_upstream, found = defaultdict(set), defaultdict(list)
        for request in requests:
            ids_by_upstream[request.upstream].add(request.response_id)
        for upstream, response_ids in ids_by_upstream.items():
            for fetch in read_fetches(self._database, upstream, list(response_ids)):
                found[_name_response(fetch)].append(fetch)
        return found


def _name_response(request: Single) -> Response:
    return request.upstream, request.response_id


def _may_take_charges(request: Single) -> bool:
    return not request.is_fetch and request.certainty in _INCOMPLETE


def _take_charges(request: Single, fetches: list[Single]) -> Single:
    best = min(fetches, key=lambda one: (_rank(one.certainty), -one.output_tokens, one.started_us))
    if request.call_count and _rank(request.certainty) < _rank(best.certainty):
        return request
    return structs.replace(request, **{name: getattr(best, name) for name in _BILL})


def _rank(certainty: str) -> int:
    return _BEST_FIRST.index(certainty) if certainty in _BEST_FIRST else len(_BEST_FIRST)


def _make_free(fetch: Single) -> Single:
    return structs.replace(fetch, **_NO_CHARGES, certainty=Certainty.FREE.value)
