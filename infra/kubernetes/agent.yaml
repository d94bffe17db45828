# Agents share the partitions of `requests`, so more of them than partitions stay idle.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: berth-agent
spec:
  serviceName: berth-agent
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: berth, app.kubernetes.io/component: agent}
  template:
    metadata:
      labels: {app.kubernetes.io/name: berth, app.kubernetes.io/component: agent}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9100"}
    spec:
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: berth, app.kubernetes.io/component: agent}
      containers:
        - name: berth
          image: berth
          args:
            - agent
            - --zone=$(BERTH_ZONE)
            - --state=/var/lib/berth/state
            - --host=0.0.0.0
            - --port=9100
          envFrom:
            - configMapRef: {name: berth}
            - secretRef: {name: berth-agent, optional: true}
          ports:
            - {name: http, containerPort: 9100}
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: berth-agent
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: berth, app.kubernetes.io/component: agent}
  ports:
    - {name: http, port: 9100, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: berth-agent
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: berth, app.kubernetes.io/component: agent}
