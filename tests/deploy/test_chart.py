from base64 import b64decode
from importlib.metadata import version

import httpx
import pytest

from tests.support import wire
from tests.support.process import run_command, serve
from usage_gateway.config.dashboard import DashboardSettings
from usage_gateway.config.settings import Settings
from usage_gateway.demo.simulator import fold

from .chart import CHART, REQUIRED, UPSTREAM, find_container, find_pod, read_environment, render, template
from .tools import EXIT_SECONDS, STATE, run, tool

pytestmark = pytest.mark.deploy

WORKLOADS = ("StatefulSet", "Deployment", "CronJob")


@pytest.fixture(params=["default", "everything"])
def values(request, everything):
    return everything if request.param == "everything" else []


def test_it_lints(values):
    run(tool("helm"), "lint", "--strict", CHART, *REQUIRED, *values)


def test_it_renders_valid_objects(values, tmp_path):
    (tmp_path / "all.yaml").write_text(template(*values))
    report = run(tool("kubernetes-validate"), "--strict", tmp_path / "all.yaml")
    kinds = {"ConfigMap", "StatefulSet", "PodDisruptionBudget", "Service"}
    kinds |= {"CronJob", "HorizontalPodAutoscaler", "Deployment", "DashboardService"} if values else set()
    assert set(render(*values)) == kinds
    # It only warns of an object that it has no schema for.
    assert report.count("passed for resource") == len(kinds), report


def test_the_grace_period_covers_the_pause_the_drain_and_the_flush(values):
    workload = render(*values)["StatefulSet"]
    _, pause = find_container(workload)["lifecycle"]["preStop"]["exec"]["command"]
    needed = int(pause) + int(read_environment(workload)["UGW_DRAIN_TIMEOUT"]) + EXIT_SECONDS
    assert find_pod(workload)["spec"]["terminationGracePeriodSeconds"] > needed


def test_the_default_tag_is_the_packages_version():
    assert find_container(render()["StatefulSet"])["image"].endswith(f":{version('usage-gateway')}")


def test_new_shapes_roll_the_pods(shapes):
    before, after = render(), render("--set-file", f"shapes={shapes}")
    assert after["ConfigMap"]["data"]["shapes.json"] == shapes.read_text()
    assert find_pod(before["StatefulSet"]) != find_pod(after["StatefulSet"])
    assert before == render()


def test_tags_prices_and_tenants_reach_the_gateway_and_new_ones_roll_the_pods(everything, tmp_path):
    files = {
        "prices": b"[models.house]\nmultiplier = 0.5\n",
        "tenants": "key_hash;tenant\r\n1;Café".encode("cp1252"),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    flags = [*everything, *(f"--set-file={name}={tmp_path / name}" for name in files)]
    objects = render(*flags)
    env, stored = read_environment(objects["StatefulSet"]), objects["ConfigMap"]["binaryData"]
    assert env["UGW_TAG_HEADER"] == "x-feature,x-environment"
    for name, content in files.items():
        path = env[f"UGW_{name.upper()}"].removeprefix("/etc/usage-gateway/")
        assert b64decode(stored[path]) == content
    (tmp_path / "tenants").write_text("other")
    assert find_pod(render(*flags)["StatefulSet"]) != find_pod(objects["StatefulSet"])


def test_an_upgrade_leaves_the_count_to_the_autoscaler(everything):
    assert render()["StatefulSet"]["spec"]["replicas"] == 2
    objects = render(*everything)
    assert "replicas" not in objects["StatefulSet"]["spec"]
    assert objects["HorizontalPodAutoscaler"]["spec"]["scaleTargetRef"]["kind"] == "StatefulSet"


def test_each_replica_has_a_claim_that_its_user_can_write(values):
    workload = render(*values)["StatefulSet"]
    [claim] = workload["spec"]["volumeClaimTemplates"]
    assert {"name": claim["metadata"]["name"], "mountPath": STATE} in find_container(workload)["volumeMounts"]
    assert find_pod(workload)["spec"]["securityContext"]["fsGroup"] == 10001
    assert "persistentVolumeClaimRetentionPolicy" not in workload["spec"]  # the default keeps them


@pytest.mark.parametrize("persistence", ["enabled=true", "enabled=false", "fsGroup=null"])
def test_each_mount_has_exactly_one_volume(everything, persistence):
    objects = render(*everything, "--set", f"persistence.{persistence}")
    for workload in (objects["StatefulSet"], objects["CronJob"], objects["Deployment"]):
        volumes = [claim["metadata"] for claim in workload["spec"].get("volumeClaimTemplates", [])]
        volumes += find_pod(workload)["spec"]["volumes"]
        mounts = find_container(workload)["volumeMounts"]
        assert sorted(one["name"] for one in volumes) == sorted(one["name"] for one in mounts)


def test_the_service_also_selects_the_pods_of_the_first_release():
    """The changelog's upgrade keeps them serving until the new pods are ready."""
    objects = render()
    assert (
        objects["Service"]["metadata"]["name"] == objects["ConfigMap"]["metadata"]["name"] == "usage-gateway"
    )
    assert objects["Service"]["spec"]["selector"] == {
        "app.kubernetes.io/name": "usage-gateway",
        "app.kubernetes.io/instance": "usage-gateway",
        "app.kubernetes.io/component": "proxy",
    }


@pytest.mark.parametrize(
    ("value", "limit"),
    [
        ("replicas=2", "1024Mi"),
        ("resources=null", "1024Mi"),
        ("resources.limits.cpu=1", "1024Mi"),
        ("bufferMib=2048", "2560Mi"),
        ("workers=4", "1408Mi"),
        ("workers=null", "1024Mi"),
        ("resources.limits.memory=3Gi", "3Gi"),
        ("resources.requests.memory=1.5Gi", "1536Mi"),
        ("resources.requests.memory=2G", "1908Mi"),
        ("resources.requests.memory=2147483648", "2048Mi"),
    ],
)
def test_the_memory_limit_fits_the_buffer_and_the_request(value, limit):
    assert find_container(render("--set", value)["StatefulSet"])["resources"]["limits"]["memory"] == limit


def test_only_the_gateway_gets_workers_and_only_if_there_are_several(everything):
    objects = render(*everything, "--set", "workers=3")
    assert read_environment(objects["StatefulSet"])["UGW_WORKERS"] == "3"
    assert "UGW_WORKERS" not in read_environment(objects["CronJob"])
    assert "UGW_WORKERS" not in read_environment(render()["StatefulSet"])


def test_the_default_buffer_is_the_gateways():
    buffer = read_environment(render()["StatefulSet"])["UGW_BUFFER_MIB"]
    assert int(buffer) == Settings.model_fields["buffer_mib"].default


def test_only_the_gateway_gets_the_url_and_the_key_and_only_from_secrets(everything):
    objects, names = render(*everything), {"UGW_LEDGER", "UGW_MEASURE_KEY"}
    secrets = {"database": {"UGW_LEDGER": "url"}, "measure-key": {"UGW_MEASURE_KEY": "key"}}
    env = read_environment(objects["StatefulSet"], secrets)
    assert (env["UGW_LEDGER"], env["UGW_MEASURE_KEY"], env["UGW_MEASURE_BUDGET"]) == ("url", "key", "5000000")
    assert env["UGW_MEASURE_DOLLARS"] == "12.5"
    assert not names & set(read_environment(objects["CronJob"]))
    assert not names & set(read_environment(render()["StatefulSet"]))


def test_a_budget_of_zero_is_not_taken_for_the_default():
    assert read_environment(render("--set", "measure.budget=0")["StatefulSet"])["UGW_MEASURE_BUDGET"] == "0"


def test_the_check_is_apart_from_the_gateway_and_never_retried(everything):
    objects = render(*everything, release="r" * 53)
    gateway, check = find_pod(objects["StatefulSet"]), find_pod(objects["CronJob"])
    budget = objects["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"]
    for selector in (objects["Service"]["spec"]["selector"], budget):
        assert selector.items() <= gateway["metadata"]["labels"].items()
        assert not selector.items() <= check["metadata"]["labels"].items()
    assert "ANTHROPIC_API_KEY" not in read_environment(objects["StatefulSet"])
    assert gateway["spec"]["enableServiceLinks"] is check["spec"]["enableServiceLinks"] is False
    assert objects["CronJob"]["spec"]["jobTemplate"]["spec"]["backoffLimit"] == 0
    assert check["spec"]["restartPolicy"] == "Never"
    assert len(objects["CronJob"]["metadata"]["name"]) <= 52


def test_the_dashboard_is_apart_from_the_gateway_and_as_hardened(everything):
    objects = render(*everything, release="r" * 53)
    gateway, dashboard = objects["StatefulSet"], objects["Deployment"]

    def list_selected(selector):
        labels = {kind: find_pod(objects[kind])["metadata"]["labels"] for kind in WORKLOADS}
        return [kind for kind in WORKLOADS if selector.items() <= labels[kind].items()]

    for kind in ("StatefulSet", "PodDisruptionBudget"):
        assert list_selected(objects[kind]["spec"]["selector"]["matchLabels"]) == ["StatefulSet"]
    assert list_selected(objects["Service"]["spec"]["selector"]) == ["StatefulSet"]
    assert list_selected(dashboard["spec"]["selector"]["matchLabels"]) == ["Deployment"]
    assert list_selected(objects["DashboardService"]["spec"]["selector"]) == ["Deployment"]
    assert len(objects["DashboardService"]["metadata"]["name"]) <= 63

    for name in ("securityContext", "automountServiceAccountToken", "enableServiceLinks"):
        assert find_pod(dashboard)["spec"][name] == find_pod(gateway)["spec"][name]
    assert find_container(dashboard)["securityContext"] == find_container(gateway)["securityContext"]
    assert "UGW_MEASURE_KEY" not in read_environment(dashboard)
    assert "UGW_DASHBOARD_KEY" not in read_environment(gateway)
    [port] = find_container(dashboard)["ports"]
    assert port["containerPort"] == DashboardSettings.model_fields["dashboard_port"].default


def test_the_dashboard_uses_the_gateways_url_unless_it_has_its_own(everything):
    workload = render(*everything, "--set", "dashboard.postgres.secretName=")["Deployment"]
    secrets = {"database": {"UGW_LEDGER": "url"}, "dashboard-key": {"UGW_DASHBOARD_KEY": "key"}}
    assert read_environment(workload, secrets)["UGW_LEDGER"] == "url"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--set", "image.repository="], "set image.repository"),
        (["--set", "upstream=,check.enabled=false"], "set upstream, anthropicUpstream or openaiUpstream"),
        (["--set", f"upstream=,openaiUpstream={UPSTREAM}/v1"], "the check needs upstream"),
        (["--set", "check.secretName="], "set check.secretName"),
        (["--set", "persistence=null"], "use --reset-then-reuse-values"),
        (["--set", "postgres.secretName="], "the dashboard needs PostgreSQL"),
        (["--set", "dashboard.secretName="], "set dashboard.secretName"),
        (["--set", "dashboard.secretKey=null"], "use --reset-then-reuse-values"),
    ],
)
def test_a_missing_value_is_named(everything, flags, message):
    with pytest.raises(AssertionError, match=message):
        template(*everything, *flags)


def test_the_check_is_refused_with_nothing_to_check():
    with pytest.raises(AssertionError, match="the check needs shapes"):
        template("--set", "check.enabled=true,check.secretName=key")


def test_the_rendered_commands_really_serve_and_check(everything, shapes, simulator, upstream):
    shapes.unlink()
    assert run_command("measure", "--upstream", upstream, "--model", "m", "--shapes", shapes).returncode == 0
    values = f"upstream={upstream},postgres.secretName=,measure.secretName=,dashboard.enabled=false"
    objects = render(*everything, "--set", values)
    shapes.write_text(objects["ConfigMap"]["data"]["shapes.json"])
    here = {"UGW_SHAPES": str(shapes)}

    with serve("--metrics-port", 0, env=read_environment(objects["StatefulSet"]) | here) as gateway:
        for probe in ("readinessProbe", "livenessProbe"):
            path = find_container(objects["StatefulSet"])[probe]["httpGet"]["path"]
            assert httpx.get(gateway.url + path).status_code == 200
        httpx.post(f"{gateway.url}/v1/messages", json=wire.request(model="m"), headers={"x-tenant": "acme"})
        [line] = gateway.log(1)
        assert (line["outcome"], line["tenant"]) == ("normalized", "acme")

    arguments, env = find_container(objects["CronJob"])["args"], read_environment(objects["CronJob"]) | here
    assert run_command(*arguments, env=env).returncode == 0
    simulator.report = fold()
    assert run_command(*arguments, env=env).returncode == 1
