# Scrapes `pgdrain worker --listen 127.0.0.1:9810`. List every worker of the database as a target.
global:
  scrape_interval: 30s
  evaluation_interval: 30s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: pgdrain # The rule PgdrainNoTick looks for this name.
    static_configs:
      - targets: ["127.0.0.1:9810"]
