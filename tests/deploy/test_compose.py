import json
from pathlib import Path

import pytest
import yaml

from tests.support.process import run_command, serve
from usage_gateway.config.settings import Settings
from usage_gateway.shapes.file import load_shapes
from usage_gateway.telemetry.sink import EXIT_PATIENCE_SECONDS

from .tools import DEPLOY, run, tool

pytestmark = pytest.mark.deploy


def read_services(*flags, **env):
    # A developer's own deploy/.env must not take part.
    command = [tool("docker-compose"), "-f", DEPLOY / "compose.yaml", "--env-file", "/dev/null", *flags]
    return json.loads(run(*command, "config", "--format", "json", env=env))["services"]


def read_mounted(service, target):
    [source] = [volume["source"] for volume in service["volumes"] if volume["target"].startswith(target)]
    return yaml.safe_load(Path(source).read_text())


def test_monitoring_is_a_profile():
    assert set(read_services()) == {"gateway"}
    assert set(read_services("--profile", "monitoring")) == {"gateway", "prometheus", "grafana"}


def test_ports_are_on_loopback_and_mounts_exist():
    for service in read_services("--profile", "*").values():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        assert all(Path(one["source"]).exists() for one in service["volumes"] if one["type"] == "bind")


def test_the_grace_period_covers_the_drain():
    grace = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]["gateway"]["stop_grace_period"]
    drain = Settings.model_fields["drain_timeout"].default
    assert int(grace.removesuffix("s")) > drain + EXIT_PATIENCE_SECONDS


def test_measure_and_serve_accept_their_environments(upstream, tmp_path):
    services = read_services("--profile", "measure", UGW_UPSTREAM=upstream, ANTHROPIC_API_KEY="unchecked")
    measure, gateway = services["measure"], services["gateway"]
    assert "ANTHROPIC_API_KEY" not in gateway["environment"]
    for service in (measure, gateway):
        [folder] = service["volumes"]
        assert service["environment"]["UGW_SHAPES"] == f"{folder['target']}/shapes.json"
        load_shapes(Path(folder["source"], "shapes.json"))

    here = {"UGW_SHAPES": str(tmp_path / "shapes.json")}
    done = run_command(*measure["entrypoint"][1:], "--model", "m", env=measure["environment"] | here)
    assert done.returncode == 0, done.stderr
    with serve("--metrics-port", 0, env=gateway["environment"] | here) as running:
        assert upstream in running.stderr


def test_the_monitoring_services_point_at_each_other():
    services = read_services("--profile", "monitoring")
    prometheus, grafana = services["prometheus"], services["grafana"]

    [job] = read_mounted(prometheus, "/etc/prometheus/prometheus.yml")["scrape_configs"]
    metrics_port = services["gateway"]["environment"]["UGW_METRICS_PORT"]
    assert job["static_configs"] == [{"targets": [f"gateway:{metrics_port}"]}]
    [source] = read_mounted(grafana, "/etc/grafana/provisioning/datasources/")["datasources"]
    assert source["url"] == f"http://prometheus:{prometheus['ports'][0]['target']}"
    [provider] = read_mounted(grafana, "/etc/grafana/provisioning/dashboards/")["providers"]
    assert read_mounted(grafana, provider["options"]["path"])["panels"]
