"""`usage-gateway demo`. Every figure that it prints comes from a request that it makes."""

import asyncio
import json
import os
import secrets
import shlex
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import httpx

from ..config.dashboard import DashboardSettings
from ..config.demo import DemoSettings
from ..config.settings import Settings
from ..demo import months
from ..demo.simulator import Simulator
from ..ledger.opening import open_database
from ..ledger.records import store_records
from ..measuring.probes.driver import Job, list_routes, run_job
from ..measuring.probes.sender import ProbeSender
from ..proxy.apis import CHAT, MESSAGES, RESPONSES
from ..records.log import format_line
from ..records.record import Record
from ..server.app import create_app, create_gateway
from ..shapes.catalog import Catalog
from ..shapes.model import Shape
from ..shapes.registry import Registry
from ..usage.buckets import COUNTS, INPUT, MARKER_KEY, TOTAL, Usage, format_inputs
from ..usage.sse import Framer, read_event
from ..wire.background import run_app, run_server
from ..wire.server import Server
from ..wire.transport import UpstreamTransport
from .dashboard import serve_dashboard, wait_for_signal
from .demo_money import show_money
from .terminal import format_table, say

MODEL = "claude-opus-4-8"
UNMEASURED_MODEL = "unmeasured-model"
PREFIX_TOKENS = 19349
QUESTION = "What is this text about?"
UNMARKED = "none: passed as it came"


@dataclass
class _Recorder:
    """Stands in for the usage log."""

    records: SimpleQueue[Record] = field(default_factory=SimpleQueue)
    kept: list[Record] = field(default_factory=list)  # for the report
    ledger: Path | None = None  # the dashboard's, once the user makes the requests

    def take(self, record: Record) -> None:
        """Keep a record for the demo.

        Once the dashboard runs, print it and store it in that ledger instead.
        """
        if self.ledger:
            say(format_line(record).decode().rstrip())
            with open_database(self.ledger) as database:
                store_records(database, [record])
        else:
            self.kept.append(record)
            self.records.put(record)


def run(settings: DemoSettings) -> int:
    """Run the demo's steps against a simulated upstream. With --keep, go on serving until Ctrl-C."""
    os.environ["no_proxy"] = "127.0.0.1"
    with ExitStack() as stack:
        upstream = stack.enter_context(run_app(Simulator()))
        say(f"A simulated upstream is at {upstream}. No model runs and nothing leaves this machine.")
        say("It has a real prefix cache, and leaves cache writes inside input_tokens.\n")
        shapes = asyncio.run(_measure(upstream))

        recorder = _Recorder()
        gateway = create_gateway(
            Settings.model_construct(upstream=upstream), Registry(Catalog(upstream, shapes))
        )
        gateway.consumers.append(recorder.take)
        url = stack.enter_context(run_server(Server(create_app(gateway), drain_timeout=1)))
        with httpx.Client(base_url=url, trust_env=False) as client:
            _show_messages(client, recorder)
            _show_openai(client, recorder)
            _talk_with_a_clock(client, recorder)
        show_money(recorder.kept, MODEL)
        if settings.keep:
            with suppress(KeyboardInterrupt):
                _show_examples(url, upstream)
                recorder.ledger = _start_dashboard(stack)
                say("Each request shows below as a log line, and on the dashboard. Ctrl-C stops it all.")
                wait_for_signal()
        else:
            say("To see the dashboard, and to try the gateway with curl or an SDK, run it again with --keep.")
    return 0


async def _measure(url: str) -> list[Shape]:
    """Probe the upstream, print how each route counts, and return the shapes that were found."""
    async with httpx.AsyncClient(transport=UpstreamTransport(url), trust_env=False) as client:
        results = (await run_job(ProbeSender(client, url, {}), Job(list_routes(MODEL)))).results
    say(f"1. Measured it with {sum(len(result.samples) for result in results)} test requests.")
    say('   "Folded" tokens are counted inside input_tokens too, and "excluded" ones are not.\n')
    rows = []
    for result in results:
        found = result.shape.treatment if result.shape else result.reason
        rows.append((str(result.route), str(found)))
    say(format_table(rows, "   ") + "\n")
    return [result.shape for result in results if result.shape]


def _show_messages(client: httpx.Client, recorder: _Recorder) -> None:
    """Send five Messages requests, and print the upstream's counts beside the client's."""
    say(f"2. Sent a {PREFIX_TOKENS:,}-token prefix through the gateway. Counts are input/creation/read.\n")
    rows = [("request", "upstream said", "adds up to", "client got", "total", "marker")]
    for label, model, stream in (
        ("JSON, cold", MODEL, False),
        ("JSON, warm", MODEL, False),
        ("stream, cold", MODEL, True),
        ("stream, warm", MODEL, True),
        ("unmeasured model", UNMEASURED_MODEL, False),
    ):
        first_word = "streamed" if stream else "plain"  # so that the stream has a cold start too
        request = {
            "model": model,
            "max_tokens": 16,
            "stream": stream,
            "system": _build_prefix(first_word),
            "messages": [{"role": "user", "content": QUESTION}],
        }
        response = client.post(MESSAGES, json=request).raise_for_status()
        got = _merge_stream(response.content) if stream else response.json()["usage"]
        said = recorder.records.get().upstream_usage or {}
        total = got.get(TOTAL, _add_up(got))
        marker = got.get(MARKER_KEY, UNMARKED)
        rows.append((label, format_inputs(said), str(_add_up(said)), format_inputs(got), str(total), marker))
    say(format_table(rows, "   "))
    say("\n   Both totals include the output. On a cold request the upstream counts the prefix twice.\n")


def _show_openai(client: httpx.Client, recorder: _Recorder) -> None:
    """Send a Chat and a Responses request, and print the upstream's counts beside the client's."""
    say("3. OpenAI's endpoints keep their own meaning: cached tokens are a part of the prompt count.\n")
    turns = [{"role": "system", "content": _build_prefix("plain")}, {"role": "user", "content": QUESTION}]
    rows: list[tuple[str, ...]] = [("request", "upstream said", "client got", "marker")]
    for path, turns_key, key in ((CHAT, "messages", "prompt_tokens"), (RESPONSES, "input", INPUT)):
        got = client.post(path, json={"model": MODEL, turns_key: turns}).raise_for_status().json()["usage"]
        said = recorder.records.get().upstream_usage or {}
        counts = [f"{usage[key]}, {usage[key + '_details']['cached_tokens']} cached" for usage in (said, got)]
        rows.append((path, *counts, got.get(MARKER_KEY, UNMARKED)))
    say(format_table(rows, "   ") + "\n")


def _talk_with_a_clock(client: httpx.Client, recorder: _Recorder) -> None:
    """Send two turns whose system prompts begin with the time, so that the second misses the cache."""
    turns = [{"role": "user", "content": "What time is it?"}]
    for clock in ("09:41", "09:42"):
        request = {"model": MODEL, "max_tokens": 16, "system": _build_prefix(clock), "messages": turns}
        answer = client.post(MESSAGES, json=request, headers={"x-api-key": "demo"}).raise_for_status()
        turns += [{"role": "assistant", "content": answer.json()["content"]}, turns[0]]
        recorder.records.get()


def _build_prefix(first_word: str) -> list[dict[str, Any]]:
    """Return a system prompt of PREFIX_TOKENS words, with a cache breakpoint at its end."""
    text = first_word + " word" * (PREFIX_TOKENS - 1)
    return [{"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}]


def _merge_stream(body: bytes) -> Usage:
    """Return a stream's usage as a client sees it: each later count replaces the earlier one."""
    usage: dict[str, Any] = {}
    for piece in Framer().feed(body):
        event = json.loads(read_event(piece.data)[1] or "{}")
        usage |= event.get("message", event).get("usage", {})
    return usage


def _add_up(usage: Usage) -> int:
    return sum(usage.get(key, 0) for key in COUNTS)


def _start_dashboard(stack: ExitStack) -> Path:
    """Serve the dashboard over a made-up company's ledger, print how to see it, and return that ledger."""
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    ledger, tenants, budgets, prices = (
        folder / name for name in ("ledger.db", "tenants.csv", "budgets.csv", "prices.toml")
    )
    with open_database(ledger, "create") as database:
        store_records(database, [*months.invent_records(datetime.now(UTC))])
    months.write_files(tenants, budgets, prices)
    settings = DashboardSettings.model_construct(
        ledger=str(ledger), tenants=[tenants], budgets=budgets, prices=prices, dashboard_port=0
    )
    key = secrets.token_urlsafe(24)
    url = stack.enter_context(serve_dashboard(settings, key))
    engineers_key = months.make_key(months.TEAMS[0], 1)
    flags = f'--ledger "$D/{ledger.name}" --tenants "$D/{tenants.name}" --prices "$D/{prices.name}"'
    say("While the demo runs, you can ask about a made-up company in another terminal:\n")
    say(f"D={shlex.quote(str(folder))}")
    for command in ("report --compare --by tenant", "cache --by tenant", "close demo-papers"):
        say(f"usage-gateway {command} {flags}")
    say("\nThe dashboard has two months of that company. Open it as the operator:\n")
    say(f"{url}/sign-in?key={key}\n")
    say(f"To see what one engineer sees, sign out, and sign in with the key {engineers_key}\n")
    return ledger


def _show_examples(url: str, upstream: str) -> None:
    """Print requests to try with curl and the SDKs."""
    messages = '[{"role": "user", "content": "Hello"}]'
    say(
        f"""The gateway is at {url}, and its simulated upstream at {upstream}. Try:

curl {url}/v1/messages -H 'content-type: application/json' \\
  -d '{{"model": "{MODEL}", "max_tokens": 16, "messages": {messages}}}'

import anthropic
client = anthropic.Anthropic(base_url="{url}", api_key="none")
print(client.messages.create(model="{MODEL}", max_tokens=16, messages={messages}).usage)

import openai
client = openai.OpenAI(base_url="{url}/v1", api_key="none")
print(client.chat.completions.create(model="{MODEL}", messages={messages}).usage)
""",
    )
