apiVersion: 1
providers:
  - name: usage-gateway
    type: file
    options:
      path: /etc/grafana/dashboards
