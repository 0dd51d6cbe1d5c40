"""Sends probes. This is all the I/O of measuring, and nothing that leaves here holds a credential."""

import asyncio
from asyncio import sleep
from contextlib import aclosing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import httpx

from ...shapes.model import Route
from .answers import Cause, ProbeAnswer, ProbeFailure
from .prompts import ON_CHAT, Probe, Prompt
from .reading import ProbeExchange, read_answer
from .remedies import TELLING_PATHS, Product, recognize

RETRIES = 5
WAITS_AFTER_ERROR = (0.2, 1)  # seconds; a LiteLLM that has just started may answer its first requests 500
LONGEST_WAIT_SECONDS = 300
PROBE_SECONDS = 600
PAGE_SECONDS = 5
BODY_LIMIT = 4 * 1024 * 1024  # an answer has at most 1,025 tokens

_HEADERS = {"anthropic-version": "2023-06-01", "accept-encoding": "identity", "user-agent": "usage-gateway"}


class Stopped(Exception):
    """Sending this model more probes now is of no use. The message is one line."""


class UpstreamUnreachable(Stopped):
    """No connection can be made."""


class KeyRefused(Stopped):
    """The upstream answered 401 or 403."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class NotAllowed(Stopped):
    """`Hooks.allow` said no."""


class Hooks:
    """Override these to limit and record the probes. A retry is a request like any other."""

    async def allow(self, route: Route, probe: Probe) -> bool:
        """Called before each request, which will cost about `probe.estimated_tokens`."""
        return True

    async def record(self, exchange: ProbeExchange) -> None:
        """Called after each request, also one that failed, but not one that was cancelled."""

    def has_free_writes(self) -> bool:
        """Whether every answer so far came from a model that is known to bill no cache writes."""
        return False


class ProbeProgress:
    """Override these to show the probes."""

    def show_answer(self, route: Route, answer: ProbeAnswer) -> None:
        """Called once for each probe."""

    def show_wait(self, route: Route, seconds: float, why: str) -> None:
        """Called before each wait."""

    def show_end(self, model: str, summary: str) -> None:
        """Called once for each model."""


class ProbeSender:
    def __init__(
        self,
        client: httpx.AsyncClient,
        url: str,
        headers: dict[str, str],
        hooks: Hooks | None = None,
        progress: ProbeProgress | None = None,
    ) -> None:
        """`headers` have lower-case names, and all their values are kept secret."""
        self.url = url
        self._client, self._headers, self.hooks = client, headers, hooks or Hooks()
        self.progress = progress or ProbeProgress()
        self._has_answered = False
        secrets = {part for value in headers.values() for part in (value, value.rpartition(" ")[2]) if part}
        self._secrets = sorted(secrets, key=len, reverse=True)

    async def send(self, route: Route, probe: Probe) -> ProbeAnswer:
        """Raises Stopped, and nothing else."""
        if probe.wait_seconds:
            await self._wait(route, probe.wait_seconds, "no cache read yet")
        answer = await self._ask_patiently(route, probe)
        self.progress.show_answer(route, answer)
        return answer

    async def identify_product(self) -> Product | None:
        for path in TELLING_PATHS:
            with suppress(httpx.HTTPError, TimeoutError):
                page = bytearray()
                response = await self._fetch("GET", path, b"", page, PAGE_SECONDS)
                if product := recognize(response.headers, bytes(page)):
                    return product
        return None

    async def _ask_patiently(self, route: Route, probe: Probe) -> ProbeAnswer:
        exchange = await self._post_past_errors(route, probe)
        for attempt in range(RETRIES):
            if exchange.status not in (429, 529):
                break
            why = f"the upstream answered {exchange.status}"
            seconds = read_retry_after(exchange.headers.get("retry-after", ""), default=2**attempt)
            if seconds > LONGEST_WAIT_SECONDS:
                return ProbeFailure(probe, Cause.OTHER, f"{why}, and asks for {seconds:.0f} s")
            await self._wait(route, seconds, why)
            exchange = await self._post(route, probe)
        # A key may be good for Messages alone.
        if exchange.status in (401, 403) and probe.name not in ON_CHAT:
            sent = ", ".join(self._headers) or "no key; set ANTHROPIC_API_KEY or ANTHROPIC_AUTH_TOKEN"
            refused = "the key" if exchange.status == 401 else f"the key, or its access to {route.model!r},"
            message = f"{self.url} refused {refused} with status {exchange.status} (sent: {sent})"
            raise KeyRefused(message, exchange.status)
        return read_answer(exchange, self._make_safe)

    async def _post_past_errors(self, route: Route, probe: Probe) -> ProbeExchange:
        exchange = await self._post(route, probe)
        for seconds in WAITS_AFTER_ERROR:
            if exchange.status not in (500, 502, 503, 504):
                break
            await self._wait(route, seconds, f"the upstream answered {exchange.status}")
            if probe.prompt.is_cacheable and not probe.is_repeat:
                # The failed request may have filled the cache, and this probe has to find it empty.
                probe = replace(probe, prompt=Prompt(probe.prompt.sentences, is_cacheable=True))
            exchange = await self._post(route, probe)
        return exchange

    async def _post(self, route: Route, probe: Probe) -> ProbeExchange:
        if not await self.hooks.allow(route, probe):
            raise NotAllowed("the budget for probes is spent")
        exchange = ProbeExchange(
            route, probe, datetime.now(UTC), probe.build_body(route), None, httpx.Headers(), b""
        )
        body, is_unreachable = bytearray(), False
        try:
            response = await self._fetch("POST", probe.path, exchange.request_body, body, PROBE_SECONDS)
            exchange = replace(exchange, status=response.status_code, headers=response.headers)
            self._has_answered = True
        except (httpx.HTTPError, httpx.InvalidURL, TimeoutError) as error:
            was_sent = not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
            broken_by = self._make_safe(f"{type(error).__name__}: {error}")
            exchange = replace(exchange, broken_by=broken_by, was_sent=was_sent)
            is_unreachable = not self._has_answered or not was_sent
        exchange = replace(exchange, body=bytes(body))
        await self.hooks.record(exchange)
        if is_unreachable:
            raise UpstreamUnreachable(f"{self.url} can't be reached ({exchange.broken_by})")
        return exchange

    async def _fetch(
        self, method: str, path: str, content: bytes, body: bytearray, seconds: float
    ) -> httpx.Response:
        """Adds the response's body to `body`, so that a caller also has the part before a failure."""
        headers = _HEADERS | ({"content-type": "application/json"} if content else {})
        if path != "/v1/messages" and (key := self._headers.get("x-api-key")):
            headers["authorization"] = f"Bearer {key}"  # as OpenAI's endpoints expect it
        # The client does not build the request, since its sticky cookie would hide the rest of a group.
        request = httpx.Request(
            method,
            self.url + path,
            headers=headers | self._headers,
            content=content,
            extensions={"timeout": httpx.Timeout(None).as_dict()},
        )
        async with (
            asyncio.timeout(seconds),
            aclosing(await self._client.send(request, stream=True, follow_redirects=False)) as response,
        ):
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > BODY_LIMIT:
                    raise httpx.ReadError("the answer is over 4 MiB")
        return response

    async def _wait(self, route: Route, seconds: float, why: str) -> None:
        self.progress.show_wait(route, seconds, why)
        await sleep(seconds)

    def _make_safe(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return "".join(character if character.isprintable() else " " for character in text[:300]).strip()


def read_retry_after(value: str, default: float) -> float:
    with suppress(ValueError):
        return max(0.0, float(value))
    with suppress(ValueError, TypeError):
        return max(0.0, (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds())
    return default
