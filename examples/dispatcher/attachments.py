"""The networks and volumes that a VM's metadata names.

A tenant writes its metadata, so a name stands only for a thing of its own, TENANT.NAME in libvirt,
or for a network that the operator has opened to all. It is never a path.
"""

import hashlib
import re
from collections.abc import Collection
from string import ascii_lowercase
from xml.etree import ElementTree as Xml

import libvirt

from berth import Placement, dict_of

from .domains import uuid_of

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")  # with no dot, so that TENANT.NAME has one reading
_MOST = 16
_ALIAS = "ua-berth-"
"""Marks the devices that are made here. Those that an operator adds are left alone."""


def attached(definition: str, placement: Placement, pool: str, open_to_all: Collection[str]) -> str:
    """The same text if it needs no change."""
    networks, volumes = _names(placement, "network"), _names(placement, "volumes")
    domain = Xml.fromstring(definition)
    if (devices := domain.find("devices")) is None:
        devices = Xml.SubElement(domain, "devices")
    ours = [device for device in devices if _alias_of(device).startswith(_ALIAS)]
    wanted = [*(f"{_ALIAS}disk-{v}" for v in volumes), *(f"{_ALIAS}net-{n}" for n in networks)]
    if list(map(_alias_of, ours)) == wanted:
        return definition
    for device in ours:
        devices.remove(device)
    taken = {target.get("dev") for target in devices.iterfind("disk/target")}
    free = (f"vd{letter}" for letter in ascii_lowercase if f"vd{letter}" not in taken)
    for name, target in zip(volumes, free, strict=False):
        devices.append(_disk(placement, name, pool, target))
    for name in networks:
        devices.append(_interface(placement, name, name in open_to_all))
    return Xml.tostring(domain, "unicode")


def is_at_fault(placement: Placement, failure: str) -> bool:
    """Whether its metadata is malformed, or libvirt's error is about a thing of the tenant's."""
    try:
        names = [*_names(placement, "network"), *_names(placement, "volumes")]
    except libvirt.libvirtError:
        return True
    return any(f"{placement.tenant}.{name}" in failure for name in names)


def _names(placement: Placement, key: str) -> list[str]:
    text = dict_of(placement.metadata).get(key, "")
    names = list(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))
    if len(names) > _MOST or not all(map(_NAME.fullmatch, names)):
        raise libvirt.libvirtError(
            f"the metadata {key} must be up to {_MOST} names of letters, digits, - and _, "
            "joined by commas"
        )
    if names and not placement.tenant.isprintable():
        raise libvirt.libvirtError("libvirt cannot hold the tenant's name")
    return names


def _alias_of(device: Xml.Element) -> str:
    alias = device.find("alias")
    return "" if alias is None else alias.get("name", "")


def _disk(placement: Placement, name: str, pool: str, target: str) -> Xml.Element:
    disk = Xml.Element("disk", type="volume", device="disk")
    # A guest could write a qcow2 header that names any file of the host.
    Xml.SubElement(disk, "driver", name="qemu", type="raw", cache="none")
    Xml.SubElement(disk, "source", pool=pool, volume=f"{placement.tenant}.{name}")
    Xml.SubElement(disk, "target", dev=target, bus="virtio")
    Xml.SubElement(disk, "serial").text = name  # which also marks it as not local
    Xml.SubElement(disk, "alias", name=f"{_ALIAS}disk-{name}")
    return disk


def _interface(placement: Placement, name: str, is_open: bool) -> Xml.Element:
    """Its address stays the same wherever the VM is defined."""
    digest = hashlib.sha256(f"{uuid_of(placement)}{name}".encode()).digest()
    interface = Xml.Element("interface", type="network")
    Xml.SubElement(interface, "mac", address=f"52:{digest[:5].hex(':')}")
    Xml.SubElement(interface, "source", network=name if is_open else f"{placement.tenant}.{name}")
    Xml.SubElement(interface, "model", type="virtio")
    Xml.SubElement(interface, "alias", name=f"{_ALIAS}net-{name}")
    return interface
