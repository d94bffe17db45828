"""Carries a domain and its local disks to another host. The source keeps both."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple
from xml.etree import ElementTree as Xml

import libvirt

from berth import Placement

from . import disks, domains, seating
from .book import Copy
from .host import Host

_UNSUPPORTED = libvirt.VIR_ERR_NO_SUPPORT, libvirt.VIR_ERR_ARGUMENT_UNSUPPORTED


class Move(NamedTuple):
    placement: Placement
    source: Copy
    domain: libvirt.virDomain
    old: Host
    new: Host
    local_disks: Sequence[disks.Disk]
    paths: Mapping[str, str]
    """For the target of each, an empty volume on the new host."""

    def carry_out(self) -> bool:
        """Says whether it was live. It may take hours, and does not touch the book."""
        if self.domain.isActive() and self._live():
            return True
        self._cold()
        return False

    def _live(self) -> bool:
        """False if the driver cannot move a running guest."""
        flags = libvirt.VIR_MIGRATE_LIVE | libvirt.VIR_MIGRATE_PERSIST_DEST
        parameters: dict[str, object] = {}
        running = self.domain.XMLDesc(
            libvirt.VIR_DOMAIN_XML_MIGRATABLE | libvirt.VIR_DOMAIN_XML_SECURE
        )
        there = seating.seated(running, self.placement, self.new.connection, is_running=True)
        if self.paths:
            flags |= libvirt.VIR_MIGRATE_NON_SHARED_DISK
            parameters[libvirt.VIR_MIGRATE_PARAM_MIGRATE_DISKS] = list(self.paths)
            there = disks.with_paths(there, self.paths)
        if there != running:
            parameters[libvirt.VIR_MIGRATE_PARAM_DEST_XML] = there
            parameters[libvirt.VIR_MIGRATE_PARAM_PERSIST_XML] = there
        try:
            self.domain.migrate3(self.new.connection, parameters, flags)
        except libvirt.libvirtError as error:
            # QEMU can, so its refusal is no reason to shut the guest down.
            if self.old.is_qemu or error.get_error_code() not in _UNSUPPORTED:
                raise
            return False
        return True

    def _cold(self) -> None:
        """The new domain is defined last, so one that exists has whole disks."""
        definition = domains.definition_of(self.domain)
        if self.placement.cause in ("moving", "moved") and (state := self._immovable(definition)):
            raise libvirt.libvirtError(f"a cold move would lose its {state}")
        definition = seating.seated(definition, self.placement, self.new.connection)
        volumes = {
            self.paths[disk.target]: disks.whole_volume(self.old.connection, disk)
            for disk in self.local_disks
        }
        self.old.shut_down(self.source)
        for path, volume in volumes.items():
            disks.copy_volume(volume, self.new.connection.storageVolLookupByPath(path))
        self.new.connection.defineXML(disks.with_paths(definition, self.paths))

    def _immovable(self, definition: str) -> str:
        parts = Xml.fromstring(definition)
        kinds = {
            "saved memory": self.domain.hasManagedSaveImage(),
            "snapshots": self.domain.snapshotNum(),
            "NVRAM": parts.findall("os/nvram"),
            "TPM": parts.findall("devices/tpm"),
        }
        return " and ".join(kind for kind, is_there in kinds.items() if is_there)
