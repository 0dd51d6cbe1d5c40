import json
from datetime import UTC, datetime

import httpx
import pytest

from tests.support import wire
from tests.support.ledgers import fill_ledger
from tests.support.process import run_command, serve, wait_until
from tests.support.records import build_record
from tests.support.reports import pick, read_report
from usage_gateway.demo.simulator import Simulator
from usage_gateway.records.record import clip
from usage_gateway.wire.background import run_app

SAY_IF_PRICES_ARE_LOADED = """
import signal, sys
from usage_gateway.cli.main import main
signal.signal(signal.SIGUSR1, lambda *_: print("prices:", "genai_prices" in sys.modules, file=sys.stderr))
main()
"""


@pytest.fixture(scope="module")
def upstream():
    with run_app(Simulator()) as url:
        yield url


def test_a_request_reaches_the_report_with_its_tags_and_the_metrics_with_its_cost(upstream, tmp_path):
    (prices := tmp_path / "prices").write_text(f'[models."{wire.MODEL}"]\nmultiplier = 2')
    flags = ["--upstream", upstream, "--ledger", tmp_path / "ledger", "--metrics-port", 0, "--prices", prices]
    flags += ["--tenant-header", "x-team", "--tag-header", "X-Feature,x-env", "--tag-header", "x-absent"]
    headers = {"x-team": "usage-gateway", "x-feature": "f" * 999, "x-env": "", "x-other": "no"}
    with serve(*flags, shapes=wire.both_modes(upstream)) as gateway:
        httpx.post(f"{gateway.url}/v1/messages", json=wire.request(), headers=headers).raise_for_status()
        assert gateway.log(1)[0]["tags"] == {"x-feature": clip("f" * 999)}
        series = f'cost_dollars_total{{model="{wire.MODEL}",tenant="usage-gateway (caller)"}} '
        after = wait_until(lambda: httpx.get(gateway.metrics_url).text.partition(series)[2])
    report = read_report(tmp_path / "ledger", by="tag:x-feature", since="2020-01-01", prices=prices)
    assert float(pick(report, "cost")[clip("f" * 999)]) == float(after.split()[0]) > 0
    assert report["total"]["measuring_cost"] == "0"


@pytest.mark.parametrize("flags", [[], ["--metrics-port", 0]], ids=["without", "with"])
def test_only_a_gateway_with_metrics_loads_the_prices(upstream, flags):
    with serve("--upstream", upstream, *flags, script=SAY_IF_PRICES_ARE_LOADED) as gateway:
        httpx.post(f"{gateway.url}/v1/messages", json=wire.request()).raise_for_status()
        gateway.ask_script("prices:")
        wait_until(lambda: f"prices: {bool(flags)}" in gateway.stderr, 3)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--tag-header", "x-feature,X-Api-Key"], "--tag-header: that header looks like a credential"),
        (["--tag-header", "x-feature:"], "--tag-header: expected a header's name"),
        (["--metrics-port", "0", "--tenants", "absent.csv"], "--tenants absent.csv: No such file"),
    ],
)
def test_a_bad_setting_stops_the_gateway_with_one_line(upstream, flags, cause):
    done = run_command("serve", "--upstream", upstream, "--port", "0", *flags, timeout=20)
    [line] = done.stderr.splitlines()
    assert done.returncode == 2 and cause in line


def test_export_takes_since_and_leaves_out_before(tmp_path):
    records = [build_record(started_at=datetime(2027, 1, day, tzinfo=UTC)) for day in (1, 2, 3)]
    fill_ledger(tmp_path / "ledger", records)
    export = ["ledger", "export", "--ledger", tmp_path / "ledger", "--since", "2027-01-02", "--before"]
    assert json.loads(run_command(*export, "2027-01-03").stdout)["id"] == records[1].id
    assert "later than --since" in run_command(*export, "2027-01-02").stderr
