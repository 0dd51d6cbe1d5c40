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
    """`Hooks.allow` refused a probe, because the budget is spent."""


class Hooks:
    """Override these to limit and record the probes. A retry is a request like any other."""

    async def allow(self, route: Route, probe: Probe) -> bool:
        """Return whether the probe may be sent. This is called before each request."""
        return True

    async def record(self, exchange: ProbeExchange) -> None:
        """Take note of a request that has ended, even in failure. A cancelled one is not reported."""

    def has_free_writes(self) -> bool:
        """Return whether every answer so far came from a model that is known to bill no cache writes."""
        return False


class ProbeProgress:
    """Override these to show the probes."""

    def show_answer(self, route: Route, answer: ProbeAnswer) -> None:
        """Show a probe's answer."""

    def show_wait(self, route: Route, seconds: float, why: str) -> None:
        """Show that a wait is about to begin, and why."""

    def show_end(self, model: str, summary: str) -> None:
        """Show that a model is done."""


class ProbeSender:
    def __init__(
        self,
        client: httpx.AsyncClient,
        url: str,
        headers: dict[str, str],
        hooks: Hooks | None = None,
        progress: ProbeProgress | None = None,
    ) -> None:
        """Send to `url` with `headers`, whose names are in lower case and whose values are kept secret."""
        self.url = url
        self._client = client
        self._headers = headers
        self.hooks = hooks or Hooks()
        self.progress = progress or ProbeProgress()
        self._has_answered = False
        secrets = {part for value in headers.values() for part in (value, value.rpartition(" ")[2]) if part}
        self._secrets = sorted(secrets, key=len, reverse=True)

    async def send(self, route: Route, probe: Probe) -> ProbeAnswer:
        """Send the probe, with its wait and any retries, and return its answer. Raise only Stopped."""
        if probe.wait_seconds:
            await self._wait(route, probe.wait_seconds, "no cache read yet")
        answer = await self._ask_with_retries(route, probe)
        self.progress.show_answer(route, answer)
        return answer

    async def identify_product(self) -> Product | None:
        """Return which server the upstream is, such as vLLM or Ollama, by its free pages. None if unknown."""
        for path in TELLING_PATHS:
            with suppress(httpx.HTTPError, TimeoutError):
                page = bytearray()
                response = await self._fetch("GET", path, b"", page, PAGE_SECONDS)
                if product := recognize(response.headers, bytes(page)):
                    return product
        return None

    async def _ask_with_retries(self, route: Route, probe: Probe) -> ProbeAnswer:
        """Send the probe, wait out rate limits, and return its answer. Raise KeyRefused on 401 or 403."""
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
        """Send the probe, and retry up to twice after a 500, 502, 503 or 504."""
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
        """Send the probe once if the budget allows it, record it, and return the exchange.

        Raise NotAllowed if the budget does not, and UpstreamUnreachable if the upstream can't be reached.
        """
        if not await self.hooks.allow(route, probe):
            raise NotAllowed("the budget for probes is spent")
        exchange = ProbeExchange(
            route, probe, datetime.now(UTC), probe.build_body(route), None, httpx.Headers(), b""
        )
        body = bytearray()
        is_unreachable = False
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
        """Send one request, and return its response. The body is appended to `body` as it arrives.

        So the caller also has the part that came before a failure.
        """
        headers = dict(_HEADERS)
        if content:
            headers["content-type"] = "application/json"
        key = self._headers.get("x-api-key")
        if key and path != "/v1/messages":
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
        """Return the upstream's text without our secrets or control characters, cut to 300 characters."""
        for secret in self._secrets:
            text = text.replace(secret, "***")
        text = text[:300]
        spaces = {ord(character): " " for character in text if not character.isprintable()}
        return text.translate(spaces).strip()


def read_retry_after(value: str, default: float) -> float:
    """Return the seconds that a Retry-After header asks for, or `default` if it can't be read."""
    with suppress(ValueError):
        return max(0.0, float(value))
    with suppress(ValueError, TypeError):
        return max(0.0, (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds())
    return default
