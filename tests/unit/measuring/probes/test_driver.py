import asyncio
import gzip
import json
from contextlib import closing

import httpx
import pytest
from starlette.responses import Response

from tests.support import wire
from tests.support.core import URL
from tests.support.measuring import Front, connect, deployment, drive, dropping
from tests.support.process import wait_until
from tests.support.products import Ollama
from tests.support.wire import CREATION, INPUT, MODEL, OUTPUT, READ
from usage_gateway.demo.cache import PrefixCache
from usage_gateway.demo.simulator import Simulator, refuse, send_events
from usage_gateway.ledger.opening import open_in_memory
from usage_gateway.ledger.spending import Amount
from usage_gateway.ledger.thread import LedgerThread
from usage_gateway.measuring.budget import Claim
from usage_gateway.measuring.changes import apply_results
from usage_gateway.measuring.costs import UNLISTED_RATES
from usage_gateway.measuring.file_store import FileStore
from usage_gateway.measuring.measurer import open_measurer
from usage_gateway.measuring.probes.driver import Job
from usage_gateway.measuring.probes.sender import Hooks, NotAllowed
from usage_gateway.shapes.model import Route

pytestmark = pytest.mark.usefixtures("waits")

JSON = Route(MODEL, "json", False)
STREAM = Route(MODEL, "stream", False)
HIDES_WRITES = dropping(CREATION)
HIDES_BOTH = dropping(CREATION, READ, base=(CREATION, READ))


def measure(app, route=JSON, **options):
    [result] = drive(app, [route], **options).results
    return result


def is_chat(request):
    return "system" not in request


def test_a_budget_stops_the_probes_and_keeps_the_finished_route():
    class Budget(Hooks):
        left = 15_000
        exchanges = ()

        async def allow(self, route, probe):
            self.left -= probe.estimated_tokens
            return self.left >= 0

        async def record(self, exchange):
            self.exchanges += (exchange,)

    front = Front().put(Simulator())
    budget = Budget()
    measurement = drive(front, [JSON, STREAM], budget)
    assert [result.status for result in measurement.results] == ["measured", "failed"]
    assert isinstance(measurement.stopped_by, NotAllowed)
    assert [json.loads(one.request_body) for one in budget.exchanges] == front.requests
    assert json.loads(budget.exchanges[0].body)["usage"] == measurement.results[0].samples[0].usage


def test_models_are_measured_at_once_and_a_cancellation_keeps_those_that_are_done(monkeypatch):
    simulated = connect(Simulator())

    async def handle(request):
        if b'"stuck"' in request.content:
            await asyncio.Event().wait()
        return await simulated.handle_async_request(request)

    async def run():
        work = [(Claim(store.job.model, UNLISTED_RATES, Amount()), store) for store in stores]
        with closing(LedgerThread(open_in_memory)) as ledger:
            async with open_measurer(URL, {}, ledger, Amount(10**6, 10**6)) as measurer, asyncio.timeout(30):
                task = asyncio.create_task(measurer.measure_all(work, at_once=2))
                await asyncio.to_thread(wait_until, lambda: stores[1].measurement)
                task.cancel()
                await task

    monkeypatch.setattr(
        "usage_gateway.measuring.measurer.UpstreamTransport", lambda _: httpx.MockTransport(handle)
    )
    stores = [FileStore(Job([Route(model, "json", False)])) for model in ("stuck", "quick")]
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(run())
    assert [store.measurement.model for store in stores if store.measurement] == ["quick"]


@pytest.mark.parametrize(
    ("upstream", "word", "why"),
    [
        ({"report": HIDES_WRITES}, "no_cache_writes", "shows cache writes"),
        ({"report": HIDES_BOTH}, "no_cache", "shows cache writes"),
        ({"report": HIDES_BOTH, "has_writes": False}, "no_cache", "shows cache reads"),
        ({"has_writes": False}, "no_cache", "never writes"),
    ],
)
def test_the_word_is_refused_where_a_bucket_shows(upstream, word, why):
    result = measure(Simulator(**upstream), **{word: True})
    assert result.status == "refused"
    assert why in result.reason


@pytest.mark.parametrize(
    ("has_pins", "status", "verdict"),
    [(False, 404, "measured"), (False, 500, "measured"), (True, 403, "measured"), (True, 503, "failed")],
)
def test_an_upstream_with_no_witness_is_taken_at_the_word_unless_litellm_is_down(has_pins, status, verdict):
    member = deployment("a", has_writes=False) if has_pins else Simulator(has_writes=False)
    front = Front().put(member, intercept=lambda request: is_chat(request) and refuse(status, "no"))
    assert measure(front, no_cache_writes=True).status == verdict


@pytest.mark.parametrize(
    ("events", "verdict"),
    [
        ([wire.stream(wire.usage("0/0/0", 0), wire.usage("0/-/-", 0))], "measured"),
        ([wire.event("error", error={"type": "api_error", "message": "no"})], "measured"),
        ([wire.event("error", error={"type": "overloaded_error", "message": "later"})], "failed"),
        (
            [wire.start(wire.usage("9/0/0")), wire.text("a"), wire.event("error", error={"type": "x"})],
            "failed",
        ),
    ],
    ids=["zeros", "a refusal", "an overload", "a break"],
)
def test_only_a_refused_budget_leads_on_to_adaptive_thinking(events, verdict):
    front = Front().put(Simulator(), intercept=lambda one: one["max_tokens"] > 16 and send_events(events, {}))
    assert measure(front, Route(MODEL, "stream", True)).status == verdict


def test_a_write_count_is_a_trait_only_if_it_was_seen_at_zero():
    always_writes = Simulator(cache=PrefixCache(minimum=0, automatic_block=4))
    assert CREATION not in measure(always_writes).shape.traits.usage_keys
    assert CREATION in measure(Simulator(lambda truth, _: truth._asdict())).shape.traits.usage_keys


@pytest.mark.parametrize(
    ("changed", "detail"),
    [
        ({"cache": PrefixCache(minimum=4096)}, "its cache starts at another size"),
        ({"report": dropping("speed")}, "usage lacks speed"),
    ],
)
def test_a_shape_that_counts_as_before_is_still_replaced_if_serving_would_misjudge(changed, detail):
    def report(truth, request):
        return Simulator().report(truth, request) | {"speed": "standard"}

    old = measure(Simulator(report))
    new = measure(Simulator(**{"report": report} | changed))
    update = apply_results([old.shape], URL, [new])
    assert (update.shapes, update.changes[0].detail.split(";")[0]) == ([new.shape], detail)


def test_a_cookie_is_never_sent_back():
    front = Front().put(Simulator(headers={"set-cookie": "member=a"}))
    assert measure(front).status == "measured"
    assert b"cookie" not in front.request_headers


def test_an_endless_answer_is_cut_off():
    front = Front().put(Simulator(), intercept=lambda _: Response(b" " * 5_000_000))
    assert "over 4 MiB" in str(drive(front, [JSON]).stopped_by)


def test_a_treatment_that_the_serving_code_would_not_apply_is_refused():
    class ExclusiveAtFirst(Simulator):
        def _spread(self, usage, request):
            return self.last_truth._asdict(), usage

    assert "replayed, the small probe" in measure(ExclusiveAtFirst(), STREAM).reason


def test_a_shape_pins_the_headers_that_were_absent():
    assert measure(Simulator()).shape.pins["x-litellm-model-id"] is None


def test_a_compressed_answer_is_refused():
    def compress(request):
        body = gzip.compress(Simulator().answer("/v1/messages", request).body)
        return Response(body, headers={"content-encoding": "gzip"}, media_type="application/json")

    assert "compresses" in measure(Front().put(Simulator(), intercept=compress)).reason


def test_a_wait_of_over_five_minutes_is_not_made(waits):
    busy = Response(status_code=429, headers={"retry-after": "301"})
    result = measure(Front().put(Simulator(), intercept=lambda _: busy))
    assert (result.reason, waits) == ("the upstream answered 429, and asks for 301 s", [])


def test_a_member_that_is_on_file_is_looked_for():
    often = deployment("a")
    seldom = deployment("b")
    front = Front().put(pick=lambda: often if len(front.requests) < 13 else seldom)
    results = drive(front, [JSON], on_file=[measure(seldom).shape]).results
    assert [result.status for result in results] == ["measured"] * 2


def test_a_group_waits_once_for_each_repeat_whoever_takes_it(waits):
    never_read = [deployment(name, cache=PrefixCache(fill_seconds=999)) for name in "abc"]
    drive(Front().put(*never_read), [JSON])
    assert waits == [1, 2, 4]


@pytest.mark.parametrize(("errors", "verdict"), [(2, "measured"), (3, "failed")])
def test_a_server_error_is_retried_twice(errors, verdict):
    refusals = [refuse(500, "Connection error.")] * errors
    front = Front().put(Simulator(), intercept=lambda _: refusals and refusals.pop())
    assert (measure(front).status, refusals) == (verdict, [])


def test_a_cold_probe_is_still_cold_when_it_is_retried():
    member = Simulator()
    lost = []

    def lose_the_first_write(request):
        if "cache_control" in request["system"][0] and not lost:
            lost.append(member.answer("/v1/messages", request))
            return refuse(502, "the backend's answer was lost")

    shape = measure(Front().put(member, intercept=lose_the_first_write)).shape
    [cold] = [one.usage for one in shape.evidence if one.probe == "small"]
    assert lost and CREATION in cold and READ not in cold


def test_a_context_that_cuts_even_the_medium_probe_is_named():
    result = measure(Ollama(context=200), no_cache=True)
    assert (result.status, result.remedy) == ("failed", "raise OLLAMA_CONTEXT_LENGTH")
    assert "context is too short" in result.reason


@pytest.mark.parametrize(("full_stop", "verdict"), [(1, "measured"), (2, "refused")])
def test_an_odd_count_tells_a_costly_tokenizer_from_doubling(full_stop, verdict):
    """Each word costs two tokens. Only where the counts are doubled does a full stop cost two as well."""

    def report(truth, request):
        ending = full_stop * request["messages"][-1]["content"].endswith(".")
        return {INPUT: 2 * truth.prompt_tokens + ending, OUTPUT: 2}

    result = measure(Simulator(report, has_writes=False, cache=PrefixCache(minimum=10**6)), no_cache=True)
    assert result.status == verdict
    assert result.shape or "doubled" in result.reason
