import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from tests.support import wire
from tests.support.process import run_command, serve, wait_until
from usage_gateway.config.dashboard import DashboardSettings
from usage_gateway.config.settings import Settings
from usage_gateway.shapes.file import load_shapes

from .tools import DEPLOY, EXIT_SECONDS, STATE, read_documented, run, tool
from .traffic import DASHBOARD_KEY, ask, count_billed, count_requests, read_dashboard, run_dashboard

pytestmark = pytest.mark.deploy


def read_project(*flags, **env):
    # A developer's own deploy/.env must not take part.
    command = [tool("docker-compose"), "-f", DEPLOY / "compose.yaml", "--env-file", "/dev/null", *flags]
    return json.loads(run(*command, "config", "--format", "json", env=env))


def read_services(*flags, **env):
    return read_project(*flags, **env)["services"]


def find_volume(service, target):
    [volume] = [volume for volume in service["volumes"] if volume["target"] == target]
    return volume


def read_mounted(service, target):
    [source] = [volume["source"] for volume in service["volumes"] if volume["target"].startswith(target)]
    return yaml.safe_load(Path(source).read_text())


@contextmanager
def run_on_a_socket(variables):
    """Debian's PostgreSQL, set up as the official image sets itself up from these variables."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    user = f"--username={variables['POSTGRES_USER']}"
    with tempfile.TemporaryDirectory() as folder:
        shutil.chown(folder, "postgres")
        options = {"user": "postgres", "cwd": folder}
        run(programs / "initdb", "-N", user, "-A", variables["POSTGRES_HOST_AUTH_METHOD"], "data", **options)
        with subprocess.Popen(
            [programs / "postgres", "-D", "data", "-h", "", "-k", folder], **options
        ) as server:
            try:
                wait_until(lambda: subprocess.call([programs / "pg_isready", "-q", "-h", folder]) == 0)
                run(programs / "createdb", user, "-h", folder, variables["POSTGRES_DB"])
                yield folder
            finally:
                server.terminate()


def test_monitoring_and_the_dashboard_are_profiles():
    assert set(read_services()) == {"gateway"}
    assert set(read_services("--profile", "monitoring")) == {"gateway", "prometheus", "grafana"}
    assert set(read_services("--profile", "dashboard")) == {"gateway", "dashboard"}


def test_ports_are_on_loopback_and_mounts_exist():
    for service in read_services("--profile", "*").values():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", []))
        assert all(Path(one["source"]).exists() for one in service["volumes"] if one["type"] == "bind")


def test_tags_prices_and_tenants_pass_through():
    given = {
        "UGW_TAG_HEADER": "x-a,x-b",
        "UGW_PRICES": "/etc/usage-gateway/p",
        "UGW_TENANTS": "/etc/usage-gateway/t",
    }
    assert given.items() <= read_services(**given)["gateway"]["environment"].items()


def test_the_dashboard_has_the_gateways_files_and_hardening_but_not_its_key():
    shared = {name: name.lower() for name in ("UGW_LEDGER", "UGW_PRICES", "UGW_TENANTS", "UGW_TIMEZONE")}
    services = read_services("--profile", "dashboard", UGW_BUDGETS="budgets", **shared)
    gateway, dashboard = services["gateway"], services["dashboard"]
    assert shared.items() <= gateway["environment"].items() & dashboard["environment"].items()
    assert dashboard["environment"]["UGW_BUDGETS"] == "budgets"
    for name in ("volumes", "read_only", "cap_drop", "security_opt"):
        assert dashboard[name] == gateway[name]
    assert "secrets" not in dashboard and "UGW_MEASURE_KEY" not in dashboard["environment"]

    [port] = dashboard["ports"]
    health_check_port = int(dashboard["environment"]["UGW_PORT"])
    assert port["target"] == health_check_port == DashboardSettings.model_fields["dashboard_port"].default


def test_the_grace_period_covers_the_drain():
    grace = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]["gateway"]["stop_grace_period"]
    drain = Settings.model_fields["drain_timeout"].default
    assert int(grace.removesuffix("s")) > drain + EXIT_SECONDS


def test_measure_and_serve_accept_their_environments(upstream, tmp_path):
    services = read_services("--profile", "measure", UGW_UPSTREAM=upstream, ANTHROPIC_API_KEY="unchecked")
    measure, gateway = services["measure"], services["gateway"]
    assert "ANTHROPIC_API_KEY" not in gateway["environment"]
    for service in (measure, gateway):
        folder = find_volume(service, "/etc/usage-gateway")
        assert service["environment"]["UGW_SHAPES"] == f"{folder['target']}/shapes.json"
        load_shapes(Path(folder["source"], "shapes.json"))

    here = {"UGW_SHAPES": str(tmp_path / "shapes.json")}
    done = run_command(*measure["entrypoint"][1:], "--model", "m", env=measure["environment"] | here)
    assert done.returncode == 0, done.stderr
    with serve("--metrics-port", 0, env=gateway["environment"] | here) as running:
        assert upstream in running.stderr


def test_shapes_and_measure_work_in_the_gateways_container(upstream, tmp_path):
    env = read_services(UGW_UPSTREAM=upstream)["gateway"]["environment"]
    env |= {"UGW_SHAPES": str(DEPLOY / "shapes/shapes.json"), "XDG_STATE_HOME": str(tmp_path)}
    with serve("--metrics-port", 0, env=env) as gateway:
        assert wire.MARKER_KEY not in ask(gateway.url, model="house")
        wait_until(lambda: "house" in run_command("shapes", env=env).stdout, 60)
        done = run_command("measure", "--missing", env=env | {"ANTHROPIC_API_KEY": "unchecked"})
        assert done.returncode == 0, done.stderr
        wait_until(lambda: wire.MARKER_KEY in ask(gateway.url, model="house"))


def test_the_ledger_is_on_a_named_volume_that_measure_does_not_need():
    project = read_project("--profile", "measure")
    assert find_volume(project["services"]["gateway"], STATE)["source"] in project["volumes"]
    assert [volume["type"] for volume in project["services"]["measure"]["volumes"]] == ["bind"]


@pytest.mark.parametrize(
    ("in_file", "in_variable", "expected"),
    [(None, "", ""), (None, "variable", "variable"), ("a $key `x`\n", "variable", "a $key `x`")],
)
def test_the_entrypoint_hands_the_secret_to_the_gateway(in_file, in_variable, expected, tmp_path):
    env = {"UGW_MEASURE_KEY": in_variable, "MEASURE_KEY_FILE": ""}
    if in_file:
        (tmp_path / "key").write_text(in_file)
        env["MEASURE_KEY_FILE"] = str(tmp_path / "key")
    project = read_project(**env)
    assert "$key `x`" not in json.dumps(project).replace("$$", "$")

    gateway = project["services"]["gateway"]
    [secret] = gateway["secrets"]
    file = project["secrets"][secret["source"]]["file"]
    command = [word.replace("$$", "$").replace(secret["target"], file) for word in gateway["entrypoint"]]
    (tmp_path / "usage-gateway").write_text('#!/bin/sh\necho "$1 with [$UGW_MEASURE_KEY]"')
    (tmp_path / "usage-gateway").chmod(0o755)
    env = gateway["environment"] | {"PATH": f"{tmp_path}:{os.defpath}"}
    assert run(*command, *gateway["command"], env=env) == f"serve with [{expected}]\n"


def test_the_documented_url_reaches_postgresql_through_its_socket(upstream, tmp_path):
    documented = dict(re.findall(r"^(\w+)=(.*)", read_documented("COMPOSE_PROFILES=postgres"), re.M))
    services = read_services(UGW_UPSTREAM=upstream, UGW_DASHBOARD_KEY=DASHBOARD_KEY, **documented)
    gateway, database = services["gateway"], services["postgres"]
    assert database["network_mode"] == "none"
    assert gateway["depends_on"]["postgres"]["condition"] == "service_healthy"
    socket = find_volume(database, "/var/run/postgresql")
    assert find_volume(gateway, "/run/postgresql")["source"] == socket["source"]

    with run_on_a_socket(database["environment"]) as folder:
        env = gateway["environment"] | {"UGW_SHAPES": "", "XDG_STATE_HOME": str(tmp_path)}
        env["UGW_LEDGER"] = env["UGW_LEDGER"].replace("/run/postgresql", folder)
        with serve("--metrics-port", 0, env=env | {"UGW_LEDGER": ""}) as before:
            ask(before.url)
        with serve("--metrics-port", 0, env=env) as after:
            ask(after.url)
            wait_until(lambda: count_billed(env) == 1)
        copy = shlex.split(read_documented("ledger import -"))[-1].replace(STATE, f"{tmp_path}/usage-gateway")
        run("sh", "-c", copy, env=env | {"PATH": f"{Path(sys.executable).parent}:{os.defpath}"})
        assert count_billed(env) == 2

        dashboard = services["dashboard"]
        here = {"UGW_SHAPES": "", "UGW_LEDGER": env["UGW_LEDGER"]}
        with run_dashboard(dashboard["command"], dashboard["environment"] | here) as port:
            assert count_requests(read_dashboard(port)) == 2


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
