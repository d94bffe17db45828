"""Finds the zones that a folder is for, and makes a plan for each. It sends nothing."""

import logging
from collections.abc import Sequence

from allocator.model.zone import Zone
from berth.apply.cautions import cautions
from berth.apply.comparing import Comparison
from berth.apply.plan import Plan
from berth.apply.rehearsal import rehearse
from berth.files import InputError, MachinesFile
from berth.files.folder import MACHINES, ZONES, Folder
from berth.files.machines import DEFAULT_ZONE
from streams.client.views import only_zone, regions_by_zone
from streams.kafka.connection import Connection, check_zone_name
from streams.kafka.topics import list_zones
from streams.ledger.history import zone_now

_log = logging.getLogger(__name__)


class Planner:
    def __init__(self, folder: Folder, prune: bool) -> None:
        self._folder, self._prune = folder, prune
        path = folder.shared.get(MACHINES)
        self._shared = MachinesFile(path, may_be_empty=True) if path else None
        self._listed = self._shared.zones if self._shared and self._shared.names_zones else []

    def plans(self, connection: Connection, zone: str | None, region: str | None) -> list[Plan]:
        """With neither, for the zones that the folder names, or else for the only zone."""
        named, folder = sorted({*self._listed, *self._folder.own}), self._folder
        regions = regions_by_zone(connection) if region else {}
        if zone and zone not in named and (self._listed or not folder.shared):
            raise InputError(folder.path, None, f"it is for {', '.join(named)}, and not {zone}")
        if region:
            zones = sorted({*named, *(name for name in regions if regions[name] == region)})
        else:
            zones = [zone] if zone else named or [only_zone(connection)]
        wanted = [name for name in zones if regions.get(name, "") in ("", region)]
        self._check_shared_machines(wanted)
        existing, plans = list_zones(connection), {}
        for name in map(check_zone_name, wanted):
            is_new = name not in existing
            if plan := self.plan(Zone(name) if is_new else zone_now(connection, name), region):
                plans[name], plan.is_new = plan, is_new
        if not plans:
            known = ", ".join(sorted(set(regions.values()) - {""})) or "none"
            cause = f"no zone is or would be in the region {region!r}; the regions are: {known}"
            raise InputError(folder.path, None, cause)
        for name in zones:
            if name not in plans:
                _log.warning("zone %s is left out: it is not in the region %s", name, region)
        return list(plans.values())

    def plan(self, zone: Zone, region: str | None = None) -> Plan | None:
        """None if the zone neither is nor will be in the region. It uses up `zone`."""
        name, plan = zone.name, Plan(zone.name)
        known = {machine.machine_id: machine for machine in zone.fleet.records.values()}
        file = self._machines_file(name)
        key = name if file and file.names_zones else DEFAULT_ZONE
        machines = file.over({key: known}, region or "").get(key, []) if file else []
        if region and all(m.region != region for m in (*known.values(), *machines)):
            return None
        comparison = Comparison(zone, plan, self._prune)
        comparison.add_config(self._folder.files_of(name))
        if file:
            comparison.add_machines(known, machines, file.states.get(key, {}))
        plan.cautions += cautions(zone, plan.steps)
        rehearse(zone, plan)
        return plan

    def _check_shared_machines(self, zones: Sequence[str]) -> None:
        takers = [zone for zone in zones if MACHINES not in self._folder.own.get(zone, ())]
        if self._shared and not self._listed and takers[1:]:
            raise InputError(
                self._shared.path,
                None,
                f"its machines would be in each of {', '.join(takers)}: add the column zone,"
                f" or move it to {ZONES}/NAME",
            )

    def _machines_file(self, zone: str) -> MachinesFile | None:
        """None if no file speaks of this zone's machines."""
        if path := self._folder.own.get(zone, {}).get(MACHINES):
            file = MachinesFile(path, may_be_empty=True)
            if file.names_zones and file.zones != [zone]:
                other = next(name for name in file.zones if name != zone)
                raise InputError(path, None, f"it is for {zone}, but has machines in {other!r}")
            return file
        return self._shared
