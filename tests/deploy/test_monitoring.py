import json
import math
import re
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import httpx
import pytest
import yaml

from tests.support import wire
from tests.support.process import find_free_port, serve, wait_until

from .tools import DEPLOY, run

pytestmark = pytest.mark.deploy

MONITORING = DEPLOY / "monitoring"
RULES = yaml.safe_load((MONITORING / "alerts.yml").read_text())["groups"][0]["rules"]
QUICK_COMMAND = """
import sys
from usage_gateway.cli.main import main
from usage_gateway.records import new_series
new_series.ZERO_SECONDS = 5
sys.exit(main())
"""


@contextmanager
def run_prometheus(target, folder, interval="1s"):
    """On the shipped configuration, with this target and a faster clock."""
    config = yaml.safe_load((MONITORING / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": interval, "evaluation_interval": "1s"}
    config["rule_files"] = [str(MONITORING / name) for name in config["rule_files"]]
    config["scrape_configs"][0]["static_configs"] = [{"targets": [target]}]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{find_free_port()}"

    def query(expression):
        with suppress(httpx.ConnectError):
            response = httpx.get(f"http://{address}/api/v1/query", params={"query": expression})
            if response.status_code != 503:  # still starting
                return response.raise_for_status().json()["data"]["result"]
        return []

    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]
    with subprocess.Popen(["prometheus", *flags], cwd=folder) as process:
        try:
            wait_until(lambda: query("up == 1"), 60)
            yield query
        finally:
            process.kill()


def send_traffic(url, prefix):
    system = [{"type": "text", "text": f"{prefix} " * 5000, "cache_control": {"type": "ephemeral"}}]
    for path, request in (
        ("/v1/messages", wire.request(system=system)),
        ("/v1/messages", wire.request(system=system, stream=True)),
        ("/v1/messages", wire.request(model="unmeasured")),
        ("/v1/chat/completions", wire.request()),
    ):
        httpx.post(url + path, json=request).raise_for_status()


def test_two_scrapers_each_count_a_new_tenants_only_request(upstream, simulator, tmp_path):
    simulator.report = lambda *_: wire.usage("3000000/0/0", output=0)
    flags = ["--upstream", upstream, "--metrics-port", 0, "--tenant-header", "x-team"]
    with serve(*flags, script=QUICK_COMMAND) as gateway, ExitStack() as stack:
        queries = []
        for interval in ("1s", "2s"):
            (folder := tmp_path / interval).mkdir()
            target = gateway.metrics_url.split("/")[2]
            queries.append(stack.enter_context(run_prometheus(target, folder, interval)))
        request = wire.request(model="claude-opus-4-8")
        httpx.post(f"{gateway.url}/v1/messages", json=request, headers={"x-team": "new"}).raise_for_status()
        expected = {
            'cost_dollars_total{tenant="new"}': 15,
            'tokens_total{bucket="input"}': 3_000_000,
            "requests_total": 1,
            "records_total": 1,
            "request_duration_seconds_count": 1,
            "time_to_first_byte_seconds_count": 1,
        }
        # A scrape during the request finds only some of the series, and those leave zero before the others.
        have_risen = [f"usage_gateway_{series} > 0" for series in expected]
        sampled_at = " and on() ".join(["timestamp(usage_gateway_cost_dollars_total)", *have_risen])
        for query in queries:
            [dollars] = wait_until(partial(query, sampled_at), 60)
            for series, total in expected.items():
                # Prometheus extrapolates from the last sample, so ask for that moment.
                [result] = query(f"increase(usage_gateway_{series}[1h] @ {dollars['value'][1]})")
                assert float(result["value"][1]) == pytest.approx(total, rel=0.001), series


def test_the_configuration_and_rules_are_valid():
    assert f"{len(RULES)} rules found" in run("promtool", "check", "config", MONITORING / "prometheus.yml")


def test_each_alert_fires_when_it_should():
    run("promtool", "test", "rules", MONITORING / "alerts.test.yml")
    tests = yaml.safe_load((MONITORING / "alerts.test.yml").read_text())["tests"]
    cases = {(case["alertname"], "exp_alerts" in case) for test in tests for case in test["alert_rule_test"]}
    assert cases == {(rule["alert"], fires) for rule in RULES for fires in (True, False)}


def test_every_panel_and_alert_reads_a_live_gateway(simulator, upstream, postgres, tmp_path):
    panels = json.loads((MONITORING / "grafana/dashboard.json").read_text())["panels"]
    env = {"UGW_LEDGER": postgres.create_database(), "XDG_STATE_HOME": str(tmp_path)}

    with (
        serve(
            "--upstream",
            upstream,
            "--metrics-port",
            0,
            shapes=wire.both_modes(upstream),
            env=env,
            script=QUICK_COMMAND,
        ) as gateway,
        run_prometheus(gateway.metrics_url.split("/")[2], tmp_path) as query,
    ):
        # A rate needs a counter that grows between scrapes.
        for turn in range(10):
            send_traffic(gateway.url, turn)
            time.sleep(1)

        first_values = {}
        for panel in panels:
            for target in panel["targets"]:
                results = query(re.sub(r"\$__(rate_interval|range)", "1m", target["expr"]))
                values = [float(result["value"][1]) for result in results]
                assert values and all(map(math.isfinite, values)), panel["title"]
                for label in re.findall(r"{{(\w+)}}", target.get("legendFormat", "")):
                    assert label in results[0]["metric"], panel["title"]
                first_values[panel["title"]] = values[0]
        assert first_values["Marked share of Messages"] == pytest.approx(2 / 3, abs=0.15)
        assert first_values["Double-counted tokens removed"] > 0
        assert 0 < first_values["Exact share of records"] < 1

        # promtool's tests make their own series, so they would pass with a misspelled metric.
        for rule in RULES:
            for metric in re.findall(r"(?:usage_gateway|process)_\w+", rule["expr"]):
                assert query(metric), rule["alert"]

        assert not query('ALERTS{alertstate="firing"}')
        simulator.report = lambda *_: wire.usage("8/19349/-")
        httpx.post(f"{gateway.url}/v1/messages", json=wire.request())
        wait_until(lambda: query('ALERTS{alertname="UsageGatewayShapeWithdrawn", alertstate="firing"}'))

        postgres.stop()
        send_traffic(gateway.url, "unshipped")
        wait_until(lambda: query('ALERTS{alertname="UsageGatewayShippingLags", alertstate="pending"}'))

        next(tmp_path.glob("usage-gateway/spool-*.db")).unlink()
        wait_until(lambda: httpx.post(f"{gateway.url}/v1/messages", json=wire.request()).status_code == 503)
        wait_until(lambda: query('ALERTS{alertname="UsageGatewayLedgerUnwritable", alertstate="firing"}'))
