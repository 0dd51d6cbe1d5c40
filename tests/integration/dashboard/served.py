"""Serves a dashboard on loopback, and reads its pages as a browser would."""

import re
import subprocess
from contextlib import contextmanager
from hashlib import sha256
from html.parser import HTMLParser

import httpx
import pytest

from tests.support.process import COMMAND, clean_environment, wait_until
from usage_gateway.cli.dashboard import serve_dashboard
from usage_gateway.config.dashboard import DashboardSettings
from usage_gateway.dashboard import gate, refreshing

OPERATOR_KEY = "the-key-of-the-operator"
SHARED_PAGES = ("", "table", "waste", "exactness", "budgets", "request")
OPERATOR_PAGES = ("links", "routes")
DOWNLOADS = ("costs.csv", "waste.csv", "api/report")
ROUTES = (*SHARED_PAGES, *OPERATOR_PAGES, *DOWNLOADS)


def wait_long_until(condition):
    """Pricing has a low priority, so on a busy machine it gets a tenth of a core."""
    return wait_until(condition, 180)


def hash_key(key):
    return sha256(key.encode()).hexdigest()[:12]


class Page(HTMLParser):
    """The elements of a page, each as its attributes and its `tag`."""

    def __init__(self, response):
        super().__init__()
        self.elements = []
        self.feed(response.text)

    def handle_starttag(self, tag, attributes):
        self.elements.append(dict(attributes) | {"tag": tag})

    def list_values(self, attribute):
        return [one[attribute] for one in self.elements if one.get(attribute)]


class Dashboard:
    def __init__(self, url, client, operator_key=OPERATOR_KEY):
        self.url = url
        self.operator_key = operator_key
        self._client = client

    def send(self, method, route, key=None, cookie=None, headers=None, **options):
        """Send one request, with only the key or the cookie that is given."""
        headers = dict(headers or {})
        if key is not None:
            headers["Authorization"] = f"Bearer {key}".encode()
        if cookie is not None:
            headers["Cookie"] = f"ugw_session={cookie}"
        return self._client.send(httpx.Request(method, f"{self.url}/{route}", headers=headers, **options))

    def get(self, route, key=None, cookie=None, **parameters):
        return self.send("GET", route, key, cookie, params=parameters or None)

    def get_when_priced(self, route, key=None, **parameters):
        def get():
            response = self.get(route, key or self.operator_key, **parameters)
            return response.status_code != 503 and response

        return wait_long_until(get)

    def read_report(self, key=None, **parameters):
        return self.get_when_priced("api/report", key, **parameters).raise_for_status().json()

    def sign_in(self, key):
        """Return the cookie's value."""
        return self.send("POST", "sign-in", data={"key": key}).cookies["ugw_session"]

    def copy_link(self, tenant, **period):
        """Return the token in a team's link, from that team's page."""
        page = self.get_when_priced("", where=f"tenant={tenant}", **period)
        return re.search(r"/sign-in\?key=([\w.-]+)", page.text)[1]


def connect():
    return httpx.Client(trust_env=False, verify=False, timeout=60)  # loading certificates takes long


@contextmanager
def serve_here(ledger, operator_key=OPERATOR_KEY, **flags):
    """Serve from this process, with the rests between refreshes and after wrong keys cut short."""
    settings = DashboardSettings(ledger=str(ledger), dashboard_port=0, **flags)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gate, "WRONG_KEY_SECONDS", 0)
        patch.setattr(gate, "REST_AFTER_SEARCH", 0)
        patch.setattr(refreshing, "SHORTEST_REST_SECONDS", 0.2)
        patch.setattr(refreshing, "REST_AFTER_RECENT_CHECK", 0)
        patch.setattr(refreshing, "REST_AFTER_FULL_CHECK", 0)
        patch.setattr(refreshing, "REST_AFTER_REPRICING", 0)
        # A change that only the routine round would find has been missed, and a test must not pass on it.
        patch.setattr(refreshing, "REST_AFTER_ROUTINE_REPRICING", 10**9)
        with serve_dashboard(settings, operator_key) as url, connect() as client:
            yield Dashboard(url, client, operator_key)


@contextmanager
def run_process(folder, *flags, env=None):
    """Run the real command. It keeps its files in `folder`/tmp, and its output is in `folder`/log."""
    (folder / "tmp").mkdir(exist_ok=True)
    log = folder / "log"
    command = [*COMMAND, "dashboard", "--port", "0", *map(str, flags)]
    env = clean_environment({"TMPDIR": str(folder / "tmp"), **(env or {})})
    with (
        log.open("w") as out,
        subprocess.Popen(command, env=env, stdout=out, stderr=out, start_new_session=True) as process,
        connect() as client,
    ):
        try:
            last_words = "listening on" if "UGW_DASHBOARD_KEY" in env else "across restarts"
            wait_long_until(lambda: last_words in log.read_text() or process.poll() is not None)
            assert process.poll() is None, log.read_text()
            url = re.search(r"listening on (\S+)", log.read_text())[1]
            key = env.get("UGW_DASHBOARD_KEY") or re.search(r"key=(\S+)", log.read_text())[1]
            yield Dashboard(url, client, key), process
        finally:
            process.kill()
