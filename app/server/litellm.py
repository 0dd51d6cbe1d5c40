"""Asks LiteLLM which model each of its deployments is, and whether it estimates counts."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import httpx

from ..proxy.apis import Api
from ..proxy.gateway import Gateway
from ..usage.litellm import (
    COUNTER_IS_OFF,
    DEPLOYMENTS_PATH,
    TOKEN_COUNTER_PATH,
    DeploymentList,
    parse_deployments,
)
from ..wire.transport import UpstreamTransport

REFRESH_SECONDS = 30
TIMEOUT_SECONDS = 20
START_TIMEOUT_SECONDS = 2


@asynccontextmanager
async def follow_deployments(gateway: Gateway, key: str) -> AsyncIterator[None]:
    """Keep LiteLLM's list of deployments up to date in the background, until the block ends.

    The key is for the Messages upstream, and is sent nowhere else.
    """
    url = gateway.upstreams[Api.ANTHROPIC].url

    async def is_counter_off(model: str) -> bool:
        """Ask LiteLLM to count a text, and return whether it says that its token counter is off.

        Without `call_endpoint` it asks no vendor. It would log an error for an unknown model.
        """
        response = await client.post(url + TOKEN_COUNTER_PATH, json={"model": model, "prompt": "hello"})
        return response.status_code == 503 and COUNTER_IS_OFF in response.content

    async def refresh(seconds: float) -> None:
        """Fetch the list within `seconds`. If that fails, drop the old one, which may be out of date."""
        listed = DeploymentList()
        with suppress(httpx.HTTPError, TimeoutError):
            async with asyncio.timeout(seconds):
                response = await client.get(url + DEPLOYMENTS_PATH)
                listed = await asyncio.to_thread(parse_deployments, response.content)
                if listed.first_model:
                    listed = listed._replace(is_counter_off=await is_counter_off(listed.first_model))
        for upstream in gateway.list_upstreams():
            if upstream.url == url:
                upstream.deployments = listed

    async def keep_refreshing() -> None:
        while True:
            await asyncio.sleep(REFRESH_SECONDS)
            await refresh(TIMEOUT_SECONDS)

    headers = {"authorization": f"Bearer {key}"}
    transport = UpstreamTransport(url)
    async with httpx.AsyncClient(
        transport=transport, headers=headers, timeout=None, trust_env=False
    ) as client:
        await refresh(START_TIMEOUT_SECONDS)
        task = asyncio.create_task(keep_refreshing())
        try:
            yield
        finally:
            task.cancel()
