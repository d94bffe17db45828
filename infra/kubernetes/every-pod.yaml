# What all of Berth's StatefulSets have in common.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: any
spec:
  podManagementPolicy: Parallel
  template:
    spec:
      automountServiceAccountToken: false
      # A Service named berth-kafka would set BERTH_KAFKA_PORT, which Berth takes for a setting.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: berth
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/berth}
            - {name: scratch, mountPath: /tmp}
            - {name: tls, mountPath: /etc/berth/tls, readOnly: true}
      volumes:
        - name: scratch
          emptyDir: {}
        - name: tls
          secret: {secretName: berth-tls, optional: true, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
