"""The gateway in process, with respx where the upstream would be."""

from dataclasses import dataclass, field

import httpx
import respx

from usage_gateway.server import create_app, create_gateway
from usage_gateway.settings import Settings
from usage_gateway.usage.catalog import Catalog
from usage_gateway.usage.shapes import parse_shapes

from .wire import shapes_file

UPSTREAM = "http://llm.test"


@dataclass
class Records:
    finished: list = field(default_factory=list)

    def open_stream(self):
        pass

    def finish(self, record):
        self.finished.append(record)


class MockedGateway:
    def __init__(self, shapes=(), **flags):
        settings = Settings(**(flags or {"upstream": UPSTREAM}))
        self.router = respx.Router(assert_all_called=False)
        self._records = Records()
        gateway = create_gateway(settings, self._records, httpx.MockTransport(self.router.async_handler))
        gateway.catalog = Catalog(settings.anthropic_url, parse_shapes(shapes_file(list(shapes))))
        self.client = httpx.AsyncClient(
            transport=httpx.ASGITransport(create_app(gateway)), base_url="http://gateway"
        )

    @property
    def record(self):
        return self._records.finished[-1]

    async def relay(self, path, request, body, media_type="application/json", status=200, headers=None):
        """Send `request`, with the upstream answering `body`."""
        headers = {"content-type": media_type} | (headers or {})
        self.router.post(path=path).respond(status, content=body, headers=headers)
        return await self.client.post(path, json=request)
