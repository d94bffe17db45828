apiVersion: 1
providers:
  - name: Berth
    options: {path: /etc/grafana/dashboards}
