"""A guest's local disks, and the volumes that hold them. No disk that exists is written to."""

import uuid
from collections.abc import Mapping
from typing import NamedTuple
from xml.etree import ElementTree as Xml

import libvirt

from berth import Placement

from .book import Book, Volume
from .host import Host

_OUR_PREFIX = "berth-disk-"


class Disk(NamedTuple):
    target: str
    """Such as `vda`."""
    format: str
    source: Mapping[str, str]


def local_disks(definition: str, placement: Placement) -> list[Disk]:
    """Those of a VM to which Berth gives no disk are on shared storage, unless they were made here.

    Nova gives an attached volume a serial, and such a file or device is not the host's.
    """
    found = []
    for disk in Xml.fromstring(definition).iterfind("devices/disk[@device='disk']"):
        is_shared = disk.get("type") not in ("file", "block", "volume") or any(
            disk.find(tag) is not None for tag in ("readonly", "shareable", "serial")
        )
        source = _attributes(disk, "source")
        is_ours = _OUR_PREFIX in source.get("file", "")
        if not is_shared and (is_ours or (placement.size and placement.size.disk_bytes)):
            kind = _attributes(disk, "driver").get("type", "raw")
            found.append(Disk(_attributes(disk, "target")["dev"], kind, source))
    return found


def with_paths(definition: str, paths: Mapping[str, str]) -> str:
    """Points the disks with these targets at other files."""
    domain = Xml.fromstring(definition)
    for disk in domain.iterfind("devices/disk"):
        if path := paths.get(_attributes(disk, "target")["dev"]):
            for element in [e for e in disk if e.tag in ("source", "backingStore")]:
                disk.remove(element)
            disk.set("type", "file")
            Xml.SubElement(disk, "source", file=path)
    return Xml.tostring(domain, "unicode")


def whole_volume(connection: libvirt.virConnect, disk: Disk) -> libvirt.virStorageVol:
    """libvirt can read a disk only through a pool, and does not follow its backing file."""
    source = disk.source
    if "pool" in source:
        pool = connection.storagePoolLookupByName(source["pool"])
        volume = pool.storageVolLookupByName(source["volume"])
    else:
        volume = connection.storageVolLookupByPath(source.get("file") or source["dev"])
    if Xml.fromstring(volume.XMLDesc()).find("backingStore") is not None:
        raise libvirt.libvirtError(f"{disk.target} has a backing file, so it can move only live")
    return volume


def copy_volume(source: libvirt.virStorageVol, destination: libvirt.virStorageVol) -> None:
    reading, writing = source.connect().newStream(), destination.connect().newStream()
    source.download(reading, 0, 0)
    destination.upload(writing, 0, 0)
    reading.recvAll(lambda _, data, __: writing.send(data), None)
    reading.finish()
    writing.finish()


class Volumes:
    """Only a volume that was made here is ever deleted, and only once the book has given it up."""

    def __init__(self, book: Book, hosts: Mapping[str, Host]) -> None:
        self._book, self._hosts = book, hosts

    def make(self, placement: Placement, disk: Disk, capacity: int) -> str:
        """An empty one on the placement's machine. Returns its path."""
        host, name = self._hosts[placement.machine_id], f"{_OUR_PREFIX}{uuid.uuid4()}"
        pool = host.connection.storagePoolLookupByName(host.pool)
        volume = Xml.Element("volume")
        for tag, text in (("name", name), ("capacity", str(capacity)), ("allocation", "0")):
            Xml.SubElement(volume, tag).text = text
        Xml.SubElement(Xml.SubElement(volume, "target"), "format", type=disk.format)
        self._book.note_volume(placement, host.pool, name)
        return str(pool.createXML(Xml.tostring(volume, "unicode")).path())

    def delete(self, volume: Volume) -> None:
        """Not while a domain has it, as one does that is under notice."""
        host = self._hosts[volume.machine_id]
        copy = self._book.copies(volume.tenant, volume.vm_id).get(volume.machine_id)
        if copy and (domain := host.find(copy)) and volume.name in domain.XMLDesc():
            return
        pool = host.connection.storagePoolLookupByName(volume.pool)
        try:
            pool.storageVolLookupByName(volume.name).delete()
        except libvirt.libvirtError as error:
            if error.get_error_code() != libvirt.VIR_ERR_NO_STORAGE_VOL:
                raise
        self._book.forget_volume(volume)


def _attributes(disk: Xml.Element, tag: str) -> dict[str, str]:
    element = disk.find(tag)
    return {} if element is None else element.attrib
