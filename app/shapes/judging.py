"""Decides which shape a response falls under, and whether it can be marked. It changes nothing."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from ..usage.buckets import INPUT, Counts, format_inputs, has_cache_activity, keep_counts
from ..usage.litellm import VERSION_HEADER, GetHeader, may_be_estimate
from ..usage.message_metering import list_entries
from ..usage.request import Requested
from ..usage.verdicts import Outcome, Reported, Verdict, apply_treatment
from .catalog import BUILT_IN, SHORTEST_DOUBTED_BYTES, Catalog, ShapeInForce
from .model import Route
from .traits import list_differences

MOST_BYTES_PER_TOKEN = 20  # real text has about 4


class ShapeMatch(Struct, frozen=True, gc=False):
    """The shapes in force when a response began. A stream finishes under them, whatever happens meanwhile."""

    catalog: Catalog
    suspended: Mapping[str, Verdict]  # the shapes that are withdrawn or drifting, by id
    requested: Requested
    route: Route | None
    get_header: GetHeader
    candidates: Sequence[ShapeInForce]  # the route's shapes whose pins fit

    @property
    def may_mark(self) -> bool:
        """True if some shape could apply, judging by the request and the headers before the body is read."""
        if self._is_under_built_in():
            return True
        if self.requested.special_features or not self.route:
            return False
        return bool(self.candidates or self.catalog.find_for_deployment(self.route, self.get_header))

    def judge(self, reported: Reported, counts: Counts) -> Verdict:
        """Return the verdict on a response: its corrected counts, or why it can't be marked.

        The checks run in the order of the documented outcomes.
        """
        if self._is_under_built_in():
            return apply_treatment(counts, BUILT_IN.treatment, BUILT_IN.name)
        shape = self.select(reported)
        if isinstance(shape, Verdict) and shape.outcome is Outcome.NO_SHAPE:
            return shape
        # Such a request may get an answer with other traits, and measuring again would not help.
        if features := self.requested.special_features:
            reason = f"{self.route} was measured without {features[0]!r}"
            if (
                isinstance(shape, ShapeInForce)
                and _was_searched_by_vendor(features, reported)
                and self._judge_counts(shape, reported, counts).buckets
            ):  # it is billed by the shape, though it is not marked
                return Verdict(Outcome.UNMEASURED_REQUEST, reason, None, shape.treatment, shape.id)
            return Verdict(Outcome.UNMEASURED_REQUEST, reason)
        return shape if isinstance(shape, Verdict) else self._judge_counts(shape, reported, counts)

    def _judge_counts(self, shape: ShapeInForce, reported: Reported, counts: Counts) -> Verdict:
        """Return the counts as the shape corrects them, unless it is suspended or the usage is in doubt."""
        if suspension := self.suspended.get(shape.id):
            return suspension
        if key := _find_unmeasured_key(shape, reported):
            return Verdict(Outcome.UNMEASURED_USAGE, f"{shape.name} was measured without {key!r:.80}")
        if reported.is_final:
            doubt = self._find_doubt(shape, reported, counts)
            if doubt:
                return Verdict(Outcome.DOUBTED, f"{shape.name}: {format_inputs(counts)} {doubt}")
        return apply_treatment(counts, shape.treatment, shape.name, shape.id)

    def _is_under_built_in(self) -> bool:
        """Return whether the upstream is Anthropic's API, and no measured shape may apply instead."""
        catalog = self.catalog
        if not catalog.has_built_in:
            return False
        if not self.route:  # the model is unreadable, so any measured shape might apply
            return not catalog.measured
        return not catalog.covers(self.route)

    def select(self, reported: Reported) -> ShapeInForce | Verdict:
        """Return the shape whose pins and traits fit the response, or a verdict that says why none does."""
        if not self.route:
            return Verdict(Outcome.NO_SHAPE, "the request's model could not be read")
        changes = []
        for shape in self.candidates:
            if not shape.traits:
                return shape
            differences = list_differences(shape.traits, reported)
            if not differences:
                return shape
            changes.append(differences)
        if stand_in := self._find_stand_in(self.route, reported):
            return stand_in
        if changes:
            fewest = min(changes, key=len)
            return Verdict(Outcome.UPSTREAM_CHANGED, "; ".join(fewest))
        if self.catalog.covers(self.route):
            return Verdict(Outcome.UPSTREAM_CHANGED, self.catalog.explain_pins(self.route, self.get_header))
        return Verdict(Outcome.NO_SHAPE, f"nothing is measured for {self.route}")

    def _find_stand_in(self, route: Route, reported: Reported) -> ShapeInForce | None:
        """Return the shape of another model that really served the response, or None.

        That happens after a fallback, and on a wildcard route.
        """
        measured_here = self.catalog.find_for_deployment(route, self.get_header)
        if not measured_here:
            return None
        if model := self.catalog.find_fallback_model(route.model, self.get_header):
            # After a fallback, LiteLLM may give the response the name of either model.
            for shape in self.catalog.find(route._replace(model=model), self.get_header):
                if not (shape.traits and list_differences(shape.traits, reported, heeds_model=False)):
                    return shape
        # All models of a wildcard route share one deployment id, so the id alone identifies no shape.
        fitting = [
            shape
            for shape in measured_here
            if shape.traits and shape.traits.model and not list_differences(shape.traits, reported)
        ]
        return fitting[0] if len({shape.treatment for shape in fitting}) == 1 else None

    def _find_doubt(self, shape: ShapeInForce, reported: Reported, counts: Counts) -> str | None:
        """Return why counts without cache activity may be LiteLLM's own estimate, or None if they seem real.

        When its backend reports nothing, LiteLLM sends a count of its own, with no cache buckets.
        """
        if has_cache_activity(counts):
            return None
        size = self.requested.prompt_bytes
        cacheable = self.requested.cacheable_bytes
        is_cached = cacheable >= shape.caches_prefix_from_bytes or size >= shape.caches_prompt_from_bytes
        # After a compaction, only its own entry may show the cache's use.
        if is_cached and not any(map(has_cache_activity, list_entries(reported.usage or {}))):
            return "shows no cache activity, though the probes show that such a prompt is cached"
        # LiteLLM estimates only in streams, and leaves the system prompt out.
        if reported.start_usage is None or not self.get_header(VERSION_HEADER):
            return None
        is_too_few = size > max(counts[INPUT] * MOST_BYTES_PER_TOKEN, SHORTEST_DOUBTED_BYTES)
        if is_too_few and may_be_estimate(reported):
            return f"is too few tokens for a prompt of {size:,} bytes"
        return None


def _was_searched_by_vendor(features: Sequence[str], reported: Reported) -> bool:
    """Return whether the only special feature was web search, and the vendor itself counted the searches.

    A proxy that searches by itself reports only its last call, and no count of searches.
    """
    tools = (reported.usage or {}).get("server_tool_use")
    only_searches = all(feature.startswith("web_search_20") for feature in features)
    return only_searches and "web_search_requests" in keep_counts(tools)


def _find_unmeasured_key(shape: ShapeInForce, reported: Reported) -> str | None:
    """Return a usage key that the shape was not measured with and that prevents marking, or None."""
    usage = reported.usage or {}
    if not (unknown := usage.keys() - shape.allowed_keys):
        return None
    start = usage if reported.start_usage is None else reported.start_usage
    # At a stream's end the marker has been sent. It is taken back only for a new count of cached tokens.
    return min((key for key in unknown if key in start or ("cache" in key and usage[key])), default=None)
