"""Runs the chart's pods as plain processes, with the rendered variables and a folder for each claim."""

import os
import subprocess
import sys
from base64 import b64decode
from contextlib import contextmanager
from pathlib import Path

import httpx
import psycopg
import pytest

from tests.support import wire
from tests.support.ledgers import open_ledger
from tests.support.postgres import PASSWORD
from tests.support.process import clean_environment, serve, wait_until
from usage_gateway.ledger.shapes import list_upstreams

from .chart import find_container, read_environment, render
from .tools import read_documented
from .traffic import DASHBOARD_KEY, REPORT, ask, count_billed, count_requests, read_dashboard, run_dashboard

pytestmark = pytest.mark.deploy

# It knows the two calls of the documented loop. A pod runs if its claim's folder has a file of that name.
KUBECTL = """#!/bin/sh
case "$1" in
  get) for claim in "$CLAIMS"/*; do echo "persistentvolumeclaim/${claim##*/}"; done ;;
  exec)
    export XDG_STATE_HOME="$CLAIMS/ledger-$2"
    test -e "$XDG_STATE_HOME/running" || { echo "pod $2 not found" >&2; exit 1; }
    shift 3
    exec "$@" ;;
esac
"""


class Cluster:
    def __init__(self, folder, values, secrets=None):
        objects = render("--set", values)
        self.workload, self.claims = objects["StatefulSet"], folder / "claims"
        (folder / "shapes.json").write_text(objects["ConfigMap"]["data"]["shapes.json"])
        self._env = read_environment(self.workload, secrets) | {"UGW_SHAPES": str(folder / "shapes.json")}

    def find_claim(self, ordinal):
        [template] = self.workload["spec"]["volumeClaimTemplates"]
        return self.claims / f"{template['metadata']['name']}-{self.workload['metadata']['name']}-{ordinal}"

    def describe(self, ordinal):
        return self._env | {"XDG_STATE_HOME": str(self.find_claim(ordinal))}

    @contextmanager
    def run_pod(self, ordinal):
        """It ends in SIGKILL."""
        with serve("--metrics-port", 0, env=self.describe(ordinal)) as pod:
            (self.find_claim(ordinal) / "running").touch()
            yield pod
        (self.find_claim(ordinal) / "running").unlink()

    def probe(self, pod, name):
        return httpx.get(pod.url + find_container(self.workload)[name]["httpGet"]["path"]).status_code


def test_the_documented_loop_bills_every_claim_or_fails(upstream, tmp_path):
    cluster = Cluster(tmp_path, f"upstream={upstream}")
    (tmp_path / "kubectl").write_text(KUBECTL)
    (tmp_path / "kubectl").chmod(0o755)
    path = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.defpath])
    env = clean_environment({"PATH": path, "CLAIMS": str(cluster.claims)})
    script = read_documented("kubectl get pvc").replace("--month 2027-01", " ".join(REPORT[1:]))

    def bill():
        return subprocess.run(["sh", "-c", script], env=env, cwd=tmp_path, capture_output=True, text=True)

    with cluster.run_pod(0) as first:
        ask(first.url)
        with cluster.run_pod(1) as second:
            ask(second.url)
        scaled_down = bill()
        assert (scaled_down.returncode, scaled_down.stdout) == (1, "")
        assert "usage-gateway-1" in scaled_down.stderr
        with cluster.run_pod(1) as second:
            ask(second.url)
            assert [count_requests(bill().stdout) for _ in range(2)] == [3, 3]


def test_rows_left_on_a_claim_reach_postgresql_when_its_pod_returns(postgres, upstream, tmp_path):
    secrets = {"database": {"UGW_LEDGER": postgres.create_database() + "\n"}}
    cluster = Cluster(tmp_path, f"upstream={upstream},postgres.secretName=database", secrets)
    with cluster.run_pod(0) as first:
        with cluster.run_pod(1) as second:
            postgres.stop()
            ask(first.url)
            ask(second.url)
            assert cluster.probe(second, "readinessProbe") == 200
        postgres.start()
        wait_until(lambda: count_billed(cluster.describe(0)) == 1)
        with cluster.run_pod(1):
            wait_until(lambda: count_billed(cluster.describe(0)) == 2)


def test_replicas_measure_with_the_secrets_key_and_share_the_shapes(postgres, upstream, tmp_path):
    key = "sk-measuring-key"
    secrets = {"both": {"UGW_LEDGER": postgres.create_database(), "UGW_MEASURE_KEY": key + "\n"}}
    values = f"upstream={upstream},postgres.secretName=both,measure.secretName=both,measure.budget=1500000"
    cluster = Cluster(tmp_path, values, secrets)
    with cluster.run_pod(0) as first:
        wait_until(lambda: wire.MARKER_KEY in ask(first.url), 60)
        metrics = httpx.get(first.metrics_url).text
        assert "usage_gateway_measure_budget_tokens 1.5e+06" in metrics
        assert key not in first.stdout + first.stderr + metrics
        with cluster.run_pod(1) as second:
            assert wire.MARKER_KEY in ask(second.url)


def test_the_dashboard_needs_only_the_documented_grants(postgres, upstream, everything, tmp_path):
    url = postgres.create_database()
    api_key = "sk-a-callers-own-key"
    with serve("--upstream", upstream, "--ledger", url, "--tenant-header", "x-tenant") as gateway:
        headers = {"x-api-key": api_key, "x-tenant": "acme"}
        httpx.post(f"{gateway.url}/v1/messages", json=wire.request(model="house"), headers=headers)
        wait_until(lambda: count_billed({"UGW_LEDGER": url}) == 1)
        # Routes are stored seconds after their records, and this block ends in SIGKILL.
        with open_ledger(url) as database:
            wait_until(lambda: list_upstreams(database))
    with psycopg.connect(url) as connection:
        connection.execute(f"REVOKE ALL ON DATABASE {connection.info.dbname} FROM PUBLIC")
        grants = read_documented("CREATE ROLE").replace("'...'", f"'{PASSWORD}'")
        connection.execute(grants.replace("DATABASE ledger", f"DATABASE {connection.info.dbname}"))
    reader_url = url.replace("//gateway:", "//dashboard:")
    with psycopg.connect(reader_url) as connection, pytest.raises(psycopg.errors.InsufficientPrivilege):
        connection.execute("DELETE FROM usage_gateway.records")

    (tmp_path / "given.csv").write_text("tenant,budget\nacme,4321\n")
    objects = render(*everything, f"--set-file=dashboard.budgets={tmp_path / 'given.csv'}")
    (tmp_path / "budgets.csv").write_bytes(b64decode(objects["ConfigMap"]["binaryData"]["budgets.csv"]))
    secrets = {"reader": {"UGW_LEDGER": reader_url}, "dashboard-key": {"UGW_DASHBOARD_KEY": DASHBOARD_KEY}}
    env = read_environment(objects["Deployment"], secrets)
    env = {name: value.replace("/etc/usage-gateway", str(tmp_path)) for name, value in env.items()}
    container = find_container(objects["Deployment"])
    with run_dashboard(container["args"], env) as port:
        for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
            assert httpx.get(f"http://127.0.0.1:{port}{container[probe]['httpGet']['path']}").is_success
        assert count_requests(read_dashboard(port)) == 1
        assert count_requests(read_dashboard(port, key=api_key)) == 1
        assert "$4,321" in read_dashboard(port, "budgets")
        assert "Europe/Berlin" in read_dashboard(port, "waste")
        assert "house" in read_dashboard(port, "routes")


def test_a_pod_that_cannot_write_leaves_the_service_and_is_not_restarted(upstream, tmp_path):
    cluster = Cluster(tmp_path, f"upstream={upstream}")
    with cluster.run_pod(0) as pod:
        assert cluster.probe(pod, "readinessProbe") == 200
        (cluster.find_claim(0) / "usage-gateway/ledger.db").unlink()
        wait_until(lambda: httpx.post(f"{pod.url}/v1/messages", json={"model": "m"}).status_code == 503)
        assert (cluster.probe(pod, "readinessProbe"), cluster.probe(pod, "livenessProbe")) == (503, 200)
