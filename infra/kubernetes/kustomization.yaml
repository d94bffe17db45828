# One zone. Change the image and the settings here or in an overlay, and: kubectl apply -k FOLDER
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: berth

resources:
  - namespace.yaml
  - agent.yaml
  - reconciler.yaml
  - gateway.yaml
  - observer.yaml
  - job-scheduler.yaml

images:
  - name: berth
    newName: registry.example.com/berth
    newTag: 0.1.0

configMapGenerator:
  - name: berth
    literals:
      - BERTH_BOOTSTRAP=kafka-bootstrap.kafka.svc:9092
      - BERTH_ZONE=default

patches:
  - path: every-pod.yaml
    target: {kind: StatefulSet}
  - path: probes.yaml
    target: {kind: StatefulSet}
