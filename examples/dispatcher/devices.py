"""Finds a seat's devices on the host. Each kind is counted in the order of PCI addresses."""

from collections.abc import Callable, Iterator
from xml.etree import ElementTree as Xml

import libvirt

from berth import Placement

ALIAS = "ua-seat-"
"""Tells the devices that Berth gave a domain from any others."""

_ADDRESS = ("domain", "bus", "slot", "function")
# NVIDIA and AMD. A server's own console is a display controller too.
_GPU_VENDORS = ("0x10de", "0x1002")
_GPU_CLASSES = ("0x03", "0x12")


def _is_virtual_function(pci: Xml.Element) -> bool:
    return pci.find("capability[@type='phys_function']") is not None


def _is_gpu(pci: Xml.Element) -> bool:
    vendors = {vendor.get("id") for vendor in pci.findall("vendor")}
    is_gpu = pci.findtext("class", "").startswith(_GPU_CLASSES) and vendors & {*_GPU_VENDORS}
    return bool(is_gpu) and not _is_virtual_function(pci)


KINDS: dict[str, Callable[[Xml.Element], bool]] = {"gpu": _is_gpu, "sriov": _is_virtual_function}
"""Which PCI functions are the devices of each resource. Add your own here."""


def host_devices(
    connection: libvirt.virConnect, placement: Placement, uuid: str
) -> Iterator[Xml.Element]:
    """A share of a GPU is one of the mediated devices that have been made on it."""
    seat, size = placement.seat, placement.size
    if not (seat and size and (seat.gpu_devices or seat.other_devices)):
        return
    found = [Xml.fromstring(device.XMLDesc()) for device in connection.listAllDevices()]
    wanted = [("gpu", index) for index in seat.gpu_devices]
    wanted += [(device.resource, device.index) for device in seat.other_devices]
    for number, (resource, index) in enumerate(wanted):
        is_one = KINDS.get(resource, lambda _: False)
        functions = sorted(
            ([int(pci.findtext(field, "0"), 0) for field in _ADDRESS], device.findtext("name", ""))
            for device in found
            for pci in device.findall("capability[@type='pci']")
            if is_one(pci)
        )
        if index >= len(functions):
            raise libvirt.libvirtError(
                f"it needs {resource}:{index}; the host has {len(functions)}"
            )
        address, name = functions[index]
        if resource == "gpu" and size.gpu_millis < 1000:
            kind = {"type": "mdev", "model": "vfio-pci"}
            source = {"uuid": _free_share(connection, found, name, uuid)}
        else:
            kind = {"type": "pci", "managed": "yes"}
            source = dict(zip(_ADDRESS, map(hex, address), strict=True))
        hostdev = Xml.Element("hostdev", kind, mode="subsystem")
        Xml.SubElement(Xml.SubElement(hostdev, "source"), "address", source)
        Xml.SubElement(hostdev, "alias", name=f"{ALIAS}{number}")
        yield hostdev


def _free_share(
    connection: libvirt.virConnect, found: list[Xml.Element], gpu: str, own: str
) -> str:
    users = {
        address.get("uuid"): domain.UUIDString()
        for domain in connection.listAllDomains()
        for address in Xml.fromstring(domain.XMLDesc()).iterfind("devices/hostdev/source/address")
    }
    shares = [
        uuid
        for device in found
        if device.findtext("parent") == gpu
        if (uuid := device.findtext("capability[@type='mdev']/uuid"))
        and users.get(uuid, own) == own
    ]
    if not shares:
        raise libvirt.libvirtError(f"it needs a share of {gpu}, which has no free mediated device")
    return min(shares, key=lambda uuid: (uuid not in users, uuid))
