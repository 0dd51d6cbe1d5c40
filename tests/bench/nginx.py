"""nginx in its three roles: the fast upstream, a contender, and a trap for stray calls."""

import os
import shutil
from contextlib import contextmanager

from tests.support.process import bare_environment, find_free_port

from . import tls
from .processes import LOAD_CORE, PROXY_CORE, launch
from .traffic import Workload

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
    ssl_protocols TLSv1.3;
    proxy_ssl_protocols TLSv1.3;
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
        listen 127.0.0.1:{port} {ssl} backlog=4096;
        {server}
    }}
}}
"""
FORWARD = """
        location / {
            proxy_pass %s://backend;
            proxy_http_version 1.1;
            proxy_set_header Connection "";
            proxy_buffering off;
            proxy_request_buffering off;
        }
"""


def run_upstream(folder, is_tls):
    """Gives every request the one JSON answer."""
    server = f"default_type application/json; return 200 '{Workload().json_answer.decode()}';"
    if is_tls:
        path = tls.write_key_and_certificate(folder)
        server += f"ssl_certificate {path}; ssl_certificate_key {path};"
    return _run(folder, LOAD_CORE, server, is_tls=is_tls)


def run_proxy(folder, upstream_url):
    scheme, address = upstream_url.split("://")
    pool = f"upstream backend {{ server {address}; keepalive 512; keepalive_requests 1000000000; }}"
    server = FORWARD % scheme
    if scheme == "https":
        server += f"proxy_ssl_verify on; proxy_ssl_name {tls.NAME};"
        server += f"proxy_ssl_trusted_certificate {tls.write_authority(folder)};"
    return _run(folder, PROXY_CORE, server, pool)


@contextmanager
def run_trap(folder):
    """Gives proxy variables under which a call to any other host is refused, and fails the run."""
    with _run(folder, LOAD_CORE, "access_log calls; return 403;") as (url, _):
        yield {"HTTP_PROXY": url, "HTTPS_PROXY": url, "NO_PROXY": "127.0.0.1"}
    if calls := (folder / "calls").read_text():
        raise RuntimeError(f"a peer tried to call another host:\n{calls}")


@contextmanager
def _run(folder, core, server, upstream="", is_tls=False):
    port = find_free_port()
    config = CONFIG.format(port=port, ssl="ssl" if is_tls else "", server=server, upstream=upstream)
    (folder / "nginx.conf").write_text(config)
    command = [EXECUTABLE, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
    with launch(command, port=port, core=core, folder=folder, env=bare_environment(folder)) as tree:
        yield f"{'https' if is_tls else 'http'}://127.0.0.1:{port}", tree
