"""Starts each contender before a given upstream, as one process on the proxy's core."""

import json
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from tests.interop.peers import LITELLM_ENV, install_litellm, install_npm
from tests.support import wire
from tests.support.process import bare_environment, clean_environment, find_free_port

from . import nginx
from .processes import PROXY_CORE, ProcessTree, launch
from .traffic import HEADERS

DIRECT, GATEWAY, NGINX, PORTKEY, LITELLM = "direct", "gateway", "nginx", "Portkey", "LiteLLM"
LITELLM_VERSION = "1.91.0"
PORTKEY_VERSION = "1.15.2"


@dataclass
class Contender:
    name: str
    url: str
    tree: ProcessTree | None = None  # none for a direct connection
    headers: dict = field(default_factory=HEADERS.copy)
    usage_log: Path | None = None

    @property
    def is_gateway(self):
        return self.usage_log is not None


@contextmanager
def scratch_folder():
    with tempfile.TemporaryDirectory(prefix="bench-") as name:
        yield Path(name)


@contextmanager
def run_gateway(name, launcher, upstream_url):
    port = find_free_port()
    with scratch_folder() as folder:
        shapes = folder / "shapes.json"
        shapes.write_bytes(wire.shapes_file(wire.both_modes(upstream_url)))
        command = [*launcher, "serve", "--upstream", upstream_url, "--shapes", shapes]
        command += ["--host", "127.0.0.1", "--port", port, "--metrics-port", 0]
        env = clean_environment()
        with launch(command, port=port, core=PROXY_CORE, folder=folder, env=env, cwd=Path.cwd()) as tree:
            yield Contender(name, f"http://127.0.0.1:{port}", tree, usage_log=folder / "stdout")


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
    routing = {"x-portkey-provider": "anthropic", "x-portkey-custom-host": f"{upstream_url}/v1"}
    with scratch_folder() as folder:
        env = bare_environment(folder) | {"NODE_ENV": "production", "BENCH_UPSTREAM": upstream_url}
        with launch(command, port=port, core=PROXY_CORE, folder=folder, env=env) as tree:
            yield Contender(PORTKEY, f"http://127.0.0.1:{port}", tree, HEADERS | routing)


@contextmanager
def run_litellm(upstream_url):
    port = find_free_port()
    route = {"model": f"anthropic/{wire.MODEL}", "api_base": upstream_url, "api_key": "dummy"}
    config = {"model_list": [{"model_name": wire.MODEL, "litellm_params": route}]}
    command = [install_litellm(LITELLM_VERSION), "--config", "config.yaml", "--telemetry", "False"]
    command += ["--host", "127.0.0.1", "--port", port]
    with scratch_folder() as folder, scratch_folder() as trap, nginx.run_trap(trap) as proxies:
        (folder / "config.yaml").write_text(json.dumps(config))
        env = bare_environment(folder) | LITELLM_ENV | proxies
        env |= {"LITELLM_MODE": "PRODUCTION", "LITELLM_LOG": "ERROR"}
        with launch(command, port=port, core=PROXY_CORE, folder=folder, env=env) as tree:
            yield Contender(LITELLM, f"http://127.0.0.1:{port}", tree)


PEERS = {NGINX: run_nginx, PORTKEY: run_portkey, LITELLM: run_litellm}
