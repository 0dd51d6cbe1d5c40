"""Joins the measuring loop to a gateway. Only a gateway that has the key loads this module."""

from collections.abc import Callable

import httpx

from ..measuring.background import MeasuringLoop
from ..measuring.budget import read_limit
from ..measuring.ledger_store import MeasuringTables
from ..measuring.measurer import Measurer
from ..measuring.probe_records import ProbeRecorder
from ..proxy.apis import Api
from ..proxy.gateway import Gateway
from ..records.record import Record
from ..wire.transport import UpstreamTransport
from .shape_sync import ShapeSync


def create_loop(gateway: Gateway, sync: ShapeSync, is_draining: Callable[[], bool]) -> MeasuringLoop:
    """Return the loop that measures this gateway's upstream, and records its probes in the ledger."""
    writer = gateway.ledger
    upstream = gateway.upstreams[Api.ANTHROPIC]
    secret = gateway.settings.measure_key
    assert writer and sync.ledger and secret

    async def close_row(record: Record) -> None:
        if stored := gateway.write_last(record):
            await stored

    key = secret.get_secret_value()
    headers = {"x-api-key": key, "authorization": f"Bearer {key}"}  # upstreams differ in which they read
    client = httpx.AsyncClient(transport=UpstreamTransport(upstream.url), trust_env=False)
    recorder = ProbeRecorder(upstream, headers, writer.begin, close_row)
    return MeasuringLoop(
        Measurer(client, recorder, sync.ledger, read_limit(gateway.settings)),
        MeasuringTables(upstream.url, sync.get_file_shapes),
        lambda: writer.is_writable and not is_draining(),
        sync.hurry,
    )
