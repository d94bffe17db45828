"""Those fields of Kubernetes' core/v1 objects that bear on placement."""

from typing import Annotated

from msgspec import Meta, Struct, field

Quantities = dict[str, str | int | float]
_Name = Annotated[str, Meta(pattern=r"^[\w.-]+\Z")]


class _Fields(Struct, rename="camel", frozen=True, gc=False):
    """Any other field is skipped unparsed."""


class Owner(_Fields, frozen=True):
    kind: str = ""
    name: str = ""
    controller: bool | None = None


class Annotations(_Fields, frozen=True):
    mirror: str | None = field(default=None, name="kubernetes.io/config.mirror")


class Metadata(_Fields, frozen=True):
    name: _Name
    namespace: _Name = "default"
    creation_timestamp: str | None = None
    labels: dict[str, str] = {}
    annotations: Annotations = Annotations()
    owner_references: tuple[Owner, ...] = ()


class Condition(_Fields, frozen=True):
    type: str
    status: str = ""
    reason: str = ""


class Taint(_Fields, frozen=True):
    key: str
    effect: str
    value: str = ""


class NodeSpec(_Fields, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeStatus(_Fields, frozen=True):
    capacity: Quantities = {}
    allocatable: Quantities = {}
    conditions: tuple[Condition, ...] = ()


class Node(_Fields, frozen=True):
    metadata: Metadata
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()

    @property
    def id(self) -> str:
        return self.metadata.name


class Toleration(_Fields, frozen=True):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""


class Requirement(_Fields, frozen=True, order=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()


class NodeTerm(_Fields, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class NodeSelector(_Fields, frozen=True):
    node_selector_terms: tuple[NodeTerm, ...] = ()


class PreferredNodes(_Fields, frozen=True):
    preference: NodeTerm


_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class NodeAffinity(_Fields, frozen=True):
    required: NodeSelector | None = field(default=None, name=_REQUIRED)
    preferred: tuple[PreferredNodes, ...] = field(default=(), name=_PREFERRED)


class LabelSelector(_Fields, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()


class PodTerm(_Fields, frozen=True):
    """A term of affinity, or a constraint on spread."""

    topology_key: str
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    max_skew: int = 1
    when_unsatisfiable: str = ""


class PreferredPods(_Fields, frozen=True):
    pod_affinity_term: PodTerm


class PodAffinity(_Fields, frozen=True):
    required: tuple[PodTerm, ...] = field(default=(), name=_REQUIRED)
    preferred: tuple[PreferredPods, ...] = field(default=(), name=_PREFERRED)


class Affinity(_Fields, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class Requests(_Fields, frozen=True):
    requests: Quantities = {}
    limits: Quantities = {}


class Port(_Fields, frozen=True):
    host_port: int = 0
    protocol: str = "TCP"


class Container(_Fields, frozen=True):
    name: str = ""
    resources: Requests = Requests()
    restart_policy: str = ""
    ports: tuple[Port, ...] = ()


class Present(_Fields, frozen=True):
    """An object of which it matters only that it is there."""


class Volume(_Fields, frozen=True):
    persistent_volume_claim: Present | None = None


class PodSpec(_Fields, frozen=True):
    containers: tuple[Container, ...]
    init_containers: tuple[Container, ...] = ()
    resources: Requests = Requests()
    overhead: Quantities = {}
    node_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: Affinity = Affinity()
    topology_spread_constraints: tuple[PodTerm, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    priority: int = 0
    volumes: tuple[Volume, ...] = ()
    resource_claims: tuple[Present, ...] = ()


class Granted(_Fields, frozen=True):
    """What the kubelet has given a container or a pod."""

    name: str = ""
    allocated_resources: Quantities = {}
    resources: Requests = Requests()


class PodStatus(Granted, frozen=True):
    phase: str = ""
    resize: str = ""
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[Granted, ...] = ()
    init_container_statuses: tuple[Granted, ...] = ()


class Pod(_Fields, frozen=True):
    metadata: Metadata
    spec: PodSpec
    status: PodStatus = PodStatus()

    @property
    def id(self) -> str:
        return f"{self.metadata.namespace}/{self.metadata.name}"

    @property
    def controller(self) -> Owner | None:
        owners = self.metadata.owner_references
        return next((owner for owner in owners if owner.controller is not False), None)

    @property
    def is_daemon(self) -> bool:
        return any(owner.kind == "DaemonSet" for owner in self.metadata.owner_references)

    @property
    def is_static(self) -> bool:
        owned = any(owner.kind == "Node" for owner in self.metadata.owner_references)
        return owned or self.metadata.annotations.mirror is not None
