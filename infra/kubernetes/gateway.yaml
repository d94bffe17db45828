# Each gateway serves HTTPS, with the certificate in the secret berth-gateway-tls.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: berth-gateway
spec:
  serviceName: berth-gateway
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: berth, app.kubernetes.io/component: gateway}
  template:
    metadata:
      labels: {app.kubernetes.io/name: berth, app.kubernetes.io/component: gateway}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9100"}
    spec:
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: berth, app.kubernetes.io/component: gateway}
      containers:
        - name: berth
          image: berth
          args:
            - gateway
            - --zone=$(BERTH_ZONE)
            - --state=/var/lib/berth/state
            - --host=0.0.0.0
            - --port=9100
            - --api-host=0.0.0.0
            - --api-port=6067
            - --tls-cert=/etc/berth/api/tls.crt
            - --tls-key=/etc/berth/api/tls.key
          envFrom:
            - configMapRef: {name: berth}
            - secretRef: {name: berth-gateway, optional: true}
          ports:
            - {name: http, containerPort: 9100}
            - {name: api, containerPort: 6067}
          volumeMounts:
            - {name: api-tls, mountPath: /etc/berth/api, readOnly: true}
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
      volumes:
        - name: api-tls
          secret: {secretName: berth-gateway-tls}
---
apiVersion: v1
kind: Service
metadata:
  name: berth-gateway
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: berth, app.kubernetes.io/component: gateway}
  ports:
    - {name: http, port: 9100, targetPort: http}
---
apiVersion: v1
kind: Service
metadata:
  name: berth-api
spec:
  selector: {app.kubernetes.io/name: berth, app.kubernetes.io/component: gateway}
  ports:
    - {name: api, port: 443, targetPort: api}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: berth-gateway
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: berth, app.kubernetes.io/component: gateway}
