"""Makes the hosts agree with one placement or stop order. Each step may be done again."""

import logging
import time
from collections.abc import Callable, Container, Mapping

import libvirt

from berth import Answer, Placement, StopOrder

from . import domains, pinning, seating
from .arrivals import Arrivals, NotYet, Transfer
from .attachments import attached, is_at_fault
from .book import Book, Copy, Volume
from .disks import Volumes
from .host import SHUTDOWN_SECONDS, Host

log = logging.getLogger("dispatcher")

_MIGRATING = [libvirt.VIR_DOMAIN_PAUSED, libvirt.VIR_DOMAIN_PAUSED_MIGRATION]


class Guests:
    def __init__(
        self, book: Book, hosts: Mapping[str, Host], fenced: Callable[[], Container[str]]
    ) -> None:
        self._book, self._hosts, self._fenced = book, hosts, fenced
        self._volumes = Volumes(book, hosts)
        self._arrivals = Arrivals(book, hosts, self._volumes)
        self._told: set[int] = set()
        self._off_by: dict[Copy, float] = {}

    def stop(self, order: StopOrder) -> Answer:
        if self._arrivals.is_under_way(order):
            raise NotYet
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
            if self._book.may_be_needed(copy):
                host.switch_off(copy)
            else:
                self._remove(copy)
        self._told.discard(order.sequence)
        return Answer.to(order, "stopped")

    def place(self, placement: Placement) -> Answer | None:
        """Whatever the cause: the VM ends up on its machine, and runs on no other."""
        if self._arrivals.is_under_way(placement):
            raise NotYet
        here, source_id = placement.machine_id, placement.previous_machine_id
        if placement.cause == "moving" and not (here in self._hosts and source_id in self._hosts):
            refusal = Answer.to(placement, "start_failed", "its source has another dispatcher")
            return refusal if here in self._hosts else None
        if here in self._hosts and here in self._fenced():
            raise NotYet  # it will be placed elsewhere, or here again when the machine is back
        transfer, copies = self._arrivals.take_transfer(placement), []
        for copy in self._copies_of(placement):
            # A stop order brings a notice with it, so a VM that is gone is left to that.
            if not here and self._book.has_stop_order(*copy[:3]):
                continue
            if placement.cause == "stranded":
                self._hosts[copy.machine_id].switch_off(copy)
            elif here in self._hosts and copy.request_id == placement.request_id:
                copies.append(copy)
            else:
                self._remove(copy)
        return self._bring(placement, copies, transfer) if here in self._hosts else None

    def delete_volume(self, volume: Volume) -> None:
        if volume.machine_id in self._hosts and not self._arrivals.is_under_way(volume):
            self._volumes.delete(volume)

    def _copies_of(self, placement: Placement) -> list[Copy]:
        """The oldest first. One on a fenced machine is off, and will get an order."""
        known = self._book.copies(placement.tenant, placement.vm_id)
        ends = dict.fromkeys((placement.previous_machine_id, placement.machine_id))
        copies = [_copy_on(m, placement, placement.request_id) for m in ends if m not in known]
        return [
            copy
            for copy in (*copies, *known.values())
            if copy.machine_id in self._hosts and copy.machine_id not in self._fenced()
        ]

    def _bring(
        self, placement: Placement, copies: list[Copy], transfer: Transfer | None
    ) -> Answer | None:
        host = self._hosts[placement.machine_id]
        found = {copy: domain for copy in copies if (domain := self._find(copy))}
        if any(domain.state() == _MIGRATING for domain in found.values()):
            raise NotYet
        # Of copies that are equal, `max` takes the first: here, the one that was made last.
        newest = max(reversed(found), key=lambda copy: _recency(found[copy]), default=None)
        own = newest if newest and newest.machine_id == placement.machine_id else None
        if placement.cause == "adopted" and not own:
            log.warning(
                "no domain on %r has the UUID or name %r", placement.machine_id, placement.vm_id
            )
            return None
        for copy in found:
            if copy is newest:
                continue
            if copy.machine_id == placement.machine_id:
                self._remove(copy, with_disks=placement.cause == "returned")
            else:
                self._hosts[copy.machine_id].switch_off(copy)
        has_run_here = own is not None
        try:
            if transfer and not transfer.was_live.result():
                has_run_here = False
            if own:
                self._book.note_copy(own)
            elif newest:
                host.check_memory(domains.shape_of(placement).memory_kib)
                self._arrivals.fetch(placement, newest, found[newest])
                raise NotYet
            domain = found[own] if own else self._arrivals.define(placement)
            if domains.stamp_of(domain).generation < placement.generation:
                domains.stamp(domain := self._start(placement, domain), placement)
        except (libvirt.libvirtError, MemoryError) as error:
            return self._failure(placement, str(error), has_run_here)
        self._book.note_home(placement, placement.machine_id, domains.definition_of(domain))
        if placement.cause != "moving":  # until Berth says `moved`, the VM may yet be `returned`
            copied_from = [transfer.source.machine_id] if transfer else []
            if placement.cause in ("moved", "returned"):
                copied_from.append(placement.previous_machine_id)
            for copy in copies:
                if self._hosts[copy.machine_id] is not host:
                    self._remove(copy, with_disks=copy.machine_id in copied_from)
        return Answer.to(placement, "started")

    def _start(self, placement: Placement, domain: libvirt.virDomain) -> libvirt.virDomain:
        if placement.cause == "adopted":
            return domain
        host, shape = self._hosts[placement.machine_id], domains.shape_of(placement)
        if placement.stopped and not domains.stamp_of(domain).stopped:
            self._wind_down(self._own(placement))
        self._off_by.pop(self._own(placement), None)
        if not domain.isActive():
            host.check_memory(shape.memory_kib)
        if definition := _changed_definition(domain, placement, host):
            domain = host.connection.defineXML(definition)
            if not placement.stopped:
                host.shut_down(self._own(placement))
        pinning.settle(host.connection)
        if not (placement.stopped or domain.isActive()):
            if domain.UUIDString() == domains.uuid_of(placement):  # an adopted one keeps its own
                before = domains.definition_of(domain)
                if (after := attached(before, placement, host.volumes, host.networks)) != before:
                    domain = host.connection.defineXML(after)
            domain.create()
        return domain

    def _wind_down(self, copy: Copy) -> None:
        """The guest gets time to shut down, while other tasks go on."""
        host = self._hosts[copy.machine_id]
        if copy not in self._off_by:
            host.give_notice(copy)
            self._off_by[copy] = time.monotonic() + SHUTDOWN_SECONDS
        if host.runs(copy) and time.monotonic() < self._off_by[copy]:
            raise NotYet
        host.switch_off(copy)

    def _failure(self, placement: Placement, reason: str, has_run_here: bool) -> Answer:
        """`start_failed` promises that no copy runs here, so the host must say so now."""
        own = self._own(placement)
        if self._hosts[own.machine_id].runs(own):
            raise libvirt.libvirtError(reason)
        if not has_run_here:
            self._book.give_up_new_volumes(placement)
            self._remove(own)
        vm_at_fault = is_at_fault(placement, reason)
        return Answer.to(placement, "start_failed", reason[:500], vm_at_fault=vm_at_fault)

    def _own(self, placement: Placement) -> Copy:
        known = self._book.copies(placement.tenant, placement.vm_id).get(placement.machine_id)
        return known or _copy_on(placement.machine_id, placement, placement.request_id)

    def _find(self, copy: Copy) -> libvirt.virDomain | None:
        return self._hosts[copy.machine_id].find(copy)

    def _remove(self, copy: Copy, with_disks: bool = False) -> None:
        if with_disks and (domain := self._find(copy)):
            self._book.give_up_volumes_in(domain.XMLDesc(), copy)
        self._hosts[copy.machine_id].remove(copy, for_good=not self._book.lives(copy))
        self._book.forget_copy(copy)


def _changed_definition(domain: libvirt.virDomain, placement: Placement, host: Host) -> str:
    """Empty if the domain can stay as it is. Only a resize restarts a guest for its seat."""
    before = domains.definition_of(domain)
    if domains.must_be_reshaped(domain, placement):
        reshaped = domains.reshaped(before, domains.shape_of(placement))
        return seating.seated(reshaped, placement, host.connection)
    is_ours = domain.UUIDString() == domains.uuid_of(placement)
    if not (placement.cause == "resized" or (is_ours and not domain.isActive())):
        return ""
    after = seating.seated(before, placement, host.connection)
    return after if seating.needs_a_restart(before, after) else ""


def _recency(domain: libvirt.virDomain) -> tuple[bool, int]:
    return bool(domain.isActive()), domains.stamp_of(domain).generation


def _copy_on(machine_id: str, event: Placement | StopOrder, request_id: str) -> Copy:
    return Copy(event.tenant, event.vm_id, machine_id, request_id, domains.uuid_of(event))
