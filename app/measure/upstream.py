"""Sends one probe and reads its answer. Nothing that leaves here holds a credential."""

import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any

import httpx

from ..config.errors import SetupError
from ..config.network import find_proxy, load_trusted_certificates
from ..shapes.model import PINNED_HEADERS, Route
from ..usage.buckets import INPUT, OUTPUT, Unreadable, read_counts
from ..usage.verdicts import Mode, Outcome, Verdict
from .prompts import Prompt
from .samples import Deployment, Probe, Sample, replay

MEDIA_TYPES = {"json": "application/json", "stream": "text/event-stream"}
RETRIES = 5
LONGEST_WAIT_SECONDS = 300


class ProbeFailed(Exception):
    """No usable answer came. That proves nothing about how the upstream counts."""


class Rejected(ProbeFailed):
    """The upstream answered 400."""


class UnusableAnswer(Exception):
    """A whole answer came, and the gateway could not mark it under any shape."""

    def __init__(self, deployment: Deployment, reason: str) -> None:
        super().__init__(reason)
        self.deployment = deployment


class Upstream:
    def __init__(self, url: str, headers: dict[str, str], tell: Callable[[str], None]) -> None:
        self.url = url
        self.tell = tell
        self._has_answered = False
        self._header_names = list(headers)
        secrets = {part for value in headers.values() for part in (value, value.rpartition(" ")[2]) if part}
        self._secrets = sorted(secrets, key=len, reverse=True)
        self._client = httpx.Client(
            headers={"anthropic-version": "2023-06-01", "accept-encoding": "identity"} | headers,
            # A sticky cookie would hide the rest of a balanced group.
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),
            timeout=httpx.Timeout(600, connect=10),
            # Probes are few, and a reused connection may be one that the upstream is closing.
            limits=httpx.Limits(max_keepalive_connections=0),
            proxy=find_proxy(url),
            verify=load_trusted_certificates() if url.startswith("https:") else True,
            trust_env=False,
        )

    def close(self) -> None:
        self._client.close()

    def wait(self, seconds: float, why: str) -> None:
        self.tell(f"waiting {seconds:.3g} s: {why}")
        time.sleep(seconds)

    def send(self, case: Route, probe: Probe, prompt: Prompt, options: dict[str, Any]) -> Sample:
        response = self._post_patiently(prompt.build_request(case, options))
        status = response.status_code
        if status in (401, 403):
            # The body stays unprinted: some upstreams quote a part of the key.
            sent = ", ".join(self._header_names) or "no key; set ANTHROPIC_API_KEY or ANTHROPIC_AUTH_TOKEN"
            refused = "the key" if status == 401 else f"the key, or its access to {case.model!r},"
            raise SetupError(f"{self.url} refused {refused} with status {status} (sent: {sent})")
        if status != 200:
            failure = Rejected if status == 400 else ProbeFailed
            raise failure(f"POST {response.url.path} answered {status}: {self._quote_error(response)}")
        return _read_sample(response, case.mode, probe, prompt)

    def _post_patiently(self, request: dict[str, Any]) -> httpx.Response:
        response = self._post(request)
        for attempt in range(RETRIES):
            if response.status_code not in (429, 529):
                break
            seconds = _read_retry_after(response.headers.get("retry-after", ""), default=2**attempt)
            if seconds > LONGEST_WAIT_SECONDS:
                raise ProbeFailed(
                    f"the upstream answered {response.status_code}, and asks for {seconds:.0f} s"
                )
            self.wait(seconds, f"the upstream answered {response.status_code}")
            response = self._post(request)
        return response

    def _post(self, request: dict[str, Any]) -> httpx.Response:
        try:
            response = self._client.post(f"{self.url}/v1/messages", json=request)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            cause = self._make_safe(f"{type(error).__name__}: {error}")
            if self._has_answered and not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
                raise ProbeFailed(f"the connection failed ({cause})") from None
            raise SetupError(f"{self.url} can't be reached ({cause})") from None
        self._has_answered = True
        return response

    def _quote_error(self, response: httpx.Response) -> str:
        try:
            return self._make_safe(str(response.json()["error"]["message"]))
        except (ValueError, LookupError, TypeError, RecursionError):
            return httpx.codes.get_reason_phrase(response.status_code) or "no message"

    def _make_safe(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return "".join(character if character.isprintable() else " " for character in text[:300]).strip()


def _read_sample(response: httpx.Response, mode: Mode, probe: Probe, prompt: Prompt) -> Sample:
    headers = response.headers
    deployment = tuple((name, headers[name]) for name in PINNED_HEADERS if name in headers)
    if headers.get("content-type", "").partition(";")[0].strip().lower() != MEDIA_TYPES[mode]:
        raise ProbeFailed(f"the answer is not {MEDIA_TYPES[mode]}")
    if headers.get("content-encoding", "identity").lower() != "identity":
        raise UnusableAnswer(deployment, "the upstream compresses its answers though asked not to")
    reader = replay(response.content, mode, lambda *_: Verdict(Outcome.NO_SHAPE))
    if not reader.is_whole:
        raise ProbeFailed("the stream broke off or reported an error")
    if reader.verdict.outcome is Outcome.ALREADY_MARKED:
        raise UnusableAnswer(deployment, "the answers are already marked: this upstream is itself a gateway")
    if reader.reported.usage is None:
        raise ProbeFailed(f"the answer is unreadable: {reader.verdict.reason}")
    try:
        read_counts(reader.reported.usage, required=(INPUT, OUTPUT))
    except Unreadable as error:
        raise UnusableAnswer(deployment, f"the counts are unreadable: {error}") from None
    return Sample(probe, prompt, deployment, response.content, reader.reported.usage)


def _read_retry_after(value: str, default: float) -> float:
    with suppress(ValueError):
        return max(0.0, float(value))
    with suppress(ValueError, TypeError):
        return max(0.0, (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds())
    return default
