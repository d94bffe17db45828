"""Writes a placement's seat into a domain's XML: its nodes, its huge pages and its devices."""

from xml.etree import ElementTree as Xml

import libvirt

from berth import Placement

from . import devices, domains, pinning
from .pinning import SEAT, child


def seated(
    definition: str, placement: Placement, connection: libvirt.virConnect, is_running: bool = False
) -> str:
    """For that host. Of a guest that `is_running`, only what it cannot see is changed."""
    domain, seat = Xml.fromstring(definition), placement.seat
    pinned = bool(seat and seat.numa_nodes) or placement.dedicated_cores
    was_seated = domain.find(f"metadata/{SEAT}") is not None
    # Berth's plain guests are pinned too, where they keep off dedicated cores.
    is_ours = domains.uuid_in(definition) == domains.uuid_of(placement)
    is_plain = not (seat or pinned or was_seated or domains.huge_pages_of(placement))
    if is_plain and not (is_ours and domain.findall("cputune")):
        return definition
    indexes, nodes = seat.numa_nodes if seat else (), pinning.nodes_of(connection) if pinned else []
    if pinned and max(indexes, default=0) >= len(nodes):
        raise libvirt.libvirtError(f"it needs the nodes {indexes}; the host has {len(nodes)}")
    _drop(domain, "numatune")
    _drop(child(domain, "metadata"), SEAT)
    terms = {"nodes": " ".join(map(str, indexes)), "dedicated": "yes" * placement.dedicated_cores}
    Xml.SubElement(child(domain, "metadata"), SEAT, terms)
    if not is_running:
        _equip(domain, placement, connection)
    child(domain, "vcpu").attrib.pop("cpuset", None)
    pinning.set_pins(domain, pinning.pools(domain, nodes) if pinned else ())
    if cells := [nodes[index].cell for index in indexes]:
        tune = child(domain, "numatune")
        Xml.SubElement(tune, "memory", mode="strict", nodeset=",".join(cells))
        for number, cell in enumerate(cells if len(cells) == _cells_of(domain) else ()):
            Xml.SubElement(tune, "memnode", cellid=str(number), mode="strict", nodeset=cell)
    return Xml.tostring(domain, "unicode")


def needs_a_restart(before: str, after: str) -> bool:
    """Whether the two definitions differ in more than which CPUs of its nodes a guest has."""
    return _essence(Xml.fromstring(before)) != _essence(Xml.fromstring(after))


def _equip(domain: Xml.Element, placement: Placement, connection: libvirt.virConnect) -> None:
    seat, (vcpus, memory_kib) = placement.seat, domains.shape_of(placement)
    _drop(child(domain, "cpu"), "numa")
    count = len(seat.numa_nodes) if seat and not seat.numa_shares else 0
    # A guest that is not yet of its new size gets its cells when it is.
    if 1 < count <= vcpus == int(domain.findtext("vcpu", "0")):
        numa = child(child(domain, "cpu"), "numa")
        split = zip(
            pinning.parts(vcpus, count), pinning.parts(memory_kib // 1024, count), strict=True
        )
        for number, (cpus, mib) in enumerate(split):
            amounts = {"cpus": f"{cpus[0]}-{cpus[-1]}", "memory": str(len(mib)), "unit": "MiB"}
            Xml.SubElement(numa, "cell", amounts, id=str(number))
    if not len(cpu := child(domain, "cpu")) and not cpu.attrib:
        domain.remove(cpu)
    if domains.huge_pages_of(placement):
        child(child(domain, "memoryBacking"), "hugepages")
    elif domain.findtext("uuid") == domains.uuid_of(placement):
        _drop(child(domain, "memoryBacking"), "hugepages")
    parent = child(domain, "devices")
    given = list(devices.host_devices(connection, placement, domain.findtext("uuid", "")))
    parent[:] = [device for device in parent if not _is_from_berth(device)] + given


def _is_from_berth(device: Xml.Element) -> bool:
    return any(name.get("name", "").startswith(devices.ALIAS) for name in device.findall("alias"))


def _cells_of(domain: Xml.Element) -> int:
    return len(domain.findall("cpu/numa/cell"))


def _essence(domain: Xml.Element) -> object:
    addresses = [
        {name: text if name == "uuid" else int(text, 0) for name, text in address.items()}
        for device in filter(_is_from_berth, domain.iterfind("devices/hostdev"))
        for address in device.iterfind("source/address")
    ]
    seats = [
        seat.attrib for seat in domain.iterfind(f"metadata/{SEAT}") if any(seat.attrib.values())
    ]
    return seats, addresses, _cells_of(domain), len(domain.findall("memoryBacking/hugepages"))


def _drop(parent: Xml.Element, tag: str) -> None:
    parent[:] = [element for element in parent if element.tag != tag]
