from tests.support import wire
from tests.support.core import URL
from usage_gateway.measuring.changes import apply_results
from usage_gateway.measuring.probes.answers import get_deployment
from usage_gateway.measuring.probes.results import RouteResult
from usage_gateway.shapes.model import Shape

VERSION = "x-litellm-version"
ID = "x-litellm-model-id"


def build_shape(headers, **fields):
    return Shape(**wire.shape(URL, headers=headers, **fields))


def measured(shape):
    return RouteResult(shape.route, "measured", None, get_deployment(shape), shape)


def list_kinds(update):
    return [change.kind for change in update.changes]


def test_nothing_is_pruned_on_a_route_where_something_failed():
    old = build_shape({ID: "a"})
    new = build_shape({ID: "b"})
    failed = RouteResult(new.route, "failed", "a fallback answered", ((ID, "c"),))
    assert apply_results([old], URL, [measured(new), failed], prune=True).shapes == [old, new]
    assert apply_results([old], URL, [measured(new)], prune=True).shapes == [new]


def test_a_rival_of_a_new_shape_goes_so_that_the_file_still_loads():
    old = build_shape({ID: "a"}, creation="excluded")
    new = build_shape({VERSION: "1"})
    update = apply_results([old], URL, [measured(new)])
    assert (update.shapes, list_kinds(update)) == ([new], ["removed", "added"])


def test_a_loosely_pinned_shape_goes_if_it_covers_answers_that_were_refused():
    loose = build_shape({VERSION: "1"})
    other = build_shape({VERSION: "2"})
    refused = RouteResult(loose.route, "refused", "reads lost", ((ID, "a"), (VERSION, "1")))
    assert apply_results([loose, other], URL, [refused]).shapes == [other]


def test_a_rejected_request_removes_nothing():
    old = build_shape({}, thinking=True)
    update = apply_results([old], URL, [RouteResult(old.route, "rejects_thinking", "no")])
    assert (update.shapes, update.changes) == ([old], [])
