"""Renders the chart, and reads what a cluster would read from it."""

import yaml

from .tools import DEPLOY, run, tool

CHART = DEPLOY / "helm/usage-gateway"
UPSTREAM = "http://litellm:4000"
REQUIRED = ["--set", f"image.repository=registry.example.com/usage-gateway,upstream={UPSTREAM}"]


def template(*flags, release="usage-gateway"):
    return run(tool("helm"), "template", release, CHART, *REQUIRED, *flags)


def render(*flags, **options):
    """Return the objects by kind. The dashboard's Service is under "DashboardService"."""
    objects = {}
    for one in filter(None, yaml.safe_load_all(template(*flags, **options))):
        if one["kind"] == "Service" and one["metadata"]["name"].endswith("-dashboard"):
            objects["DashboardService"] = one
        else:
            objects[one["kind"]] = one
    return objects


def find_pod(workload):
    return workload["spec"].get("jobTemplate", workload)["spec"]["template"]


def find_container(workload):
    [container] = find_pod(workload)["spec"]["containers"]
    return container


def read_environment(workload, secrets=None):
    """`secrets` maps a Secret's name to its keys and values. Without it, each reads as "secret"."""

    def read(variable):
        if "value" in variable:
            return variable["value"]
        source = variable["valueFrom"]["secretKeyRef"]
        return secrets[source["name"]][source["key"]] if secrets else "secret"

    return {variable["name"]: read(variable) for variable in find_container(workload)["env"]}
