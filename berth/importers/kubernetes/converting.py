"""Makes machines of the nodes, and VMs of the pods that hold room on them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from berth.files import Profile
from berth.importers.estate import Estate
from berth.importers.kubernetes import nodes
from berth.importers.kubernetes.groups import Groups
from berth.importers.kubernetes.listing import Cluster, read_cluster
from berth.importers.kubernetes.objects import Node, Pod
from berth.importers.kubernetes.requests import Millis, request_of
from berth.importers.kubernetes.selecting import Selection, digest, taints_of
from berth.importers.kubernetes.sizes import amounts, gpu_names
from schemas.metadata import pairs_of
from schemas.model import Machine, Needs, Scope
from schemas.units import resources_of
from schemas.validation import MAX_LIST, MAX_NAME_BYTES


def import_kubernetes(paths: Sequence[Path], rack_label: str, keep_daemonsets: bool) -> Estate:
    cluster = read_cluster(paths)
    if rack_label and all(rack_label not in n.metadata.labels for n in cluster.nodes.values()):
        raise ValueError(f"no node has the label {rack_label!r}, which --rack-label names")
    conversion = _Conversion(cluster, rack_label)
    estate = conversion.estate
    if len({pod.metadata.namespace for pod in cluster.pods.values()}) < 2:
        text = "Listings with fewer than two namespaces, which may lack pods: list them with -A"
        estate.note(", ".join(map(str, paths)), text)
    for name in cluster.others:
        estate.leave_out(name, "Objects that are neither nodes nor pods")
    conversion.add_pods(keep_daemonsets)
    conversion.add_nodes()
    estate.note_overfull("Overfull nodes, whose pods ask for more than is allocatable")
    return estate


class _Conversion:
    def __init__(self, cluster: Cluster, rack_label: str) -> None:
        self.estate, self._cluster, self._rack_label = Estate(), cluster, rack_label
        self._offers: dict[str, Millis] = {}
        for node in cluster.nodes.values():
            with cluster.blame(node):
                self._offers[node.id] = nodes.offer_of(node)
        self._gpus = gpu_names(self._offers.values())
        self._selection = Selection(list(cluster.nodes.values()))
        self._reserved: list[Pod] = []
        self._daemons: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._used: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._asked_for: set[str] = set()
        """The labels that some VM names."""

    def add_pods(self, keep_daemonsets: bool) -> None:
        """Those that can run on one node alone come first, and then the oldest."""
        pods = sorted(
            self._vms(keep_daemonsets),
            key=lambda pod: (not _is_of_its_node(pod), pod.metadata.creation_timestamp or ""),
        )
        scopes: dict[str, Scope] = {self._rack_label: "rack", nodes.HOSTNAME: "machine"}
        scopes |= dict.fromkeys(nodes.ZONE_KEYS, "datacenter")
        groups = Groups(self._cluster, pods, self._reserved, scopes)
        for pod in pods:
            with self._cluster.blame(pod):
                vm_id = pod.id
                if len(vm_id) > MAX_NAME_BYTES:
                    vm_id = f"{vm_id[: MAX_NAME_BYTES - 11]}-{digest(vm_id)}"
                self.estate.add_vm(pod.metadata.namespace, vm_id, self._profile(pod, groups))

    def _vms(self, keep_daemonsets: bool) -> Iterator[Pod]:
        for pod in self._cluster.pods.values():
            node = pod.spec.node_name
            if pod.status.phase in ("Succeeded", "Failed"):
                self.estate.leave_out(pod.id, "Pods that have finished, and hold no room")
            elif not node:
                self.estate.leave_out(pod.id, "Pods that are not scheduled, and hold no room")
            elif node not in self._cluster.nodes:
                self.estate.leave_out(pod.id, "Pods on a node that is not listed", node)
            elif pod.is_daemon and not keep_daemonsets:
                with self._cluster.blame(pod):
                    self._daemons[node] += amounts(request_of(pod), self._gpus)
                self._reserved.append(pod)
                text = "Pods of DaemonSets, whose room is their node's reserve"
                self.estate.leave_out(pod.id, text, node)
            else:
                yield pod

    def _profile(self, pod: Pod, groups: Groups) -> Profile:
        request = request_of(pod)
        size = amounts(request, self._gpus)
        self._used[pod.spec.node_name] += size
        if not (size["cpu"] or size["memory"]):
            self.estate.note(pod.id, "Pods that ask for no CPU or memory, and count only as a pod")
        if groups.unmapped.get(pod.id) is False:
            self.estate.note(pod.id, "Pods with a preference about other pods that is not kept")
        if tie := _tie(pod, groups):
            self.estate.note(pod.id, f"Pods that stay on their node, since {tie}")
        metadata = {"name": pod.metadata.name}
        if owner := pod.controller:
            metadata["owner"] = f"{owner.kind}/{owner.name}"
        return Profile(
            resources_of(size),
            needs=self._needs(pod, request),
            groups=tuple(groups.of[pod.id]),
            priority=pod.spec.priority,
            # Said in any case, since ephemeral storage would pass for a disk that holds data.
            on_failure="stay" if tie else "restart",
            migratable=not tie,
            metadata=pairs_of(metadata),
        )

    def _needs(self, pod: Pod, request: Millis) -> Needs:
        node, selection = self._cluster.nodes[pod.spec.node_name], self._selection
        if _is_of_its_node(pod):  # which it has whatever the node's labels and taints are
            self._asked_for.add(label := selection.only(node.id))
            return Needs((label,), machine_id=node.id, tolerates=tuple(taints_of(node)))
        requires, forbids = selection.required(pod)
        requires |= {f"gpu:{name}" for name in self._gpus & request.keys()}
        key, zone = nodes.label_of(node, nodes.ZONE_KEYS)
        if zone and _has_claim(pod):
            requires.add(f"{key}={zone}")
        prefers = selection.preferred(pod)
        self._asked_for |= requires | forbids | prefers
        return Needs(
            tuple(sorted(requires)),
            tuple(sorted(forbids)),
            machine_id=node.id,
            tolerates=selection.tolerated(pod),
            prefers=tuple(sorted(prefers)),
        )

    def add_nodes(self) -> None:
        listed = self._cluster.nodes.values()
        regions = {nodes.label_of(node, nodes.REGION_KEYS)[1] for node in listed} - {""}
        region = regions.pop() if len(regions) == 1 else ""
        for node in listed:
            state, why = nodes.state_of(node)
            if why:
                self.estate.note(node.id, why)
            if any(taint.effect == "PreferNoSchedule" for taint in node.spec.taints):
                self.estate.note(node.id, "Nodes with a PreferNoSchedule taint, which is not kept")
            with self._cluster.blame(node):
                self.estate.add_machine(self._machine(node, region), state)

    def _machine(self, node: Node, region: str) -> Machine:
        offer = amounts(self._offers[node.id], self._gpus)
        capacity, reserve = nodes.room_of(offer, self._daemons[node.id], self._used[node.id])
        _, zone = nodes.label_of(node, nodes.ZONE_KEYS)
        return Machine(
            node.id,
            capacity,
            cluster=zone or "default",
            rack=node.metadata.labels.get(self._rack_label, ""),
            datacenter=zone,
            region=region,
            labels=self._labels(node),
            reserve=reserve,
            taints=tuple(taints_of(node)),
        )

    def _labels(self, node: Node) -> tuple[str, ...]:
        labels = {f"{key}={value}" for key, value in node.metadata.labels.items()}
        labels |= self._selection.labels[node.id]
        labels |= {f"gpu:{name}" for name in self._gpus if self._offers[node.id][name]}
        if len(labels) > MAX_LIST or any(len(label) > MAX_NAME_BYTES for label in labels):
            self.estate.note(node.id, "Nodes with too many labels, left with those that pods name")
            labels &= self._asked_for
        return tuple(sorted(labels))


def _is_of_its_node(pod: Pod) -> bool:
    return pod.is_daemon or pod.is_static


def _has_claim(pod: Pod) -> bool:
    return any(volume.persistent_volume_claim is not None for volume in pod.spec.volumes)


def _tie(pod: Pod, groups: Groups) -> str:
    """Why it is not known to be able to run elsewhere."""
    if _is_of_its_node(pod):
        return "they are static or a DaemonSet's"
    if not pod.controller:
        return "no controller would make them again"
    if _has_claim(pod) or pod.spec.resource_claims:
        return "the listing does not say where their volumes or claimed devices are"
    return "a hard rule of theirs does not map to groups" if groups.unmapped.get(pod.id) else ""
