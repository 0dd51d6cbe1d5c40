"""Drives the usage core directly."""

from usage_gateway.usage.buckets import Treatment
from usage_gateway.usage.outcomes import Outcome, Rule, Verdict

NO_SHAPE = Verdict(Outcome.NO_SHAPE, "nothing is measured")


def rule(creation="folded", read="excluded", **fields):
    return Rule("the shape", Treatment(creation, read), **fields)


def feed(reader, chunks):
    return b"".join(map(reader.feed, chunks)) + reader.finish()


def whole(body):
    return [body]


def byte_by_byte(body):
    return [body[index : index + 1] for index in range(len(body))]


def cut(body, positions):
    edges = [0, *sorted(position % (len(body) + 1) for position in positions), len(body)]
    return [body[start:end] for start, end in zip(edges, edges[1:], strict=False) if end > start]  # noqa: RUF007
