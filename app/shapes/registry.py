"""The shapes in force for one upstream. This is the only place where they change."""

import logging
from collections import defaultdict
from collections.abc import Callable

from ..usage.buckets import CREATION, READ, count_fresh, has_prompt, keep_counts
from ..usage.litellm import GetHeader
from ..usage.request import Requested
from ..usage.verdicts import Mode, Outcome, Reported, Verdict
from .catalog import Catalog, ShapeInForce
from .drift import SUSPICIOUS_RUN, DriftWatch
from .judging import ShapeMatch
from .model import Route

_DRIFT = f"{SUSPICIOUS_RUN} responses in a row looked as if it were folded"

logger = logging.getLogger(__name__)


class Registry:
    """One upstream's catalog, and which of its shapes are withdrawn or suspected of drift."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        # Open responses keep the dict that they began with, so it is replaced and never changed.
        self._suspended: dict[str, Verdict] = {}
        self._watches: dict[tuple[str, str], DriftWatch] = defaultdict(DriftWatch)
        # Called for each response that was judged by a shape in force.
        self.on_verdict: Callable[[Verdict], None] = lambda _: None

    def match(self, requested: Requested, mode: Mode, get_header: GetHeader) -> ShapeMatch:
        """Return the shapes that may apply to a response that is beginning, by its request and headers."""
        route = None if requested.model is None else Route(requested.model, mode, requested.thinking)
        candidates = self.catalog.find(route, get_header) if route else ()
        return ShapeMatch(self.catalog, self._suspended, requested, route, get_header, candidates)

    def observe(self, verdict: Verdict, reported: Reported) -> None:
        """Learn from one finished response: withdraw its shape if contradicted, or else watch for drift.

        It then passes the verdict to `on_verdict`. It does nothing if the shape is unknown or withdrawn, or
        if the request was of a kind that is not measured.
        """
        shape = self.catalog.measured.get(verdict.shape_id or "")
        if shape is None or (self._suspended and self.is_withdrawn(shape.id)):
            return
        if verdict.outcome is Outcome.UNMEASURED_REQUEST:  # its counts add up several prompts
            return
        if verdict.contradicts_shape:
            logger.warning("withdrew a shape, which must be measured again: %s", verdict.reason)
            self.withdraw(shape.id)
        elif reported.is_final:
            self._watch_for_drift(shape, reported)
        self.on_verdict(verdict)

    def withdraw(self, shape_id: str) -> None:
        """Stop marking responses with this shape, because one has contradicted it."""
        if shape := self.catalog.measured.get(shape_id):
            self._suspend(shape, Outcome.WITHDRAWN, "failed on an earlier response")

    def is_withdrawn(self, shape_id: str) -> bool:
        suspension = self._suspended.get(shape_id)
        return suspension is not None and suspension.outcome is Outcome.WITHDRAWN

    def list_withdrawn(self) -> set[str]:
        return set(filter(self.is_withdrawn, self._suspended))

    def count_withdrawn(self) -> int:
        return len(self.list_withdrawn())

    def end_withdrawal(self, shape_id: str) -> None:
        """Put a withdrawn shape back in force, and forget any signs of drift."""
        self._resume(shape_id)
        self.end_suspicion(shape_id)

    def end_suspicion(self, shape_id: str) -> None:
        """Forget a shape's signs of drift, since probes have confirmed it. A withdrawal stays."""
        for bucket in (CREATION, READ):
            self._watches.pop((shape_id, bucket), None)
        if not self.is_withdrawn(shape_id):
            self._resume(shape_id)

    def replace(self, catalog: Catalog) -> None:
        """Switch to a new catalog. A shape that it holds unchanged stays withdrawn if it was."""
        self.catalog = catalog
        self._suspended = {key: one for key, one in self._suspended.items() if key in catalog.measured}
        for key in [key for key in self._watches if key[0] not in catalog.measured]:
            del self._watches[key]

    def restore(self) -> None:
        """Forget every withdrawal and every suspicion of drift, in this process."""
        self._suspended = {}
        self._watches.clear()

    def _watch_for_drift(self, shape: ShapeInForce, reported: Reported) -> None:
        """Suspend the shape while an excluded bucket looks folded, and resume it when that ends."""
        counts = keep_counts(reported.usage)
        if not has_prompt(counts):
            return
        fresh = count_fresh(counts, shape.treatment)
        if fresh < 0:
            return
        suspect = None
        for bucket, counting in zip((CREATION, READ), shape.treatment, strict=True):
            if counting == "excluded":
                watch = self._watches[shape.id, bucket]
                watch.observe(fresh, counts.get(bucket, 0))
                suspect = bucket if watch.is_suspected else suspect
        if suspect and shape.id not in self._suspended:
            self._suspend(shape, Outcome.UPSTREAM_CHANGED, f"excludes {suspect}, but {_DRIFT}")
        elif not suspect and shape.id in self._suspended:
            self._resume(shape.id)

    def _resume(self, shape_id: str) -> None:
        """Let a suspended shape mark responses again."""
        self._suspended = {key: one for key, one in self._suspended.items() if key != shape_id}

    def _suspend(self, shape: ShapeInForce, outcome: Outcome, why: str) -> None:
        """Make responses under this shape pass unmarked, with this outcome and reason."""
        self._suspended = self._suspended | {
            shape.id: Verdict(outcome, f"{shape.name} {why}", shape_id=shape.id)
        }
