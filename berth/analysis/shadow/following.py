"""Plays what the other scheduler did, in order of time, and keeps the score."""

import heapq
import logging
import math
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import count

from msgspec import Struct

from allocator.model.zone import Zone
from berth.adopt.listing import Listing, Resident, is_elsewhere, unpinned
from berth.analysis.shadow.worlds import Choice, Worlds, key_for
from berth.files import VmTable
from schemas.inputs import Adoptee, InventoryChange
from schemas.validation import MAX_VMS

log = logging.getLogger(__name__)


class Comparison(Struct):
    real: float
    berth: float
    saved: float


def _compared(real: float, berth: float) -> Comparison:
    return Comparison(real, berth, round(real - berth, 3))


class Score(Struct):
    """Machines in use. Each world's peak is its own."""

    hours: float
    peak: Comparison
    end: Comparison
    machine_hours: Comparison
    outcomes: dict[str, int]
    same_machine: int
    overfull: int
    unknown_machine: int
    late: int
    """VMs that were heard of after later events, and so were taken to start then."""


class Shadow:
    def __init__(self, zone: Zone, report: Callable[[Choice], None]) -> None:
        self.worlds, self._report = Worlds(zone, self._note), report
        self._began = self._now = -math.inf
        self._peak, self._seconds = [0, 0], [0.0, 0.0]
        self._outcomes: Counter[str] = Counter()
        self._faults: Counter[str] = Counter()
        self._same = self._late = 0
        self._ends: list[tuple[float, int, str]] = []
        self._end_of: dict[str, float] = {}
        self._order = count()

    def score(self) -> Score:
        self._end_due(self._now)
        end = self.worlds.machines_in_use
        peak = map(max, self._peak, end)
        hours = (round(seconds / 3600, 3) for seconds in self._seconds)
        return Score(
            hours=(self._now - self._began) / 3600 if self._now > self._began else 0,
            peak=_compared(*peak),
            end=_compared(*end),
            machine_hours=_compared(*hours),
            outcomes=dict(self._outcomes),
            same_machine=self._same,
            overfull=self._faults["overfull"],
            unknown_machine=self._faults["unknown machine"],
            late=self._late,
        )

    def see_rows(self, rows: VmTable, fleet: Listing, since: float, is_live: bool) -> None:
        """A VM's row may come again: with its end, or on another machine from a later start."""
        worlds = self.worlds
        for request in _requests(rows, fleet, worlds.zone, is_live):
            self._advance(float(rows.starts[request[0]]))
            new: dict[str, Resident] = {}
            for row in request:
                profile, end = rows.profiles[row], float(rows.ends[row])
                machine_id, vm = unpinned(worlds.zone, profile, rows.vm_ids[row])
                resident = Resident(machine_id, Adoptee(rows.tenants[row], vm, profile.priority))
                key = key_for(resident)
                is_known = key in worlds.real
                if is_known and machine_id:
                    self._update(resident)
                elif machine_id:
                    new[key] = resident
                elif not is_known:
                    worlds.tell(resident, "not_placed")
                    continue
                if end < math.inf or not is_known:
                    self._schedule(key, end)
                if is_live and is_known and end < math.inf:  # news that this time has come
                    self._advance(end)
            self._late += len(new) if rows.starts[request[0]] < self._now else 0
            if new and self._now < since:
                for resident in new.values():
                    worlds.inherit(resident)
            elif new:
                worlds.start(list(new.values()))

    def see_listing(self, time: float, listing: Listing) -> None:
        """The first one is inherited. In a later one, what is new starts at its time."""
        worlds, is_first, vms = self.worlds, self._began == -math.inf, listing.vms or {}
        self.see_machines(listing)
        self._advance(time)
        for key in sorted(worlds.real.keys() - vms.keys() - listing.unsure):
            worlds.end(key)
        for key, resident in vms.items():
            if is_first:
                worlds.inherit(resident)
            elif key in worlds.real:
                self._update(resident)
            else:
                worlds.start([resident])

    def see_machines(self, listing: Listing) -> None:
        """Berth places nothing new on a machine that is down, disabled or no longer listed."""
        fleet, listed = self.worlds.zone.fleet, listing.machines or {}
        known = {machine.machine_id: machine for machine in fleet.records.values()}
        if changed := [machine for name, machine in listed.items() if known.get(name) != machine]:
            for reason in self.worlds.put_machines(changed):
                log.warning("%s", reason)
        for name, slot in fleet.slot_of.items():
            is_up = name in listed and listing.is_up.get(name, True)
            is_up = is_up and listing.is_enabled.get(name) is not False
            if is_up != (fleet.states[slot] == "enabled"):
                self.worlds.send(InventoryChange("enable" if is_up else "cordon", machine_id=name))

    def _update(self, resident: Resident) -> None:
        """A VM of a new size is placed afresh."""
        key = key_for(resident)
        before = self.worlds.real[key]
        if before.adoptee.vm.size != resident.adoptee.vm.size:
            self.worlds.end(key)
            self.worlds.start([resident])
        elif before.machine_id != resident.machine_id:
            self.worlds.move(key, resident.machine_id)

    def _schedule(self, key: str, end: float) -> None:
        self._end_of[key] = end
        if end < math.inf:
            heapq.heappush(self._ends, (end, next(self._order), key))

    def _advance(self, time: float) -> None:
        """Time never runs backwards: what is heard of late happens now."""
        if self._began == -math.inf:
            self._began = self._now = self.worlds.zone.now = time
            self.worlds.set_clock(time)
        elif time > self._now:
            self._end_due(time)
            self._pass_to(time)

    def _end_due(self, time: float) -> None:
        while self._ends and self._ends[0][0] <= time:
            end, _, key = heapq.heappop(self._ends)
            if self._end_of.get(key) == end and key in self.worlds.real:
                self._pass_to(end)
                del self._end_of[key]
                self.worlds.end(key)

    def _pass_to(self, time: float) -> None:
        if time > self._now:
            for world, machines in enumerate(self.worlds.machines_in_use):
                self._peak[world] = max(self._peak[world], machines)
                self._seconds[world] += machines * (time - self._now)
            self._now = time
            self.worlds.set_clock(time)

    def _note(self, choice: Choice) -> None:
        self._outcomes[choice.outcome] += 1
        self._faults[choice.real_fault.partition(":")[0]] += 1
        self._same += (
            choice.outcome == "placed" and choice.berth_machine_id == choice.real_machine_id
        )
        self._report(choice)


def _requests(rows: VmTable, fleet: Listing, zone: Zone, is_live: bool) -> Iterator[list[int]]:
    """By start. Live rows keep their order, or the result would depend on how they are batched."""
    requests: dict[object, list[int]] = {}
    members: set[object] = set()
    for row in range(len(rows)) if is_live else rows.starts.argsort(kind="stable").tolist():
        if not is_elsewhere(fleet, zone, rows.profiles[row]):
            name = rows.request_ids[row]
            key = (rows.tenants[row], name, rows.starts[row]) if name else row
            if (vm := (key, rows.vm_ids[row])) in members:  # it comes again
                key = row
            elif name:
                members.add(vm)
            requests.setdefault(key, []).append(row)
    for request in requests.values():
        for first in range(0, len(request), MAX_VMS):
            yield request[first : first + MAX_VMS]
