global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: usage-gateway
    static_configs:
      - targets: ["gateway:9464"]
