"""Runs a real Kubernetes control plane on loopback: etcd, the API server and the controller manager."""

import json
import secrets
import ssl
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from itertools import count

import httpx
import trustme

from tests.support.installs import install_conda
from tests.support.process import bare_environment, find_free_port, wait_until

from .chart import CHART, REQUIRED
from .kubelet import run_kubelet
from .tools import run, tool

ETCD = "etcd=3.4.16"
CONTROLLERS = "statefulset,horizontalpodautoscaling,serviceaccount"
NAME = "usage-gateway"


def poll(condition):
    """Waits at a pace that leaves the processors to the control plane."""
    wait_until(lambda: condition() or time.sleep(0.2), 120)


class Cluster:
    def __init__(self, folder, api, kubelet):
        self.folder, self.api, self.kubelet = folder, api, kubelet
        self._serials = count()

    def create_namespace(self):
        """It admits only pods that meet the strictest Pod Security level."""
        name = f"test-{next(self._serials)}"
        metadata = {"name": name, "labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
        self.api.post("/api/v1/namespaces", json={"metadata": metadata}).raise_for_status()
        poll(lambda: self.api.get(f"/api/v1/namespaces/{name}/serviceaccounts/default").is_success)
        return Namespace(self, name)


class Namespace:
    """Holds one release of the chart."""

    def __init__(self, cluster, name):
        self.cluster, self.name = cluster, name

    def helm(self, command, *arguments):
        flags = ["--kubeconfig", self.cluster.folder / "kubeconfig", "--namespace", self.name]
        # An empty environment, since Helm's own variables could name another cluster.
        env = [f"{name}={value}" for name, value in bare_environment(self.cluster.folder).items()]
        return run("env", "-i", *env, tool("helm"), command, NAME, *arguments, *flags)

    def deploy(self, command, *flags, chart=CHART):
        self.helm(command, chart, *REQUIRED, *flags)

    def list(self, resource, group="api/v1"):
        response = self.cluster.api.get(f"/{group}/namespaces/{self.name}/{resource}")
        return response.raise_for_status().json()["items"]

    def list_uids(self, resource):
        return {one["metadata"]["name"]: one["metadata"]["uid"] for one in self.list(resource)}

    def try_pod(self, template):
        """Asks whether a pod would be admitted, and creates none."""
        pod = template | {"metadata": {"name": "trial"}}
        return self.cluster.api.post(f"/api/v1/namespaces/{self.name}/pods?dryRun=All", json=pod)

    def wait_for_rollout(self):
        """Until both replicas are ready, on the newest template."""

        def is_done():
            [workload] = self.list("statefulsets", "apis/apps/v1")
            status = workload["status"]
            return (
                status.get("observedGeneration") == workload["metadata"]["generation"]
                and status.get("readyReplicas") == status.get("updatedReplicas") == 2
                and status["currentRevision"] == status["updateRevision"]
            )

        poll(is_done)
        wait_until(lambda: self.ready_counts[-1:] == [2])

    @property
    def ready_counts(self):
        """How many pods a Service would have sent requests to, at each of the kubelet's looks."""
        return self.cluster.kubelet.ready_counts[self.name]

    @property
    def crashes(self):
        return self.cluster.kubelet.crashes[self.name]


@contextmanager
def run_cluster(version, folder):
    programs = install_conda(f"kubernetes-server={version}")
    etcd, peer = (f"http://127.0.0.1:{find_free_port()}" for _ in range(2))
    port = find_free_port()
    url = f"https://127.0.0.1:{port}"
    token = write_credentials(folder, url)

    with ExitStack() as stack:

        def start(program, **options):
            flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
            with (folder / f"{program.name}.log").open("w") as log:
                process = subprocess.Popen(
                    [program, *flags], cwd=folder, env=bare_environment(folder), stdout=log, stderr=log
                )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        start(
            install_conda(ETCD) / "etcd",
            listen_client_urls=etcd,
            advertise_client_urls=etcd,
            listen_peer_urls=peer,
            initial_advertise_peer_urls=peer,
            initial_cluster=f"default={peer}",
        )
        server = start(
            programs / "kube-apiserver",
            etcd_servers=etcd,
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            endpoint_reconciler_type="none",  # the default refuses to advertise loopback
            secure_port=port,
            tls_cert_file="server.crt",
            tls_private_key_file="server.key",
            token_auth_file="tokens.csv",
            authorization_mode="RBAC",
            service_account_issuer=url,
            service_account_key_file="server.key",
            service_account_signing_key_file="server.key",
            service_cluster_ip_range="10.0.0.0/24",
        )
        trust = ssl.create_default_context(cafile=folder / "ca.crt")
        headers = {"authorization": f"Bearer {token}"}
        api = httpx.Client(base_url=url, verify=trust, headers=headers, timeout=30, trust_env=False)
        stack.enter_context(api)

        def is_ready():
            assert server.poll() is None, (folder / "kube-apiserver.log").read_text()[-2000:]
            with suppress(httpx.TransportError):
                return api.get("/readyz").is_success

        poll(is_ready)
        start(
            programs / "kube-controller-manager",
            kubeconfig="kubeconfig",
            controllers=CONTROLLERS,
            leader_elect="false",
            secure_port=0,
            horizontal_pod_autoscaler_sync_period="1s",
        )
        yield Cluster(folder, api, stack.enter_context(run_kubelet(api)))


def write_credentials(folder, url):
    """Writes the server's certificate and an administrator's kubeconfig, and returns the token in it."""
    authority, token = trustme.CA(), secrets.token_hex()
    certificate = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(folder / "ca.crt")
    certificate.cert_chain_pems[0].write_to_path(folder / "server.crt")
    certificate.private_key_pem.write_to_path(folder / "server.key")
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    config = {
        "clusters": [{"name": "test", "cluster": {"server": url, "certificate-authority": "ca.crt"}}],
        "users": [{"name": "admin", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
        "current-context": "test",
    }
    (folder / "kubeconfig").write_text(json.dumps(config))
    return token
