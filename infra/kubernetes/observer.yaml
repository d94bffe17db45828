# Keep it at one: a standby is never ready. Each `explain` in the dashboard loads the zone again.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: berth-observer
spec:
  serviceName: berth-observer
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: berth, app.kubernetes.io/component: observer}
  template:
    metadata:
      labels: {app.kubernetes.io/name: berth, app.kubernetes.io/component: observer}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "6066"}
    spec:
      containers:
        - name: berth
          image: berth
          args:
            - observer
            - --zone=$(BERTH_ZONE)
            - --state=/var/lib/berth/state
            - --host=0.0.0.0
            - --port=6066
          envFrom:
            - configMapRef: {name: berth}
            - secretRef: {name: berth-observer, optional: true}
          env:
            - name: BERTH_DASHBOARD_TOKEN
              valueFrom:
                secretKeyRef: {name: berth-dashboard, key: token}
          ports:
            - {name: http, containerPort: 6066}
          resources:
            requests: {cpu: 500m, memory: 8Gi}
            limits: {memory: 8Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: berth-observer
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: berth, app.kubernetes.io/component: observer}
  ports:
    - {name: http, port: 6066, targetPort: http}
