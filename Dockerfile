# The base image needs `sh`, coreutils, and a `python3` of 3.11 or later with its venv module.
ARG BASE_IMAGE=python:3.14-slim-bookworm

FROM ${BASE_IMAGE} AS build
WORKDIR /src
# The dependencies come first, so that a change to app/ reuses their layer.
COPY deploy/requirements.txt ./
RUN python3 -m venv /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir --require-hashes -r requirements.txt
COPY pyproject.toml README.md ./
COPY app app
# Python 3.12 and later put no setuptools in a venv. There pip warns that it is not installed, which is harmless.
RUN /opt/venv/bin/pip install --no-cache-dir --no-deps . \
    && /opt/venv/bin/pip check \
    && /opt/venv/bin/pip uninstall --yes pip setuptools

FROM ${BASE_IMAGE}
COPY --from=build /opt/venv /opt/venv
# A new Docker volume takes its owner and mode from this folder.
RUN install -d -o 10001 -g 10001 -m 700 /var/lib/usage-gateway
VOLUME /var/lib/usage-gateway
# Listen on all of the container's addresses, because a published port can't reach its loopback.
# Reports and the dashboard write temporary files, and with --read-only the volume is the only disk for them.
ENV PATH=/opt/venv/bin:/usr/local/bin:/usr/bin:/bin \
    UGW_HOST=0.0.0.0 \
    UGW_DASHBOARD_HOST=0.0.0.0 \
    XDG_STATE_HOME=/var/lib \
    TMPDIR=/var/lib/usage-gateway
# The user is a number, because Kubernetes can't check runAsNonRoot against a name.
USER 10001:10001
EXPOSE 8080
# The check asks the port in UGW_PORT. In a container that runs the dashboard, set UGW_PORT=8081.
# http.client needs no curl, and ignores the proxy variables that are meant for the upstream.
HEALTHCHECK --interval=15s --timeout=5s --start-period=15s CMD ["python3", "-c", "import http.client, os; \
c = http.client.HTTPConnection('127.0.0.1', int(os.getenv('UGW_PORT') or 8080), timeout=4); \
c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
# This form starts no shell, so SIGTERM and SIGHUP reach the gateway itself.
ENTRYPOINT ["usage-gateway"]
CMD ["serve"]
