# See docs/deploying.md. Ports are published on loopback: the gateway has no authentication of its own.
name: usage-gateway

x-image: &image
  build: ..
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  extra_hosts: ["host.docker.internal:host-gateway"]

services:
  gateway:
    <<: *image
    environment:
      UGW_UPSTREAM: ${UGW_UPSTREAM:-}
      UGW_ANTHROPIC_UPSTREAM: ${UGW_ANTHROPIC_UPSTREAM:-}
      UGW_OPENAI_UPSTREAM: ${UGW_OPENAI_UPSTREAM:-}
      UGW_TENANT_HEADER: ${UGW_TENANT_HEADER:-}
      UGW_SHAPES: /etc/usage-gateway/shapes.json
      UGW_METRICS_PORT: "9464"
    ports: ["127.0.0.1:8080:8080"]
    # The folder: `measure` replaces the file by renaming, which a mount of the file alone would miss.
    volumes: ["./shapes:/etc/usage-gateway:ro"]
    # 600 s of draining, and the usage log's flush.
    stop_grace_period: 615s
    restart: unless-stopped

  # A shape belongs to the upstream's URL as the gateway sees it, so measure from the same network.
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
      # Anyone on this host may look, and there is no default password to forget.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/usage-gateway.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./monitoring/grafana/datasource.yml:/etc/grafana/provisioning/datasources/datasource.yml:ro
      - ./monitoring/grafana/provider.yml:/etc/grafana/provisioning/dashboards/provider.yml:ro
      - ./monitoring/grafana/dashboard.json:/etc/grafana/dashboards/usage-gateway.json:ro
    restart: unless-stopped

volumes:
  prometheus:
