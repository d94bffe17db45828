"""Which of a host's CPUs each guest runs on. Berth chooses the nodes, and the host the CPUs."""

from collections.abc import Iterable
from typing import NamedTuple
from xml.etree import ElementTree as Xml

import libvirt

from .domains import definition_of

SEAT = "{urn:berth:seat}seat"
"""In a domain's metadata, with its `nodes` and whether its cores are `dedicated`."""

Xml.register_namespace("seat", "urn:berth:seat")


class Node(NamedTuple):
    cell: str
    cpus: list[int]
    """The threads of one core stand together."""


def nodes_of(connection: libvirt.virConnect) -> list[Node]:
    """Berth's node 0 is the cell with the lowest id."""
    cells = Xml.fromstring(connection.getCapabilities()).findall("host/topology/cells/cell")
    nodes = []
    for cell in sorted(cells, key=lambda cell: int(cell.attrib["id"])):
        online = [cpu for cpu in cell.iterfind("cpus/cpu") if "siblings" in cpu.attrib]
        online.sort(key=lambda cpu: min(_numbers(cpu.attrib["siblings"])))
        nodes.append(Node(cell.attrib["id"], [int(cpu.attrib["id"]) for cpu in online]))
    return nodes


def parts(count: int, over: int) -> list[range]:
    """As Berth splits a VM: the first ones take one more."""
    each, more = divmod(count, over)
    return [range(n * each + min(n, more), (n + 1) * each + min(n + 1, more)) for n in range(over)]


def pools(domain: Xml.Element, nodes: list[Node]) -> list[list[int]]:
    """For each vCPU, the CPUs of its nodes."""
    count, seat = int(domain.findtext("vcpu", "1")), domain.find(f"metadata/{SEAT}")
    own = [nodes[int(n)] for n in seat.attrib["nodes"].split()] if seat is not None else []
    if len(own) > 1 and len(domain.findall("cpu/numa/cell")) == len(own):
        split = zip(own, parts(count, len(own)), strict=True)
        return [node.cpus for node, vcpus in split for _ in vcpus]
    return [[cpu for node in own or nodes for cpu in node.cpus]] * count


def set_pins(domain: Xml.Element, pins: Iterable[Iterable[int]]) -> None:
    tune = child(domain, "cputune")
    tune[:] = [element for element in tune if element.tag not in ("vcpupin", "emulatorpin")]
    for vcpu, cpus in enumerate(pins):
        Xml.SubElement(tune, "vcpupin", vcpu=str(vcpu), cpuset=",".join(map(str, sorted(cpus))))


def settle(connection: libvirt.virConnect) -> None:
    """Gives each dedicated vCPU a CPU of its own, and keeps Berth's other guests off those."""
    dedicated, shared, taken = [], [], set[int]()
    for domain in sorted(connection.listAllDomains(), key=lambda domain: not domain.isActive()):
        tree = Xml.fromstring(definition_of(domain))
        if (seat := tree.find(f"metadata/{SEAT}")) is not None and seat.get("dedicated"):
            dedicated.append((domain, tree))
        elif seat is not None or domain.name().startswith("berth-"):
            shared.append((domain, tree))
        else:
            taken.update(*(cpus for cpus in _pins(tree) if len(cpus) == 1))
    if not (dedicated or taken or any(_pins(tree) for _, tree in shared)):
        return
    nodes = nodes_of(connection)
    # Those that have CPUs of their own go first, and so keep them.
    for domain, tree in sorted(dedicated, key=lambda each: any(len(c) > 1 for c in _pins(each[1]))):
        pins, had = [], set().union(*(cpus for cpus in _pins(tree) if len(cpus) == 1))
        for pool in pools(tree, nodes):
            if not (free := [cpu for cpu in pool if cpu not in taken]):
                raise libvirt.libvirtError(f"no CPU is left to dedicate to {domain.name()}")
            pins.append({next((cpu for cpu in free if cpu in had), free[0])})
            taken |= pins[-1]
        _repin(connection, domain, tree, pins)
    for domain, tree in shared:
        pins = [set(pool) - taken or set(pool) for pool in pools(tree, nodes)]
        _repin(connection, domain, tree, pins)


def _repin(
    connection: libvirt.virConnect,
    domain: libvirt.virDomain,
    tree: Xml.Element,
    pins: list[set[int]],
) -> None:
    if pins == _pins(tree):
        return
    # The definition goes last, since it says that this has been done.
    for vcpu, cpus in enumerate(pins[: domain.info()[3]] if domain.isActive() else ()):
        domain.pinVcpu(vcpu, tuple(cpu in cpus for cpu in range(max(cpus) + 1)))
    set_pins(tree, pins)
    connection.defineXML(Xml.tostring(tree, "unicode"))


def _pins(domain: Xml.Element) -> list[set[int]]:
    return [_numbers(pin.attrib["cpuset"]) for pin in domain.iterfind("cputune/vcpupin")]


def _numbers(text: str) -> set[int]:
    """Reads `0-3,8`, as libvirt writes a set."""
    runs = (part.partition("-") for part in text.split(","))
    return {n for first, _, last in runs for n in range(int(first), int(last or first) + 1)}


def child(parent: Xml.Element, tag: str) -> Xml.Element:
    found = parent.find(tag)
    return Xml.SubElement(parent, tag) if found is None else found
