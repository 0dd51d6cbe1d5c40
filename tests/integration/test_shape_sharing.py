"""The loops that bring a gateway its shapes: from the ledger, and from the file."""

import asyncio
from contextlib import AsyncExitStack
from unittest import mock

import pytest

from tests.support import wire
from tests.support.ledgers import fill_ledger
from tests.support.process import shapes_file, wait_until
from usage_gateway.config.settings import Settings
from usage_gateway.server import shape_reload, shape_sync
from usage_gateway.usage.verdicts import Outcome, Reported, Verdict

pytestmark = pytest.mark.anyio

URL = "http://127.0.0.1:1"


@pytest.fixture
def settings(tmp_path):
    (tmp_path / "shapes.json").write_bytes(shapes_file(wire.both_modes(URL)))
    return Settings(upstream=URL, shapes=tmp_path / "shapes.json")


async def test_a_withdrawal_reaches_a_gateway_that_is_marking_between_two_idle_rounds(
    settings, tmp_path, monkeypatch
):
    monkeypatch.setattr(shape_sync, "ROUND_SECONDS", 600)
    fill_ledger(ledger := tmp_path / "ledger.db", [])
    async with AsyncExitStack() as stack:
        gateways = [shape_reload.ShapesInForce(settings) for _ in range(3)]
        for shapes in gateways:
            await stack.enter_async_context(shape_sync.ShapeSync(URL, shapes, ledger).run())
        finder, marking, idle = (shapes.registry for shapes in gateways)
        shape_id = next(iter(finder.catalog.measured))
        marking.observe(Verdict(Outcome.NORMALIZED, shape_id=shape_id), Reported())
        await asyncio.sleep(0.02)
        finder.observe(
            Verdict(Outcome.UPSTREAM_CHANGED, shape_id=shape_id, contradicts_shape=True), Reported()
        )
        await asyncio.to_thread(wait_until, lambda: marking.is_withdrawn(shape_id))
        assert not idle.is_withdrawn(shape_id)


async def test_the_file_is_still_followed_after_an_unexpected_exception(settings, monkeypatch, caplog):
    monkeypatch.setattr(shape_reload, "POLL_SECONDS", 0.01)
    shapes = shape_reload.ShapesInForce(settings)
    async with shapes.run():
        with mock.patch.object(shape_reload, "load_shapes", side_effect=TypeError("planted")):
            settings.shapes.write_bytes(b"changed")
            await asyncio.to_thread(wait_until, lambda: "planted" in caplog.text)
        settings.shapes.write_bytes(shapes_file([]))
        await asyncio.to_thread(wait_until, lambda: not shapes.known.on_file)
