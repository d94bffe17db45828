"""Nodes and pods that the real API server accepts."""

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def node(name, zone="", labels=None, offers=None, ready="True", **spec):
    allocatable = {"cpu": "7910m", "memory": "32505856Ki", "pods": "110"} | (offers or {})
    labels = {HOST: name} | ({ZONE: zone} if zone else {}) | (labels or {})
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": labels},
        "spec": spec,
        "status": {
            "capacity": allocatable | {"cpu": "8", "memory": "32Gi"},
            "allocatable": allocatable,
            "conditions": [{"type": "Ready", "status": ready}],
        },
    }


def container(name="main", sidecar=False, **requests):
    policy = {"restartPolicy": "Always"} if sidecar else {}
    return {"name": name, "image": "none", "resources": {"requests": requests}, **policy}


def pod(name, on="a1", labels=None, owner="ReplicaSet", status=None, **spec):
    namespace, _, name = name.rpartition("/")
    owners = [{"apiVersion": "v1", "kind": owner, "name": "it", "uid": "1", "controller": True}]
    metadata = {"name": name, "namespace": namespace or "shop", "labels": labels or {}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": metadata | ({"ownerReferences": owners} if owner else {}),
        "spec": {"nodeName": on, "containers": [container(cpu="500m", memory="1Gi")]} | spec,
        "status": {"phase": "Running"} | (status or {}),
    }


def term(app, key=HOST, **more):
    return {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key, **more}


def avoids(*terms):
    return {"podAntiAffinity": {REQUIRED: list(terms)}}


def on_nodes(*terms):
    """Each term is a list of (key, operator, values...)."""
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [*map(node_term, terms)]}}}


def node_term(requirements):
    each = [{"key": k, "operator": op, "values": values} for k, op, *values in requirements]
    return {"matchExpressions": each}


_GPU = {"name": "main", "image": "none"}
_GPU["resources"] = {"limits": {"cpu": "2", "memory": "16Gi", "nvidia.com/gpu": "2"}}
_GPU_TAINT = {"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}
_SPREAD = term("api", ZONE, maxSkew=1, whenUnsatisfiable="DoNotSchedule")
_RESIZED = {"name": "main", "image": "none", "imageID": "", "ready": True, "restartCount": 0}
_RESIZED["resources"] = {"requests": {"cpu": "700m", "memory": "1Gi"}}

CLUSTER = [
    node("a1", "a", {"disk": "ssd"}, {"ephemeral-storage": "100G", "hugepages-2Mi": "1Gi"}),
    node("a2", "a", unschedulable=True),
    node("b1", "b", {"disk": "nvme"}),
    node("g1", "b", offers={"nvidia.com/gpu": "4"}, taints=[_GPU_TAINT]),
    pod("kube-system/etcd-a1", owner="Node", priorityClassName="system-node-critical"),
    pod("kube-system/proxy-a1", owner="DaemonSet", containers=[container(cpu="0.1")]),
    pod("web-0", "a1", {"app": "web"}, affinity=avoids(term("web"))),
    pod("web-1", "a2", {"app": "web"}, affinity=avoids(term("web"))),
    pod("api-0", "a1", {"app": "api"}, topologySpreadConstraints=[_SPREAD]),
    pod("api-1", "b1", {"app": "api"}, topologySpreadConstraints=[_SPREAD]),
    pod(
        "meshed",
        initContainers=[
            container("proxy", sidecar=True, cpu="250m", memory="64Mi"),
            container("migrate", cpu="1", memory="128Mi"),
        ],
        affinity=on_nodes([("disk", "In", "ssd", "nvme")]),
    ),
    pod("pooled", "b1", resources={"requests": {"cpu": "1500m", "memory": "1.5Gi"}}),
    pod("shrinking", "b1", status={"containerStatuses": [_RESIZED]}),
    pod("scratch", containers=[container(**{"ephemeral-storage": "5e9"})]),
    pod("idle", "b1", containers=[container()]),
    pod("done", status={"phase": "Succeeded"}),
    pod("waiting", "", status={"phase": "Pending"}),
    pod(
        "ml/train",
        "g1",
        containers=[_GPU],
        tolerations=[{"key": "nvidia.com/gpu", "operator": "Exists"}],
    ),
]
