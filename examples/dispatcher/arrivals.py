"""Gives a VM a domain on its machine: the one that it has elsewhere, or else a new one."""

from collections.abc import Mapping
from concurrent.futures import Future
from typing import NamedTuple

import libvirt

from berth import Placement

from . import disks, domains, seating
from .background import in_background
from .book import Book, Copy, Task, Volume
from .host import Host
from .moving import Move


class NotYet(Exception):
    """The task stays open. Any text says what an operator should know of that."""


class Transfer(NamedTuple):
    generation: int
    source: Copy
    was_live: Future[bool]


class Arrivals:
    def __init__(self, book: Book, hosts: Mapping[str, Host], volumes: disks.Volumes) -> None:
        self._book, self._hosts, self._volumes = book, hosts, volumes
        self._transfers: dict[tuple[str, str], Transfer] = {}

    def is_under_way(self, vm: Task | Volume) -> bool:
        transfer = self._transfers.get((vm.tenant, vm.vm_id))
        return transfer is not None and not transfer.was_live.done()

    def take_transfer(self, placement: Placement) -> Transfer | None:
        """The one that has ended for this placement, if there is one."""
        transfer = self._transfers.pop((placement.tenant, placement.vm_id), None)
        return transfer if transfer and transfer.generation == placement.generation else None

    def fetch(self, placement: Placement, source: Copy, domain: libvirt.virDomain) -> None:
        """Begins a transfer, which goes on beside the other tasks."""
        self._note(placement, domain.UUIDString())
        local = disks.local_disks(domain.XMLDesc(), placement)
        make = self._volumes.make
        paths = {d.target: make(placement, d, domain.blockInfo(d.target)[0]) for d in local}
        ends = self._hosts[source.machine_id], self._hosts[placement.machine_id]
        move = in_background(Move(placement, source, domain, *ends, local, paths).carry_out)
        self._transfers[source.tenant, source.vm_id] = Transfer(placement.generation, source, move)

    def define(self, placement: Placement) -> libvirt.virDomain:
        """For a VM of which no host in reach has a domain."""
        host, (home, definition) = self._hosts[placement.machine_id], self._book.home(placement)
        # A move can be called off. Otherwise the VM waits, since an empty guest is not that VM.
        refusal = libvirt.libvirtError if placement.cause == "moving" else NotYet
        if home and not definition:
            raise refusal(f"its domain was never seen on {home!r}, where it was adopted")
        definition = definition or domains.new_definition(placement, host.domain_type)
        if home != placement.machine_id:
            definition = seating.seated(definition, placement, host.connection)
        # On its own machine it has its disks, or it fails to start.
        lacking = [] if home == placement.machine_id else disks.local_disks(definition, placement)
        if lacking and home and placement.cause not in ("placed", "restarted"):
            raise refusal(f"its disk is on {home!r}")
        self._note(placement, domains.uuid_in(definition))
        room = placement.size.disk_bytes if placement.size else 0
        paths = {d.target: self._volumes.make(placement, d, room // len(lacking)) for d in lacking}
        return host.connection.defineXML(disks.with_paths(definition, paths))

    def _note(self, placement: Placement, uuid: str) -> None:
        self._book.give_up_new_volumes(placement)  # of a try that was cut short
        where = placement.tenant, placement.vm_id, placement.machine_id
        self._book.note_copy(Copy(*where, placement.request_id, uuid))
