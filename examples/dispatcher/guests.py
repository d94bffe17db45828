"""Makes the hosts agree with one placement or stop order. Each step may be done again."""

import time
from collections.abc import Callable, Container, Mapping

import libvirt

from berth import Answer, Placement, StopOrder

from . import domains
from .book import Book, Copy
from .host import Host

_ARRIVING = [libvirt.VIR_DOMAIN_PAUSED, libvirt.VIR_DOMAIN_PAUSED_MIGRATION]


class NotYet(Exception):
    """The task stays open."""


class Guests:
    def __init__(
        self, book: Book, hosts: Mapping[str, Host], fenced: Callable[[], Container[str]]
    ) -> None:
        self._book, self._hosts, self._fenced = book, hosts, fenced
        self._told: set[int] = set()

    def stop(self, order: StopOrder) -> Answer:
        host = self._hosts[order.machine_id]
        known = self._book.copies(order.tenant, order.vm_id).get(order.machine_id)
        copy = known or _copy_on(order.machine_id, order, "")
        domain = host.find(copy)
        if not domain or domains.stamp_of(domain).generation < order.generation:
            if time.time() < order.stop_at:
                if order.sequence not in self._told:
                    host.give_notice(copy)
                    self._told.add(order.sequence)
                if host.runs(copy):
                    raise NotYet
            self._remove(copy)
        self._told.discard(order.sequence)
        return Answer.to(order, "stopped")

    def place(self, placement: Placement) -> Answer | None:
        """Whatever the cause: the VM ends up running on its machine, and on no other."""
        here, source_id = placement.machine_id, placement.previous_machine_id
        if placement.cause == "moving" and not (here in self._hosts and source_id in self._hosts):
            refusal = Answer.to(placement, "start_failed", "its source has another dispatcher")
            return refusal if here in self._hosts else None
        if here in self._hosts and here in self._fenced():
            raise NotYet  # it will be placed elsewhere, or here again when the machine is back
        copies = self._copies_of(placement)
        own = copies.pop(here, None)
        if own and own.request_id != placement.request_id:
            self._remove(own)
            own = None
        sources = [copy for copy in copies.values() if copy.request_id == placement.request_id]
        source = max(filter(self._find, sources), key=self._runs, default=None)
        for copy in copies.values():
            # A stop order brings a notice with it, so a VM that is gone is left to that.
            if (here in self._hosts and copy is source) or (
                not here and self._book.has_stop_order(*copy[:3])
            ):
                continue
            self._remove(copy)
        return self._bring(placement, own, source) if here in self._hosts else None

    def _copies_of(self, placement: Placement) -> dict[str, Copy]:
        """The previous machine's first. One on a fenced machine is off, and will get an order."""
        previous = placement.previous_machine_id
        copies = {previous: _copy_on(previous, placement, placement.request_id)}
        copies |= self._book.copies(placement.tenant, placement.vm_id)
        return {
            m: copy for m, copy in copies.items() if m in self._hosts and m not in self._fenced()
        }

    def _bring(self, placement: Placement, own: Copy | None, source: Copy | None) -> Answer | None:
        host = self._hosts[placement.machine_id]
        own = own or _copy_on(placement.machine_id, placement, placement.request_id)
        if source and not self._find(own) and (original := self._find(source)):
            own = own._replace(uuid=original.UUIDString())
        self._book.note_copy(own)
        domain = host.find(own)
        if domain and domain.state() == _ARRIVING:
            raise NotYet
        if placement.cause == "adopted":
            if domain:
                domains.stamp(domain, placement)
            return None
        if not domain or domains.stamp_of(domain).generation < placement.generation:
            try:
                domains.stamp(self._start(placement, own, source), placement)
            except (libvirt.libvirtError, MemoryError) as error:
                # `start_failed` promises that no copy runs here, so the host must say so now.
                if host.runs(own):
                    raise libvirt.libvirtError(str(error)) from None
                return Answer.to(placement, "start_failed", str(error)[:500])
        if source:
            self._remove(source)
        elif placement.cause == "moved":
            return None  # it only confirms what was answered already
        return Answer.to(placement, "started")

    def _start(self, placement: Placement, own: Copy, source: Copy | None) -> libvirt.virDomain:
        host, shape = self._hosts[own.machine_id], domains.shape_of(placement)
        has_kib = host.connection.getInfo()[1] * 1024
        if shape.memory_kib > has_kib and not host.runs(own):
            raise MemoryError(f"it needs {shape.memory_kib} KiB, and the host has {has_kib}")
        if source and not host.runs(own):
            self._move(source, own)
        domain = host.find(own) or host.connection.defineXML(
            domains.new_definition(placement, host.connection.getType().lower())
        )
        before = domains.stamp_of(domain).shape
        # An adopted domain need not have just the size that Berth was told, and keeps its own.
        is_ours = own.uuid == domains.uuid_of(placement)
        is_resized = before != shape if before else is_ours or placement.cause == "resized"
        _, memory_kib, _, vcpus, _ = domain.info()
        if is_resized and (vcpus, memory_kib) != shape:
            domain = host.connection.defineXML(
                domains.reshaped(domains.definition_of(domain), shape)
            )
            host.shut_down(own)
        if not domain.isActive():
            domain.create()
        return domain

    def _move(self, source: Copy, destination: Copy) -> None:
        """Live if the driver can. Otherwise the source is off before the destination may start."""
        old, new = self._hosts[source.machine_id], self._hosts[destination.machine_id]
        domain = old.find(source)
        if domain and not (domain.isActive() and old.migrate(domain, new)):
            new.connection.defineXML(domains.definition_of(domain))
            old.shut_down(source)

    def _find(self, copy: Copy) -> libvirt.virDomain | None:
        return self._hosts[copy.machine_id].find(copy)

    def _runs(self, copy: Copy) -> bool:
        return self._hosts[copy.machine_id].runs(copy)

    def _remove(self, copy: Copy) -> None:
        self._hosts[copy.machine_id].remove(copy)
        self._book.forget_copy(copy)


def _copy_on(machine_id: str, event: Placement | StopOrder, request_id: str) -> Copy:
    return Copy(event.tenant, event.vm_id, machine_id, request_id, domains.uuid_of(event))
