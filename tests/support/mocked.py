"""The gateway in process, with respx where the upstream would be."""

import httpx
import respx

from usage_gateway.config.settings import Settings
from usage_gateway.server.app import create_app, create_gateway

from .core import load_registry

UPSTREAM = "http://llm.test"


class MockedGateway:
    def __init__(self, shapes=(), **flags):
        has_upstream = any(name.endswith("upstream") for name in flags)
        settings = Settings(**({} if has_upstream else {"upstream": UPSTREAM}) | flags)
        self.router = respx.Router(assert_all_called=False)
        self.shapes = load_registry(settings.anthropic_url, shapes)
        self.gateway = create_gateway(
            settings, self.shapes, lambda _: httpx.MockTransport(self.router.async_handler)
        )
        self.records, self.sent = [], []
        self.gateway.consumers.append(self.records.append)
        self.app = create_app(self.gateway)
        self.client = httpx.AsyncClient(transport=httpx.ASGITransport(self.app), base_url="http://gateway")

    @property
    def record(self):
        return self.records[-1]

    async def relay(self, path, request, body, media_type="application/json", status=200, headers=None):
        """Send `request`, with the upstream answering `body`."""
        headers = ({"content-type": media_type} if media_type else {}) | (headers or {})
        self.router.post(path=path).respond(status, content=body, headers=headers)
        return await self.client.post(path, json=request)

    async def call(self, path, body):
        """Returns the bytes that were sent, also if the response was left unfinished."""
        sent = self.sent

        async def receive():
            return {"type": "http.request", "body": body}

        async def send(message):
            sent.append(message.get("body", b""))

        scope = {"type": "http", "method": "POST", "path": path, "raw_path": path.encode()}
        await self.app(scope | {"query_string": b"", "headers": []}, receive, send)
        return b"".join(sent)
