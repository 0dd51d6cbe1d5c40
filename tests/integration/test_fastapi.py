"""The gateway is a plain FastAPI app: routes and middleware can be added to it."""

import time

import httpx
import pytest

from tests.support import wire
from tests.support.core import load_registry
from tests.support.sockets import chunk, head
from usage_gateway.config.settings import Settings
from usage_gateway.server.app import create_app, create_gateway
from usage_gateway.wire.background import run_server
from usage_gateway.wire.server import Server


@pytest.fixture
def app(upstream):
    shapes = load_registry(upstream.url, wire.both_modes(upstream.url))
    return create_app(create_gateway(Settings(upstream=upstream.url), shapes))


def test_a_route_can_be_added(app):
    @app.get("/teams/{number}")
    def read_team(number: int):
        return {"team": number}

    with run_server(Server(app, 1)) as url:
        assert httpx.get(f"{url}/teams/7").json() == {"team": 7}
        assert httpx.get(f"{url}/teams/seven").status_code == 422
        assert httpx.get(f"{url}/other").json()["error"]["message"].startswith("usage-gateway")


def test_middleware_sees_every_chunk_of_a_stream(app, upstream):
    class Shouting:
        def __init__(self, app):
            self.app = app

        async def __call__(self, scope, receive, send):
            async def shout(message):
                await send(message | {"body": message.get("body", b"").replace(b"quiet", b"LOUD")})

            await self.app(scope, receive, shout)

    def play(call):
        usage = wire.usage("9/5/-")
        call.send(head("stream") + chunk(wire.start(usage)))
        for event in (*[wire.text("quiet")] * 3, wire.delta(usage), wire.STOP, b""):
            time.sleep(0.01)
            call.send(chunk(event))

    app.add_middleware(Shouting)
    upstream.play(play)
    with run_server(Server(app, 1)) as url:
        body = httpx.post(f"{url}/v1/messages", json=wire.request(stream=True)).content
    assert (body.count(b"LOUD"), wire.counts(wire.merge(body))) == (3, (4, 5, 0, 2))
