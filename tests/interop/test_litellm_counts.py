"""Real LiteLLM's estimates and changing ids, against the bill that the vendor kept."""

from decimal import Decimal

import httpx
import pytest
from starlette.requests import Request
from starlette.responses import JSONResponse

from tests.support.process import serve, wait_until
from usage_gateway.wire.background import run_app

from .bills import run_report
from .month import CHAT, COMPACT, MESSAGES, RESPONSES, Team, run_litellm
from .test_month import has_verdict
from .user import PATIENT_COMMAND, WITH_MEASURE_KEY
from .vendor import Vendor

pytestmark = pytest.mark.interop

LONG_HISTORY = COMPACT | {"system": "x" * 50_000}  # one token for the mock, as if it had been compacted


class BackgroundVendor(Vendor):
    """A background response is queued, is in progress at the first look, and is complete from then on."""

    async def __call__(self, scope, receive, send):
        path = scope["path"]
        if not path.startswith(RESPONSES):
            return await super().__call__(scope, receive, send)
        if scope["method"] == "POST":
            asked = await Request(scope, receive).json()
            done = self.work(asked["model"], path, "/responses", asked)[0] | {"background": True}
            answer = done | {"status": "queued", "output": [], "usage": None}
            self._files[done["id"]] = [answer | {"status": "in_progress"}, done]
        else:
            states = self._files[path.rpartition("/")[2]]
            answer = states.pop(0) if len(states) > 1 else states[0]
        await JSONResponse(answer)(scope, receive, send)


@pytest.fixture(scope="module", params=["1.88.6", "1.108.22"])
def version(request):
    return request.param


@pytest.fixture(scope="module", params=[False, True], ids=["counter-on", "counter-off"])
def site(version, request):
    vendor = BackgroundVendor()
    with run_app(vendor) as vendor_url, run_litellm(version, vendor_url, is_counter_off=request.param) as url:
        yield vendor, url, request.param


def read_rows(ledger):
    return {row["session"]: row for row in run_report(ledger, "--by=session")["rows"]}


def test_a_stream_is_exact_only_if_it_has_the_backends_counts(site, tmp_path):
    (vendor, url, is_counter_off), ledger = site, f"--ledger={tmp_path / 'ledger.db'}"

    def send(label, path, model, fault=None, **fields):
        request = {
            "model": model,
            "stream": True,
            "messages": [{"role": "user", "content": f"LABEL {label}"}],
        }
        if path == MESSAGES:
            request |= {"max_tokens": 99, "system": "word " * 500}
        else:
            request["stream_options"] = {"include_usage": True}
        with vendor.failing(model, fault):
            team.send(label, path, request | fields)

    with serve("--upstream", url, ledger, env=WITH_MEASURE_KEY, script=PATIENT_COMMAND) as gateway:
        team, claude = Team(gateway.url), "claude-opus-4-8"
        send("early-estimate", MESSAGES, "gpt-5.4", "no_usage")
        send("translated", MESSAGES, "gpt-5.4")
        send("compaction", MESSAGES, claude, **LONG_HISTORY)
        routes = ("gpt-5.4 (stream)", f"{claude} (stream)")
        wait_until(lambda: all(has_verdict(gateway, route) for route in routes), 90)
        can_measure = "gpt-5.4 (stream): shape added" in gateway.stderr
        send("passed-on", MESSAGES, claude)
        send("chat", CHAT, "gpt-5.4")
        send("later-compaction", MESSAGES, claude, **LONG_HISTORY)
        for fault in ("no_usage", "drop"):
            send(f"messages-{fault}", MESSAGES, "gpt-5.4", fault)
            send(f"chat-{fault}", CHAT, "gpt-5.4", fault)
            send(f"claude-chat-{fault}", CHAT, claude, fault)
    rows = read_rows(ledger)
    exact = {label for label, row in rows.items() if label and not row["not_exact"]}
    expected = {"compaction", "later-compaction", "passed-on", "chat"}
    assert exact == expected | ({"translated"} if is_counter_off and can_measure else set())
    assert all(Decimal(rows[label]["cost"]) == Decimal(vendor.bill[label]) for label in exact)


@pytest.mark.parametrize("takes_latest_id", [False, True])
def test_a_background_response_is_billed_once(site, tmp_path, takes_latest_id):
    (vendor, url, _), ledger = site, f"--ledger={tmp_path / 'ledger.db'}"
    label = f"background-{takes_latest_id}"
    with serve("--upstream", url, ledger, "--metrics-port", 0) as gateway:
        team = Team(gateway.url)
        request = {"model": "gpt-5.4", "input": f"LABEL {label}", "background": True}
        ids = [team.send(label, RESPONSES, request).raise_for_status().json()["id"]]
        for _ in range(4):
            path = f"{RESPONSES}/{ids[-1 if takes_latest_id else 0]}"
            ids.append(team.send("fetches", path, method="GET").raise_for_status().json()["id"])
        gateway.log(5)
        metrics = httpx.get(gateway.metrics_url, trust_env=False).text.splitlines()
    assert len(set(ids)) == 5
    outputs = [float(line.split()[-1]) for line in metrics if 'tokens_total{bucket="output"' in line]
    assert sum(outputs) == vendor.last_truth.output
    rows = read_rows(ledger)
    assert (Decimal(rows[label]["cost"]), Decimal(rows["fetches"]["cost"])) == (vendor.bill[label], 0)
    assert not [reason for reason in rows[label]["not_exact"] if not reason.startswith("estimated")]
