"""nginx in its three roles: the fast upstream, a contender, and a trap for stray calls."""

import os
import shutil
from contextlib import contextmanager

from tests.support.process import bare_environment, find_free_port

from .processes import LOAD_CORE, PROXY_CORE, launch
from .traffic import ANSWER

# Debian installs it outside an ordinary user's PATH.
EXECUTABLE = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")

CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
error_log stderr;
events {{ worker_connections 4096; }}
http {{
    access_log off;
    keepalive_requests 1000000000;
    keepalive_timeout 1h;
    client_max_body_size 0;
    client_body_temp_path temp;
    proxy_temp_path temp;
    fastcgi_temp_path temp;
    uwsgi_temp_path temp;
    scgi_temp_path temp;
    {upstream}
    server {{
        listen 127.0.0.1:{port} backlog=4096;
        {server}
    }}
}}
"""
FORWARD = """
        location / {
            proxy_pass http://backend;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            proxy_buffering off;
            proxy_request_buffering off;
        }
"""


def run_upstream(folder):
    """Gives every request the one JSON answer."""
    return _run(folder, LOAD_CORE, f"default_type application/json; return 200 '{ANSWER}';")


def run_proxy(folder, upstream_url):
    address = upstream_url.removeprefix("http://")
    pool = f"upstream backend {{ server {address}; keepalive 512; keepalive_requests 1000000000; }}"
    return _run(folder, PROXY_CORE, FORWARD, pool)


@contextmanager
def run_trap(folder):
    """Gives proxy variables under which a call to any other host is refused, and fails the run."""
    with _run(folder, LOAD_CORE, "access_log calls; return 403;") as (url, _):
        yield {"HTTP_PROXY": url, "HTTPS_PROXY": url, "NO_PROXY": "127.0.0.1"}
    if calls := (folder / "calls").read_text():
        raise RuntimeError(f"a peer tried to call another host:\n{calls}")


@contextmanager
def _run(folder, core, server, upstream=""):
    port = find_free_port()
    (folder / "nginx.conf").write_text(CONFIG.format(port=port, server=server, upstream=upstream))
    command = [EXECUTABLE, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
    with launch(command, port=port, core=core, folder=folder, env=bare_environment(folder)) as tree:
        yield f"http://127.0.0.1:{port}", tree
