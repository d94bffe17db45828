# One leads, and the other stands by.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: berth-reconciler
spec:
  serviceName: berth-reconciler
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: berth, app.kubernetes.io/component: reconciler}
  template:
    metadata:
      labels: {app.kubernetes.io/name: berth, app.kubernetes.io/component: reconciler}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9100"}
    spec:
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: berth, app.kubernetes.io/component: reconciler}
      containers:
        - name: berth
          image: berth
          args:
            - reconciler
            - --zone=$(BERTH_ZONE)
            - --state=/var/lib/berth/state
            - --host=0.0.0.0
            - --port=9100
          envFrom:
            - configMapRef: {name: berth}
            - secretRef: {name: berth-reconciler, optional: true}
          ports:
            - {name: http, containerPort: 9100}
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: berth-reconciler
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: berth, app.kubernetes.io/component: reconciler}
  ports:
    - {name: http, port: 9100, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: berth-reconciler
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: berth, app.kubernetes.io/component: reconciler}
