"""Drives the usage core directly."""

from types import SimpleNamespace

from usage_gateway.shapes.catalog import Catalog
from usage_gateway.shapes.format import parse_shapes
from usage_gateway.shapes.registry import Registry
from usage_gateway.usage.filters import Ending
from usage_gateway.usage.message import MessageFilter
from usage_gateway.usage.request import Requested
from usage_gateway.usage.stream import StreamFilter

from . import wire

URL = "http://llm.test"


def load_registry(upstream, shapes):
    return Registry(Catalog(upstream, parse_shapes(wire.shapes_file(list(shapes)))))


def measured(creation="folded", read="excluded", **fields):
    """A registry with one shape for JSON and one for streams."""
    return load_registry(URL, wire.both_modes(URL, creation=creation, read=read, **fields))


def unmeasured():
    return load_registry(URL, [])


def create_filter(mode, shapes, limit=10**9, requested=None, headers=None, **options):
    terms = shapes.match(requested or Requested(wire.MODEL), mode, (headers or {}).get)
    kind = MessageFilter if mode == "json" else StreamFilter
    return kind(terms.judge, may_mark=terms.may_mark, has_room=lambda size: size <= limit, **options)


def feed(body_filter, chunks, ending=Ending.CLEAN):
    output = b"".join(body_filter.feed(chunk).output for chunk in chunks)
    last = body_filter.close(ending)
    reading = last.reading
    return SimpleNamespace(
        output=output + last.output,
        must_abort=last.must_abort,
        verdict=reading.verdict,
        metered=reading.metered,
        is_whole=reading.is_whole,
        reported=reading.reported,
    )


def pass_through(mode, shapes, chunks, ending=Ending.CLEAN, **options):
    """As the proxy does: filter a Messages body, and let the shapes learn from it."""
    result = feed(create_filter(mode, shapes, **options), chunks, ending)
    shapes.observe(result.verdict, result.reported)
    return result


def whole(body):
    return [body]


def byte_by_byte(body):
    return [body[index : index + 1] for index in range(len(body))]


def cut(body, positions):
    edges = [0, *sorted(position % (len(body) + 1) for position in positions), len(body)]
    return [body[start:end] for start, end in zip(edges, edges[1:], strict=False) if end > start]  # noqa: RUF007
