"""Feeds a shadow with successive listings of the same fleet."""

import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

from berth.adopt.from_openstack import ServerReader, add_hypervisors
from berth.adopt.listing import Listing, add_vms
from berth.analysis.shadow.following import Shadow
from berth.files import InputError
from berth.files.growing import POLL_SECONDS

log = logging.getLogger(__name__)


@dataclass
class Listings:
    shadow: Shadow
    fleet: Listing
    """What a machines.csv says, if there is one."""
    hypervisors: Path | None
    fields: Mapping[str, Any]
    servers: ServerReader

    def read_machines(self) -> Listing:
        listing = replace(self.fleet, is_up={}, left_out=[], unsure=set())
        if self.hypervisors:
            add_hypervisors(listing, self.shadow.worlds.zone, self.hypervisors, self.fields)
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
            self.servers.add_servers(listing, zone, path)
        self.shadow.see_listing(taken, listing)


def _changed_at(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError as error:
        raise InputError(path, None, f"cannot be read: {error.strerror}") from None
