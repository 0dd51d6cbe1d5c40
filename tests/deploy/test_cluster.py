"""Installs and upgrades the chart against a real API server and StatefulSet controller.

`kept/` has the charts of earlier releases, as `helm package` wrote them.
"""

from pathlib import Path

import pytest

from .chart import find_pod
from .cluster import poll, run_cluster
from .kubelet import BAD_TAGS

pytestmark = pytest.mark.deploy

# The controller of the first ignores minReadySeconds under Parallel, and that of the second honors it.
OLDER, NEWER = "1.33.4", "1.34.3"
KEPT = Path(__file__).with_name("kept")


@pytest.fixture(scope="module")
def older(tmp_path_factory):
    with run_cluster(OLDER, tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def newer(tmp_path_factory):
    with run_cluster(NEWER, tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


def install(cluster, *flags, **options):
    namespace = cluster.create_namespace()
    namespace.deploy("install", *flags, **options)
    namespace.wait_for_rollout()
    namespace.ready_counts.clear()
    return namespace


def release_badly(namespace, tag, **options):
    """Returns once the new pods have had three lives, in which the controller could have gone on."""
    crashes = namespace.crashes
    namespace.deploy("upgrade", "--set", f"image.tag={tag}", **options)
    poll(lambda: namespace.crashes >= crashes + 3)


def test_it_installs_as_the_manual_says(newer):
    namespace = newer.create_namespace()
    namespace.deploy("upgrade", "--install", "--wait", "--timeout", "2m")
    assert set(namespace.list_uids("pods")) == {"usage-gateway-0", "usage-gateway-1"}
    claims = namespace.list_uids("persistentvolumeclaims")
    assert set(claims) == {"ledger-usage-gateway-0", "ledger-usage-gateway-1"}

    namespace.helm("uninstall")
    kept = namespace.list("persistentvolumeclaims")
    assert [claim["metadata"].keys() & {"ownerReferences", "deletionTimestamp"} for claim in kept] == [
        set()
    ] * 2


def test_with_everything_on_its_pods_meet_the_restricted_level(newer, everything):
    namespace = install(newer, *everything)
    [dashboard] = namespace.list("deployments", "apis/apps/v1")
    assert namespace.try_pod(find_pod(dashboard)).status_code == 201
    [check] = namespace.list("cronjobs", "apis/batch/v1")
    pod = find_pod(check)
    assert namespace.try_pod(pod).status_code == 201
    del pod["spec"]["securityContext"]["runAsNonRoot"]
    assert "violates PodSecurity" in namespace.try_pod(pod).text

    # The autoscaler has set the count by now, and Helm must not fight it for that field.
    namespace.deploy("upgrade", *everything, "--set", "image.tag=next")
    namespace.wait_for_rollout()
    assert min(namespace.ready_counts) == 1


@pytest.mark.parametrize("release", ["0.3.0", "0.4.0"])
@pytest.mark.parametrize("persistence", ["true", "false"])
def test_an_upgrade_replaces_one_pod_at_a_time_and_keeps_the_claims(older, release, persistence):
    flags = ["--set", f"persistence.enabled={persistence}"]
    namespace = install(older, *flags, chart=KEPT / f"usage-gateway-{release}.tgz")
    pods, claims = namespace.list_uids("pods"), namespace.list_uids("persistentvolumeclaims")

    # With this flag, the new chart gets no default for a value that the old one lacked.
    namespace.deploy("upgrade", "--reuse-values")
    namespace.wait_for_rollout()
    assert min(namespace.ready_counts) == 1
    assert not pods.items() & namespace.list_uids("pods").items()
    assert namespace.list_uids("persistentvolumeclaims") == claims
    assert len(claims) == (2 if persistence == "true" else 0)


@pytest.mark.parametrize("tag", BAD_TAGS)
def test_a_bad_release_stops_at_the_first_pod_and_a_rollback_recovers(older, tag):
    namespace = install(older)
    survivor = namespace.list_uids("pods")["usage-gateway-0"]
    release_badly(namespace, tag)
    assert min(namespace.ready_counts) == namespace.ready_counts[-1] == 1

    namespace.helm("rollback")
    namespace.wait_for_rollout()
    assert namespace.list_uids("pods")["usage-gateway-0"] == survivor


@pytest.mark.parametrize("version", ["older", "newer"])
def test_a_good_release_recovers_from_a_bad_one(request, version):
    namespace = install(request.getfixturevalue(version))
    release_badly(namespace, "crashes")
    namespace.deploy("upgrade", "--set", "image.tag=good")
    namespace.wait_for_rollout()
    assert min(namespace.ready_counts) == 1


def test_min_ready_seconds_alone_let_a_bad_release_take_every_pod(older):
    """Shows that the tests above meet the fault that the readiness probe guards against."""
    chart = KEPT / "usage-gateway-0.4.0.tgz"
    namespace = install(older, chart=chart)
    release_badly(namespace, "crashes", chart=chart)
    poll(lambda: 0 in namespace.ready_counts)
    poll(lambda: namespace.list("statefulsets", "apis/apps/v1")[0]["status"].get("updatedReplicas") == 2)
