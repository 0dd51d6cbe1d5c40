# Any base with `sh`, coreutils and Python 3.11 or later, as `python3` with its venv module.
ARG BASE_IMAGE=python:3.14-slim-bookworm

FROM ${BASE_IMAGE} AS build
WORKDIR /src
# The dependencies come first, so that a change to app/ reuses their layer.
COPY deploy/requirements.txt ./
RUN python3 -m venv /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir --require-hashes -r requirements.txt
COPY pyproject.toml README.md ./
COPY app app
# Only a venv of Python 3.11 has setuptools. With a later one, pip warns and goes on.
RUN /opt/venv/bin/pip install --no-cache-dir --no-deps . \
    && /opt/venv/bin/pip check \
    && /opt/venv/bin/pip uninstall --yes pip setuptools

FROM ${BASE_IMAGE}
COPY --from=build /opt/venv /opt/venv
# A new Docker volume takes its owner and mode from this folder.
RUN install -d -o 10001 -g 10001 -m 700 /var/lib/usage-gateway
VOLUME /var/lib/usage-gateway
# A published port can't reach the container's own loopback.
# Reports keep their line items in temporary files, and under --read-only only the volume can hold them.
ENV PATH=/opt/venv/bin:/usr/local/bin:/usr/bin:/bin \
    UGW_HOST=0.0.0.0 \
    XDG_STATE_HOME=/var/lib \
    TMPDIR=/var/lib/usage-gateway
# A number, so that Kubernetes can verify runAsNonRoot.
USER 10001:10001
EXPOSE 8080
# http.client needs no curl, and ignores the proxy variables that are meant for the upstream.
HEALTHCHECK --interval=15s --timeout=5s --start-period=15s CMD ["python3", "-c", "import http.client, os; \
c = http.client.HTTPConnection('127.0.0.1', int(os.getenv('UGW_PORT') or 8080), timeout=4); \
c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
# No shell in between: SIGTERM and SIGHUP must reach the gateway.
ENTRYPOINT ["usage-gateway"]
CMD ["serve"]
