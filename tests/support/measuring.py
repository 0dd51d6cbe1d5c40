"""Simulated upstreams for `measure`, reached in process."""

import asyncio
import itertools
import json
import uuid
from dataclasses import dataclass
from operator import mul

import httpx

from usage_gateway.demo.simulator import Simulator, fold
from usage_gateway.measuring.probes.driver import Job, list_routes, run_job
from usage_gateway.measuring.probes.fit import Declaration
from usage_gateway.measuring.probes.sender import ProbeSender
from usage_gateway.usage.request import read_request

from . import wire
from .core import URL, load_registry, pass_through
from .wire import CREATION, MARKER_KEY, MODEL

ROUTES = set(itertools.product(["json", "stream"], [False, True]))


class Front(Simulator):
    """Hands each request to `pick()`, unless `intercept` answers it first."""

    url = URL

    def answer(self, path, request):
        self.requests.append(request)
        if response := self.intercept(request):
            return response
        self.member = self.pick()
        return self.member.answer(path, request)

    def show(self, path):
        return self.pick().show(path)

    async def __call__(self, scope, receive, send):
        self.request_headers = dict(scope["headers"])
        await super().__call__(scope, receive, send)

    def put(self, *members, intercept=lambda request: None, pick=None):
        self.requests, self.intercept = [], intercept
        self.pick = pick or itertools.cycle(members).__next__
        return self


def connect(app):
    """A transport with less overhead than httpx's for ASGI, since the tests send thousands of probes."""

    async def handle(request):
        app.request_headers = {name.lower(): value for name, value in request.headers.raw}
        if request.method == "GET":
            response = app.show(request.url.path)
        else:
            response = app.answer(request.url.path, json.loads(request.content))
        return httpx.Response(
            response.status_code, headers=response.raw_headers, content=await read(response)
        )

    return httpx.MockTransport(handle)


async def read(response):
    return (
        response.body
        if hasattr(response, "body")
        else b"".join([one async for one in response.body_iterator])
    )


def drive(app, routes=None, hooks=None, on_file=(), **word):
    """Measures one model with the driver alone."""

    async def run():
        async with httpx.AsyncClient(transport=connect(app)) as client:
            job = Job(routes or list_routes(MODEL), on_file, Declaration(**word))
            return await run_job(ProbeSender(client, URL, {}, hooks), job)

    return asyncio.run(run())


def load(path):
    return json.loads(path.read_text())["shapes"] if path.exists() else []


def build_block(words, is_cacheable=True):
    block = {"type": "text", "text": uuid.uuid4().hex + " word" * words}
    return block | {"cache_control": {"type": "ephemeral"}} if is_cacheable else block


async def is_marked(front, registry, request):
    """Puts one answer through the serving code. Fails if a marked count is not the truth."""
    response, mode = front.answer("/v1/messages", request), "stream" if request["stream"] else "json"
    requested = read_request(json.dumps(request).encode())
    chunks = [await read(response)]
    output = pass_through(mode, registry, chunks, requested=requested, headers=response.headers).output
    usage = wire.merge(output) if mode == "stream" else json.loads(output)["usage"]
    assert MARKER_KEY not in usage or wire.counts(usage) == front.member.last_truth
    return MARKER_KEY in usage


def marks(front, path, system):
    return asyncio.run(is_marked(front, load_registry(front.url, load(path)), wire.request(system=system)))


def find_marked_routes(front, path):
    """Serves cold, warm, mixed and uncached prompts on each route."""
    registry, marked = load_registry(front.url, load(path)), {route: set() for route in ROUTES}

    async def serve():
        for mode, thinking in sorted(ROUTES):
            first, second = build_block(4500), build_block(700)
            extra = {"thinking": {"type": "adaptive"}} if thinking else {}
            for system in ([first], [first], [first], [first, second], []):
                request = wire.request(mode == "stream", system=system, **extra)
                marked[mode, thinking].add(await is_marked(front, registry, request))

    asyncio.run(serve())
    assert all(len(answers) == 1 for answers in marked.values())
    return {route for route, answers in marked.items() if True in answers}


def when(condition, then, otherwise=None):
    return lambda truth, request: (then if condition(request) else otherwise or fold(CREATION))(
        truth, request
    )


def altered(change, base=(CREATION,)):
    return lambda truth, request: change(fold(*base)(truth, request))


def dropping(*keys, base=(CREATION,)):
    return altered(lambda usage: {key: n for key, n in usage.items() if key not in keys}, base)


def doubling(*keys, base=(CREATION,)):
    return altered(lambda usage: {key: n * (2 if key in keys else 1) for key, n in usage.items()}, base)


def is_stream(request):
    return request["stream"]


def is_adaptive(request):
    return request.get("thinking", {}).get("type") == "adaptive"


@dataclass
class Pricing(Simulator):
    """As LiteLLM 1.88.6: it names no model, and states a cost only on Chat Completions."""

    dollars_per_million: float = 0

    def answer(self, path, request):
        response = super().answer(path, request)
        if self.dollars_per_million and path == "/v1/chat/completions":
            response.headers["x-litellm-response-cost"] = str(self.price(self.last_truth))
        return response

    def price(self, truth):
        weights = (1, 1, 0.1, 5)
        return self.dollars_per_million * sum(map(mul, weights, truth)) / 10**6


def deployment(name, report=None, version="1.88.6", **fields):
    headers = {"x-litellm-version": version, "x-litellm-model-id": name}
    return Pricing(report or fold(CREATION), headers=headers, **fields)
