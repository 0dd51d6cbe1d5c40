"""The FastAPI app: its routes and its lifespan."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from functools import partial
from typing import Any, TypeAlias

import httpx
from fastapi import FastAPI
from fastapi.responses import JSONResponse
from starlette.routing import Route

from ..config.settings import Settings
from ..proxy.apis import ENDPOINTS, Api
from ..proxy.exchange import Proxy
from ..proxy.gateway import Gateway
from ..proxy.refusals import explain_refusal
from ..proxy.upstream import Upstream
from ..shapes.registry import Registry
from ..wire.client import EXPLAINER
from ..wire.transport import UpstreamTransport

CHECK_METHODS = ["GET", "HEAD", "OPTIONS"]  # load balancers differ

# Something that runs beside the requests. It is entered before the first, and left after the last.
Service: TypeAlias = AbstractAsyncContextManager[object]


def create_gateway(
    settings: Settings,
    shapes: Registry,
    connect: Callable[[str], httpx.AsyncBaseTransport] = UpstreamTransport,
) -> Gateway:
    """Return a `Gateway` with the upstreams that the settings name, and no ledger or log yet.

    Each API's URL is spelt as its SDK's `base_url`: Anthropic's without `/v1`, and OpenAI's with it.
    """
    v1_urls = {
        Api.ANTHROPIC: settings.anthropic_url and f"{settings.anthropic_url}/v1",
        Api.OPENAI: settings.openai_url,
    }
    by_url = {url: Upstream(url, connect(url), shapes) for url in set(v1_urls.values()) if url}
    root = Upstream(settings.upstream, connect(settings.upstream), shapes, b"") if settings.upstream else None
    return Gateway(settings, {api: by_url[url] for api, url in v1_urls.items() if url}, root)


def create_app(
    gateway: Gateway, services: Sequence[Service] = (), is_draining: Callable[[], bool] = lambda: False
) -> FastAPI:
    """Return the FastAPI app, with the proxy and the health checks. `services` run for its lifespan."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[Mapping[str, Any]]:
        async with AsyncExitStack() as stack:
            for service in (*(upstream.transport for upstream in gateway.list_upstreams()), *services):
                await stack.enter_async_context(service)
            yield {EXPLAINER: partial(explain_refusal, gateway)}

    app = FastAPI(
        lifespan=lifespan,
        openapi_url=None,
        redirect_slashes=False,
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
    )
    # These are raw ASGI routes, so that bodies stream and no header is added or joined.
    proxy = Proxy(gateway)
    app.router.routes += [Route(path, proxy) for path in ENDPOINTS]
    app.router.default = proxy  # it forwards the rest of /v1/, and gives other paths a 404 and a record

    @app.api_route("/healthz", methods=CHECK_METHODS)
    async def report_health() -> JSONResponse:
        return JSONResponse({"status": "ok"})

    @app.api_route("/readyz", methods=CHECK_METHODS)
    async def report_readiness() -> JSONResponse:
        if is_draining():
            return JSONResponse({"status": "draining"}, 503)
        if gateway.ledger and not gateway.ledger.is_writable:
            return JSONResponse({"status": "the ledger can't be written"}, 503)
        return JSONResponse({"status": "ok"})

    return app
