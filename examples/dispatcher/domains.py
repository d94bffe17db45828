"""Domain XML, and the stamp in a domain's metadata. Names go in as text, through ElementTree."""

import json
import uuid
from typing import NamedTuple
from xml.etree import ElementTree as Xml

import libvirt

from berth import Placement, StopOrder, dict_of

NAMESPACE = "urn:berth:dispatcher"


class Shape(NamedTuple):
    vcpus: int
    memory_kib: int


class Stamp(NamedTuple):
    """The last placement that was carried out on a domain."""

    generation: int = 0
    shape: Shape | None = None
    stopped: bool = False


def shape_of(placement: Placement) -> Shape:
    size = placement.size
    assert size is not None
    memory = huge_pages_of(placement) or size.memory_bytes
    return Shape(max(-(-size.cpu_millis // 1000), 1), -(-memory // 2**20) * 1024)


def huge_pages_of(placement: Placement) -> int:
    """In bytes. They are all of a guest's memory, and leave its `memory` to QEMU itself."""
    amounts = placement.size.custom if placement.size else ()
    return sum(each.millis for each in amounts if each.name == "huge_pages") * 2**30 // 1000


def uuid_of(event: Placement | StopOrder) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, json.dumps([event.zone, event.tenant, event.vm_id])))


def new_definition(placement: Placement, domain_type: str) -> str:
    """A local disk gets an empty volume later. Add `placement.image` here."""
    title = f"{placement.tenant}/{dict_of(placement.metadata).get('name') or placement.vm_id}"
    domain = Xml.Element("domain", type=domain_type)
    Xml.SubElement(domain, "name").text = f"berth-{uuid_of(placement)}"
    Xml.SubElement(domain, "uuid").text = uuid_of(placement)
    # XML cannot hold control characters at all.
    Xml.SubElement(domain, "title").text = "".join(c if c.isprintable() else "?" for c in title)
    Xml.SubElement(Xml.SubElement(domain, "os"), "type").text = "hvm"
    Xml.SubElement(Xml.SubElement(domain, "features"), "acpi")
    if placement.size and placement.size.disk_bytes:
        disk = Xml.SubElement(Xml.SubElement(domain, "devices"), "disk", type="file", device="disk")
        Xml.SubElement(disk, "driver", name="qemu", type="qcow2")
        Xml.SubElement(disk, "target", dev="vda", bus="virtio")
    return reshaped(Xml.tostring(domain, "unicode"), shape_of(placement))


def uuid_in(definition: str) -> str:
    return Xml.fromstring(definition).findtext("uuid", "")


def must_be_reshaped(domain: libvirt.virDomain, placement: Placement) -> bool:
    """An adopted domain need not have just the size that Berth was told, and keeps its own."""
    before, shape = stamp_of(domain).shape, shape_of(placement)
    is_ours = domain.UUIDString() == uuid_of(placement)
    is_resized = before != shape if before else is_ours or placement.cause == "resized"
    _, memory_kib, _, vcpus, _ = domain.info()
    return is_resized and (vcpus, memory_kib) != shape


def reshaped(definition: str, shape: Shape) -> str:
    domain = Xml.fromstring(definition)
    for element in [e for e in domain if e.tag in ("vcpu", "memory", "currentMemory")]:
        domain.remove(element)
    Xml.SubElement(domain, "vcpu").text = str(shape.vcpus)
    Xml.SubElement(domain, "memory", unit="KiB").text = str(shape.memory_kib)
    return Xml.tostring(domain, "unicode")


def definition_of(domain: libvirt.virDomain) -> str:
    return str(domain.XMLDesc(libvirt.VIR_DOMAIN_XML_INACTIVE | libvirt.VIR_DOMAIN_XML_SECURE))


def stamp_of(domain: libvirt.virDomain) -> Stamp:
    try:
        found = Xml.fromstring(domain.metadata(libvirt.VIR_DOMAIN_METADATA_ELEMENT, NAMESPACE))
    except libvirt.libvirtError as error:
        if error.get_error_code() != libvirt.VIR_ERR_NO_DOMAIN_METADATA:
            raise
        return Stamp()
    shape = Shape(*(int(found.attrib[name]) for name in Shape._fields))
    return Stamp(int(found.attrib["generation"]), shape, found.get("stopped") == "True")


def stamp(domain: libvirt.virDomain, placement: Placement) -> None:
    values = {"generation": placement.generation, "stopped": placement.stopped}
    values |= shape_of(placement)._asdict()
    element = Xml.Element("placement", {name: str(value) for name, value in values.items()})
    live = libvirt.VIR_DOMAIN_AFFECT_LIVE if domain.isActive() else 0
    kept = libvirt.VIR_DOMAIN_AFFECT_CONFIG if domain.isPersistent() else 0
    text = Xml.tostring(element, "unicode")
    domain.setMetadata(libvirt.VIR_DOMAIN_METADATA_ELEMENT, text, "berth", NAMESPACE, live | kept)
