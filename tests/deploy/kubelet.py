"""Stands in for the scheduler and the kubelet. It runs no container, and only reports on each pod.

The image's tag chooses how the gateway behaves, and the pod's own readiness probe decides when it is ready.
Each look at the pods counts as one second of their lives, so they age many times faster than the clock.
"""

import threading
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import count
from math import inf
from typing import NamedTuple

PAUSE_BETWEEN_LOOKS = 0.05
START_SECONDS, BACKOFF_SECONDS = 2, 10


class Behavior(NamedTuple):
    first_start_seconds: int = START_SECONDS
    serving_seconds: float = inf


BAD_TAGS = {
    "never-ready": Behavior(serving_seconds=0),
    "crashes": Behavior(serving_seconds=8),
    "migrates-and-crashes": Behavior(first_start_seconds=30, serving_seconds=8),
}


class Kubelet:
    def __init__(self, api):
        self.ready_counts, self.crashes = defaultdict(list), Counter()  # by namespace
        self._api, self._lives = api, {}

    def look(self):
        pods = self._api.get("/api/v1/pods").raise_for_status().json()["items"]
        ready = Counter(pod["metadata"]["namespace"] for pod in pods if is_ready(pod))
        for namespace in {*ready, *self.ready_counts}:
            self.ready_counts[namespace].append(ready[namespace])
        for pod in pods:
            if (response := self._tend(pod)) is not None:
                # The controller may have changed or replaced the pod since it was listed.
                assert response.is_success or response.status_code in (404, 409), response.text

    def _tend(self, pod):
        metadata = pod["metadata"]
        uid, path = metadata["uid"], "/api/v1/namespaces/{namespace}/pods/{name}".format(**metadata)
        if "deletionTimestamp" in metadata:
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}}
            return self._api.request("DELETE", path, json=options)
        if "nodeName" not in pod["spec"]:
            binding = {"metadata": {"name": metadata["name"], "uid": uid}, "target": {"name": "node"}}
            return self._api.post(f"{path}/binding", json=binding)
        ready = next(self._lives.setdefault(uid, self._live(pod)))
        if ready != is_ready(pod) or pod["status"]["phase"] != "Running":
            now = datetime.now(UTC).isoformat(timespec="seconds")
            condition = {"type": "Ready", "status": str(ready), "lastTransitionTime": now}
            status = {"phase": "Running", "conditions": [condition]}
            return self._api.put(f"{path}/status", json=pod | {"status": status})

    def _live(self, pod):
        """Yields whether the pod is ready, for each second of its life."""
        [container] = pod["spec"]["containers"]
        probe = container["readinessProbe"]
        start, serving = BAD_TAGS.get(container["image"].rpartition(":")[2], Behavior())
        passes = 0  # the real kubelet also keeps this count when it restarts a container
        while True:
            ready, first_probe = False, max(start, probe.get("initialDelaySeconds", 0))
            for age in count():
                if age >= start + serving:
                    break
                if age >= first_probe and (age - first_probe) % probe["periodSeconds"] == 0:
                    passes += 1
                    ready = passes >= probe["successThreshold"]
                yield ready
            self.crashes[pod["metadata"]["namespace"]] += 1
            yield from [False] * BACKOFF_SECONDS
            start = START_SECONDS


def is_ready(pod):
    conditions = {one["type"]: one["status"] for one in pod["status"].get("conditions", [])}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]


@contextmanager
def run_kubelet(api):
    kubelet, stopping = Kubelet(api), threading.Event()

    def keep_looking():
        while not stopping.wait(PAUSE_BETWEEN_LOOKS):
            kubelet.look()

    with ThreadPoolExecutor(1) as pool:
        looking = pool.submit(keep_looking)
        try:
            yield kubelet
        finally:
            stopping.set()
            looking.result()
