"""What a node offers, where it stands, and whether it takes pods."""

from collections import Counter

from berth.importers.kubernetes.objects import Node
from berth.importers.kubernetes.requests import Millis, parsed
from berth.importers.kubernetes.selecting import NOT_READY, UNREACHABLE, UNSCHEDULABLE
from schemas.model import MachineState, Resources
from schemas.units import resources_of

HOSTNAME = "kubernetes.io/hostname"
ZONE_KEYS = ("topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone")
REGION_KEYS = ("topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region")
_KUBELETS_DEFAULT = Counter(pods=110_000)


def label_of(node: Node, keys: tuple[str, ...]) -> tuple[str, str]:
    """The first of them that it has, with its value; or two empty texts."""
    labels = node.metadata.labels
    return next(((key, labels[key]) for key in keys if labels.get(key)), ("", ""))


def offer_of(node: Node) -> Millis:
    given = parsed(node.status.allocatable or node.status.capacity)
    return Counter({**_KUBELETS_DEFAULT, **given}) if given else given


def state_of(node: Node) -> tuple[MachineState, str]:
    """With the note that tells why, unless it is enabled."""
    ready = next((each.status for each in node.status.conditions if each.type == "Ready"), "")
    taints = {taint.key for taint in node.spec.taints}
    if ready == "Unknown" or UNREACHABLE in taints:
        return "unreachable", "Nodes that have stopped reporting, marked unreachable"
    if ready == "False" or NOT_READY in taints or not offer_of(node):
        return "cordoned", "Nodes that are not ready, cordoned"
    if node.spec.unschedulable or UNSCHEDULABLE in taints:
        return "cordoned", "Unschedulable nodes, cordoned"
    return "enabled", ""


def room_of(
    offer: Counter[str], daemons: Counter[str], used: Counter[str]
) -> tuple[Resources, Resources | None]:
    """The capacity and the reserve, which leave for VMs what the daemons leave of the offer.

    A zone refuses a VM whose machine has none of a resource, as when a device plugin is down.
    So the machine is given what is in use, and all of it is reserved.
    """
    capacity = offer | daemons | Counter({name: n for name, n in used.items() if not offer[name]})
    reserve = capacity - (offer - daemons)
    return resources_of(capacity), resources_of(reserve) if reserve else None
