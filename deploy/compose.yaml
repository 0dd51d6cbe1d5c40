# docs/deploying.md shows how to use this file. Set the ${VARIABLES} in a file named .env beside it.
# Ports are published only on loopback, because the gateway has no authentication and nothing here has TLS.
name: usage-gateway

x-image: &image
  build: ..
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  extra_hosts: ["host.docker.internal:host-gateway"]

# The gateway and the dashboard share these, so that `report` and the dashboard show the same figures.
x-billing: &billing
  UGW_LEDGER: ${UGW_LEDGER:-}
  UGW_TIMEZONE: ${UGW_TIMEZONE:-}
  # Put these files in ./shapes, and name them as the container sees them: /etc/usage-gateway/prices.toml
  UGW_PRICES: ${UGW_PRICES:-}
  UGW_TENANTS: ${UGW_TENANTS:-}
  UGW_SHAPES: /etc/usage-gateway/shapes.json
  UGW_MEASURE_DOLLARS: ${UGW_MEASURE_DOLLARS:-}
  UGW_MEASURE_BUDGET: ${UGW_MEASURE_BUDGET:-}

services:
  gateway:
    <<: *image
    # Compose hands a secret over as a file, and the gateway takes its key only from a variable.
    entrypoint:
      - sh
      - -ec
      - |
        key=$$(cat /run/secrets/measure_key)
        export UGW_MEASURE_KEY="$${key:-$$UGW_MEASURE_KEY}"
        exec usage-gateway "$$@"
      - sh
    command: [serve]
    secrets: [measure_key]
    environment:
      <<: *billing
      UGW_UPSTREAM: ${UGW_UPSTREAM:-}
      UGW_ANTHROPIC_UPSTREAM: ${UGW_ANTHROPIC_UPSTREAM:-}
      UGW_OPENAI_UPSTREAM: ${UGW_OPENAI_UPSTREAM:-}
      UGW_TENANT_HEADER: ${UGW_TENANT_HEADER:-}
      UGW_TAG_HEADER: ${UGW_TAG_HEADER:-}
      UGW_MEASURE_KEY: ${UGW_MEASURE_KEY:-}
      UGW_BUFFER_MIB: ${UGW_BUFFER_MIB:-}
      UGW_METRICS_PORT: "9464"
    ports: ["127.0.0.1:8080:8080"]
    volumes: &volumes
      # Mount the whole folder. `measure` replaces the shapes file, and a mount of one file would keep the old one.
      - ./shapes:/etc/usage-gateway:ro
      - ledger:/var/lib/usage-gateway
      - postgres-socket:/run/postgresql:ro
    depends_on:
      postgres: {condition: service_healthy, required: false}
    # Open streams get 600 s, and then the last rows and log lines are written.
    stop_grace_period: 630s
    restart: unless-stopped

  dashboard:
    <<: *image
    profiles: [dashboard]
    command: [dashboard]
    environment:
      <<: *billing
      UGW_DASHBOARD_KEY: ${UGW_DASHBOARD_KEY:-}
      UGW_BUDGETS: ${UGW_BUDGETS:-} # a file in ./shapes, like UGW_PRICES
      UGW_PORT: "8081" # only for the image's health check; the dashboard ignores it
    ports: ["127.0.0.1:8081:8081"]
    # It changes no record, but the ledger's volume must be writable for SQLite's locks and for temporary files.
    volumes: *volumes
    depends_on: [gateway]
    restart: unless-stopped

  # Writes ./shapes/shapes.json. It runs here so that it reaches the upstream by the same URL as the gateway.
  # It has no ledger volume, because it runs as the owner of ./shapes, who can't read the ledger.
  measure:
    <<: *image
    profiles: [measure]
    entrypoint: [usage-gateway, measure]
    environment:
      UGW_UPSTREAM: ${UGW_ANTHROPIC_UPSTREAM:-${UGW_UPSTREAM:-}}
      UGW_SHAPES: /etc/usage-gateway/shapes.json
      ANTHROPIC_API_KEY: ${ANTHROPIC_API_KEY:-}
      ANTHROPIC_AUTH_TOKEN: ${ANTHROPIC_AUTH_TOKEN:-}
    volumes: ["./shapes:/etc/usage-gateway"]
    healthcheck: {disable: true}

  # This database has no network, and so needs no password. Only a container that mounts its socket can reach it.
  postgres:
    image: postgres:17-bookworm
    profiles: [postgres]
    network_mode: none
    environment:
      POSTGRES_USER: gateway
      POSTGRES_DB: ledger
      POSTGRES_HOST_AUTH_METHOD: trust
    volumes:
      - postgres:/var/lib/postgresql/data
      - postgres-socket:/var/run/postgresql
    # Check over TCP. On its first start the image runs a temporary server, which answers only on the socket.
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=gateway, --dbname=ledger]
      interval: 2s
      start_period: 2m
    shm_size: 256m
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    profiles: [monitoring]
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./monitoring/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./monitoring/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    profiles: [monitoring]
    environment:
      # Anyone on this host can view Grafana. It gets no admin account, so there is no default password to change.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/usage-gateway.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./monitoring/grafana/datasource.yml:/etc/grafana/provisioning/datasources/datasource.yml:ro
      - ./monitoring/grafana/provider.yml:/etc/grafana/provisioning/dashboards/provider.yml:ro
      - ./monitoring/grafana/dashboard.json:/etc/grafana/dashboards/usage-gateway.json:ro
    restart: unless-stopped

secrets:
  measure_key:
    file: ${MEASURE_KEY_FILE:-/dev/null}

volumes:
  ledger:
  postgres:
  postgres-socket:
  prometheus:
