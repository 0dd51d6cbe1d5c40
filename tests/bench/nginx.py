"""nginx in its two roles: the fast upstream, and a contender."""

import os
import shutil
from contextlib import contextmanager

from tests.support.process import bare_environment, find_free_port

from . import tls
from .processes import launch
from .traffic import MODEL_LIST, Workload

# Debian installs it outside an ordinary user's PATH.
EXECUTABLE = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")

CONFIG = """
daemon off;
{processes}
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
        listen 127.0.0.1:{port} {ssl} backlog=4096 reuseport;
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


def run_upstream(folder, api, is_tls):
    """Gives every POST the one JSON answer. It is one process, on the caller's cores."""
    server = f"""
        default_type application/json;
        if ($request_method = GET) {{ return 200 '{MODEL_LIST.decode()}'; }}
        return 200 '{Workload(api).json_answer.decode()}';
    """
    if is_tls:
        path = tls.write_key_and_certificate(folder)
        server += f"ssl_certificate {path}; ssl_certificate_key {path};"
    return _run(folder, os.sched_getaffinity(0), server, is_tls=is_tls)


def run_proxy(folder, upstream_url, cores):
    scheme, address = upstream_url.split("://")
    pool = f"upstream backend {{ server {address}; keepalive 512; keepalive_requests 1000000000; }}"
    server = FORWARD % scheme
    if scheme == "https":
        server += f"proxy_ssl_verify on; proxy_ssl_name {tls.NAME};"
        server += f"proxy_ssl_trusted_certificate {tls.write_authority(folder)};"
    return _run(folder, cores, server, pool, workers=len(cores))


@contextmanager
def _run(folder, cores, server, upstream="", is_tls=False, workers=1):
    port = find_free_port()
    processes = f"worker_processes {workers};" if workers > 1 else "master_process off;"
    config = CONFIG.format(
        processes=processes, port=port, ssl="ssl" if is_tls else "", server=server, upstream=upstream
    )
    (folder / "nginx.conf").write_text(config)
    command = [EXECUTABLE, "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
    with launch(command, port=port, cores=cores, folder=folder, env=bare_environment(folder)) as tree:
        yield f"{'https' if is_tls else 'http'}://127.0.0.1:{port}", tree
