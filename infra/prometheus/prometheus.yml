# For the compose file. Elsewhere, only alerts.yaml is needed.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: berth
    static_configs:
      - targets:
          ["agent:9100", "gateway:9100", "reconciler-1:9100", "reconciler-2:9100",
           "observer:9100", "job-scheduler:9100"]
