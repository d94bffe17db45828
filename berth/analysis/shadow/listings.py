"""Feeds a shadow with successive listings of the same fleet."""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from allocator.model.zone import Zone
from berth.adopt.from_csv import add_vms
from berth.adopt.listing import Listing
from berth.adopt.nova_hosts import add_hypervisors, add_services, machines_known
from berth.adopt.nova_servers import ServerReader
from berth.analysis.shadow.following import Shadow
from berth.files import InputError
from berth.files.growing import POLL_SECONDS
from berth.importers.openstack import read_servers

log = logging.getLogger(__name__)


@dataclass
class Listings:
    shadow: Shadow
    fleet: Listing
    """What a machines.csv says, if there is one."""
    hypervisors: Path | None
    services: Path | None
    fields: Mapping[str, Any]
    servers: ServerReader

    def read_machines(self) -> Listing:
        zone, listing = self.shadow.worlds.zone, Listing(self.fleet.machines)
        listing.elsewhere = self.fleet.elsewhere
        listing.is_up, listing.is_enabled = dict(self.fleet.is_up), dict(self.fleet.is_enabled)
        if self.hypervisors:
            add_hypervisors(listing, zone, self.hypervisors, self.fields)
        if self.services:
            add_services(listing, zone, self.services)
        return listing

    def play(self, paths: Sequence[Path], every: float | None) -> None:
        """Each was taken when its file was last changed, or else `every` seconds after the last."""
        machines, last = self.read_machines(), -float("inf")
        for number, path in enumerate(paths):
            taken = _changed_at(path) if every is None else number * every
            if taken <= last:
                cause = (
                    "it is no newer than the listing before it: put them in order, or give --every"
                )
                raise InputError(path, None, cause)
            self._see(path, taken, replace(machines, left_out=[], unsure=set()))
            last = taken

    def follow(self, path: Path) -> NoReturn:
        """Reads it again whenever it has changed and then stood still. A bad one is passed over."""
        seen = before = _changed_at(path)
        self._see(path, seen, self.read_machines())
        while True:
            time.sleep(POLL_SECONDS)
            try:
                before, earlier = _changed_at(path), before
            except InputError:
                continue  # it is being replaced
            if before == earlier != seen:
                seen = before
                try:
                    self._see(path, seen, self.read_machines())
                except InputError as error:
                    log.warning("%s; this listing is passed over", error)

    def _see(self, path: Path, taken: float, listing: Listing) -> None:
        zone = self.shadow.worlds.zone
        if ".csv" in map(str.lower, path.suffixes):
            add_vms(listing, zone, path)
        else:
            self.servers.add_servers(listing, zone, read_servers(path), path)
            _leave_out_unknown_disks(listing, zone)
        self.shadow.see_listing(taken, listing)


def _leave_out_unknown_disks(listing: Listing, zone: Zone) -> None:
    """A guess at a machine's disk would decide where Berth can place."""
    machines = machines_known(listing, zone)
    for machine_id, adoptee in (listing.vms or {}).values():
        vm, machine = adoptee.vm, machines.get(machine_id)
        if vm.size and not (machine and machine.capacity.disk_bytes):
            vm.size = msgspec.structs.replace(vm.size, disk_bytes=0)


def _changed_at(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError as error:
        raise InputError(path, None, f"cannot be read: {error.strerror}") from None
