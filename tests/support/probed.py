"""A simulated upstream that tells probes from traffic, and a caller who checks each marked count."""

import json
from contextlib import contextmanager

import httpx
from prometheus_client.parser import text_string_to_metric_families

from usage_gateway.demo.simulator import Simulator
from usage_gateway.wire.background import run_app

from . import wire
from .measuring import Front, build_block
from .process import wait_until

KEY = "sk-for-probes-0123456789"
WITH_KEY = {"UGW_MEASURE_KEY": f" {KEY}\n"}


class Watched(Front):
    """`probes` has each request that came with the key, and `truths` the true counts of every answer."""

    def __init__(self, *members):
        super().__init__()
        self.probes, self.truths, self.probe_truths, self.callers_truth = [], [], [], None
        self.put(*members or [Simulator()])

    @property
    def probe_tokens(self):
        return sum(truth.prompt_tokens for truth in self.probe_truths)

    def answer(self, path, request):
        self.member = None
        if is_a_probe := is_probe(request):
            assert self.request_headers[b"x-api-key"] == KEY.encode()
            self.probes.append(request)
        response = super().answer(path, request)
        if self.member:
            self.truths.append(truth := self.member.last_truth)
            if is_a_probe:
                self.probe_truths.append(truth)
            else:
                self.callers_truth = truth
        return response


def is_probe(request):
    return "Reply with: ok" in str(request["messages"][-1])


@contextmanager
def run_upstream(*members):
    upstream = Watched(*members)
    with run_app(upstream) as upstream.url:
        yield upstream


_client = httpx.Client(trust_env=False, verify=False, timeout=30)


def ask(gateway, upstream, model=wire.MODEL, *, stream=False, system=None, headers=None, **fields):
    """Says whether the answer was marked. Fails if a marked count is not the truth."""
    system = [build_block(1200)] if system is None else system
    request = wire.request(stream, system=system, **fields) | {"model": model}
    response = _client.post(f"{gateway.url}/v1/messages", content=json.dumps(request), headers=headers)
    assert response.status_code == 200
    assert KEY not in response.text
    usage = wire.merge(response.content) if stream else response.json()["usage"]
    if is_marked := bool(usage.get(wire.MARKER_KEY)):
        assert wire.counts(usage) == upstream.callers_truth
    return is_marked


def wait_for_notice(gateway, text, times=1):
    wait_until(lambda: gateway.stderr.count(text) >= times, 30)


def read_metric(gateway, name):
    families = text_string_to_metric_families(_client.get(gateway.metrics_url).text)
    [value] = [
        one.value for family in families for one in family.samples if one.name == f"usage_gateway_{name}"
    ]
    return value
