# Raise `replicas` if the zone runs batch jobs.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: berth-job-scheduler
spec:
  serviceName: berth-job-scheduler
  replicas: 0
  selector:
    matchLabels: {app.kubernetes.io/name: berth, app.kubernetes.io/component: job-scheduler}
  template:
    metadata:
      labels: {app.kubernetes.io/name: berth, app.kubernetes.io/component: job-scheduler}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9100"}
    spec:
      containers:
        - name: berth
          image: berth
          args:
            - jobs
            - scheduler
            - --zone=$(BERTH_ZONE)
            - --state=/var/lib/berth/state
            - --host=0.0.0.0
            - --port=9100
          envFrom:
            - configMapRef: {name: berth}
            - secretRef: {name: berth-job-scheduler, optional: true}
          ports:
            - {name: http, containerPort: 9100}
          resources:
            requests: {cpu: 500m, memory: 2Gi}
            limits: {memory: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: berth-job-scheduler
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: berth, app.kubernetes.io/component: job-scheduler}
  ports:
    - {name: http, port: 9100, targetPort: http}
