"""Starts each contender before a given upstream, as one process on the proxy's core."""

import json
import tempfile
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from tests.interop.peers import LITELLM_ENV, install_litellm, install_npm
from tests.support import wire
from tests.support.process import COMMAND, bare_environment, clean_environment, find_free_port

from . import nginx, tls
from .accounts import Accounts
from .apis import APIS, messages
from .processes import PROXY_CORE, ProcessTree, launch

DIRECT, GATEWAY, NGINX, PORTKEY, LITELLM = "direct", "gateway", "nginx", "Portkey", "LiteLLM"
LEDGER_OFF = "{gateway} with `--ledger off`"
LITELLM_VERSION = "1.91.0"
PORTKEY_VERSION = "1.15.2"


@dataclass
class Contender:
    name: str
    url: str
    tree: ProcessTree | None = None  # none for a direct connection
    accounts: Accounts | None = None  # only a gateway has them
    rewrites: bool = False  # whether it writes each request's and answer's JSON anew
    routing: Callable = lambda api: {}  # the headers that tell it where the upstream is

    def build_headers(self, api):
        return api.HEADERS | self.routing(api)

    def wait_until_idle(self):
        if self.tree:
            self.tree.wait_until_idle()

    def skip_log(self):
        """What a failed trial left in the log must not fail the next one."""
        if self.accounts:
            self.accounts.skip_to_end()

    def check_log(self, workload, outputs, abandoned=0):
        if self.accounts:
            self.accounts.check_log(workload.api, outputs, abandoned)


class Entrant(NamedTuple):
    """A contender that is not started yet."""

    name: str
    start: Callable
    role: str  # the name by which trials ask for it

    def takes_part(self, trial):
        return self.role in (GATEWAY, *trial.peers)


def list_entrants(launchers, peers):
    """`launchers` maps each gateway's name to its command."""
    entrants = [Entrant(DIRECT, run_direct, DIRECT)]
    for gateway, launcher in launchers.items():
        for name, role in [(gateway, GATEWAY), (LEDGER_OFF.format(gateway=gateway), LEDGER_OFF)]:
            entrants.append(Entrant(name, partial(run_gateway, name, launcher, role == GATEWAY), role))
    return entrants + [Entrant(name, PEERS[name], name) for name in peers]


@contextmanager
def scratch_folder():
    with tempfile.TemporaryDirectory(prefix="bench-") as name:
        yield Path(name)


@contextmanager
def run_direct(upstream_url):
    yield Contender(DIRECT, upstream_url)


@contextmanager
def run_gateway(name, launcher, has_ledger, upstream_url):
    port = find_free_port()
    shapes = wire.both_modes(upstream_url)
    for shape in shapes:
        for probe in shape["evidence"]:
            probe["usage"] |= messages.USAGE_DETAILS
    with scratch_folder() as folder:
        (folder / "shapes.json").write_bytes(wire.shapes_file(shapes))
        command = [*launcher, "serve", "--upstream", upstream_url, "--shapes", folder / "shapes.json"]
        command += ["--host", "127.0.0.1", "--port", port, "--metrics-port", 0]
        command += [] if has_ledger else ["--ledger", "off"]
        env = clean_environment({"XDG_STATE_HOME": str(folder / "state")})
        if upstream_url.startswith("https"):
            env["SSL_CERT_FILE"] = str(tls.write_authority(folder))
        accounts = Accounts(folder / "stdout", [*COMMAND, "ledger", "export"] if has_ledger else None, env)
        with launch(command, port=port, core=PROXY_CORE, folder=folder, env=env, cwd=Path.cwd()) as tree:
            yield Contender(name, f"http://127.0.0.1:{port}", tree, accounts)


@contextmanager
def run_nginx(upstream_url):
    with scratch_folder() as folder, nginx.run_proxy(folder, upstream_url) as (url, tree):
        yield Contender(NGINX, url, tree)


@contextmanager
def run_portkey(upstream_url):
    port = find_free_port()
    modules = install_npm(f"@portkey-ai/gateway@{PORTKEY_VERSION}")
    command = ["node", "--require", Path(__file__).with_name("loopback.cjs")]
    command += [modules / "@portkey-ai/gateway/build/start-server.js", f"--port={port}", "--headless"]

    def routing(api):
        return {"x-portkey-provider": api.PROVIDER, "x-portkey-custom-host": f"{upstream_url}/v1"}

    with scratch_folder() as folder:
        env = bare_environment(folder) | {"NODE_ENV": "production", "BENCH_UPSTREAM": upstream_url}
        with launch(command, port=port, core=PROXY_CORE, folder=folder, env=env) as tree:
            yield Contender(PORTKEY, f"http://127.0.0.1:{port}", tree, rewrites=True, routing=routing)


@contextmanager
def run_litellm(upstream_url):
    port = find_free_port()
    bases = {"anthropic": upstream_url, "openai": f"{upstream_url}/v1"}
    routes = {
        api.MODEL: {
            "model": f"{api.PROVIDER}/{api.MODEL}",
            "api_base": bases[api.PROVIDER],
            "api_key": "dummy",
        }
        for api in APIS
    }
    config = {"model_list": [{"model_name": name, "litellm_params": route} for name, route in routes.items()]}
    command = [install_litellm(LITELLM_VERSION), "--config", "config.yaml", "--telemetry", "False"]
    command += ["--host", "127.0.0.1", "--port", port]
    with scratch_folder() as folder, scratch_folder() as trap, nginx.run_trap(trap) as proxies:
        (folder / "config.yaml").write_text(json.dumps(config))
        env = bare_environment(folder) | LITELLM_ENV | proxies
        env |= {"LITELLM_MODE": "PRODUCTION", "LITELLM_LOG": "ERROR"}
        with launch(command, port=port, core=PROXY_CORE, folder=folder, env=env) as tree:
            yield Contender(LITELLM, f"http://127.0.0.1:{port}", tree, rewrites=True)


PEERS = {NGINX: run_nginx, PORTKEY: run_portkey, LITELLM: run_litellm}
