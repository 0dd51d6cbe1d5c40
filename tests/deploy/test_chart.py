from importlib.metadata import version
from pathlib import Path

import httpx
import pytest
import yaml

from tests.support import wire
from tests.support.process import run_command, serve
from usage_gateway.demo.simulator import fold
from usage_gateway.telemetry.sink import EXIT_PATIENCE_SECONDS

from .tools import DEPLOY, run, tool

pytestmark = pytest.mark.deploy

CHART = DEPLOY / "helm/usage-gateway"
UPSTREAM = "http://litellm:4000"
REQUIRED = ["--set", f"image.repository=registry.example.com/usage-gateway,upstream={UPSTREAM}"]


def template(*flags, release="test"):
    return run(tool("helm"), "template", release, CHART, *REQUIRED, *flags)


def render(*flags, **options):
    return {one["kind"]: one for one in yaml.safe_load_all(template(*flags, **options)) if one}


def find_pod(workload):
    return workload["spec"].get("jobTemplate", workload)["spec"]["template"]


def find_container(workload):
    [container] = find_pod(workload)["spec"]["containers"]
    return container


def read_environment(workload):
    return {one["name"]: one.get("value", "from-a-secret") for one in find_container(workload)["env"]}


@pytest.fixture
def shapes(tmp_path):
    path = tmp_path / "shapes.json"
    path.write_bytes(wire.shapes_file(wire.both_modes(UPSTREAM)))
    return path


@pytest.fixture
def everything(shapes):
    return ["-f", Path(__file__).with_name("everything.yaml"), "--set-file", f"shapes={shapes}"]


@pytest.fixture(params=["default", "everything"])
def values(request, everything):
    return everything if request.param == "everything" else []


def test_it_lints(values):
    run(tool("helm"), "lint", "--strict", CHART, *REQUIRED, *values)


def test_it_renders_valid_objects(values, tmp_path):
    (tmp_path / "all.yaml").write_text(template(*values))
    report = run(tool("kubernetes-validate"), "--strict", tmp_path / "all.yaml")
    kinds = {"ConfigMap", "Deployment", "PodDisruptionBudget", "Service"}
    kinds |= {"CronJob", "HorizontalPodAutoscaler"} if values else set()
    assert set(render(*values)) == kinds
    # It only warns of an object that it has no schema for.
    assert report.count("passed for resource") == len(kinds), report


def test_the_grace_period_covers_the_pause_the_drain_and_the_flush(values):
    deployment = render(*values)["Deployment"]
    _, pause = find_container(deployment)["lifecycle"]["preStop"]["exec"]["command"]
    needed = int(pause) + int(read_environment(deployment)["UGW_DRAIN_TIMEOUT"]) + EXIT_PATIENCE_SECONDS
    assert find_pod(deployment)["spec"]["terminationGracePeriodSeconds"] > needed


def test_the_default_tag_is_the_packages_version():
    assert find_container(render()["Deployment"])["image"].endswith(f":{version('usage-gateway')}")


def test_new_shapes_roll_the_pods(shapes):
    before, after = render(), render("--set-file", f"shapes={shapes}")
    assert after["ConfigMap"]["data"]["shapes.json"] == shapes.read_text()
    assert find_pod(before["Deployment"]) != find_pod(after["Deployment"])
    assert before == render()


def test_an_upgrade_leaves_the_count_to_the_autoscaler(everything):
    assert render()["Deployment"]["spec"]["replicas"] == 2
    assert "replicas" not in render(*everything)["Deployment"]["spec"]


def test_the_check_is_apart_from_the_gateway_and_never_retried(everything):
    objects = render(*everything, release="r" * 53)
    gateway, check = find_pod(objects["Deployment"]), find_pod(objects["CronJob"])
    budget = objects["PodDisruptionBudget"]["spec"]["selector"]["matchLabels"]
    for selector in (objects["Service"]["spec"]["selector"], budget):
        assert selector.items() <= gateway["metadata"]["labels"].items()
        assert not selector.items() <= check["metadata"]["labels"].items()
    assert "ANTHROPIC_API_KEY" not in read_environment(objects["Deployment"])
    assert gateway["spec"]["enableServiceLinks"] is check["spec"]["enableServiceLinks"] is False
    assert objects["CronJob"]["spec"]["jobTemplate"]["spec"]["backoffLimit"] == 0
    assert check["spec"]["restartPolicy"] == "Never"
    assert len(objects["CronJob"]["metadata"]["name"]) <= 52


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--set", "image.repository="], "set image.repository"),
        (["--set", "upstream=,check.enabled=false"], "set upstream, anthropicUpstream or openaiUpstream"),
        (["--set", f"upstream=,openaiUpstream={UPSTREAM}/v1"], "the check needs upstream"),
        (["--set", "check.secretName="], "set check.secretName"),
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
    objects = render(*everything, "--set", f"upstream={upstream}")
    shapes.write_text(objects["ConfigMap"]["data"]["shapes.json"])
    here = {"UGW_SHAPES": str(shapes)}

    with serve("--metrics-port", 0, env=read_environment(objects["Deployment"]) | here) as gateway:
        for probe in ("readinessProbe", "livenessProbe"):
            path = find_container(objects["Deployment"])[probe]["httpGet"]["path"]
            assert httpx.get(gateway.url + path).status_code == 200
        httpx.post(f"{gateway.url}/v1/messages", json=wire.request(model="m"), headers={"x-tenant": "acme"})
        [line] = gateway.log(1)
        assert (line["outcome"], line["tenant"]) == ("normalized", "acme")

    arguments, env = find_container(objects["CronJob"])["args"], read_environment(objects["CronJob"]) | here
    assert run_command(*arguments, env=env).returncode == 0
    simulator.report = fold()
    assert run_command(*arguments, env=env).returncode == 1
