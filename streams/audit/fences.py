"""A mass fence holds the failovers, and each machine's status tells the truth."""

from itertools import takewhile

from schemas.hosts import MachineStatus
from schemas.inputs import InventoryChange
from streams.audit.commits import Entry
from streams.audit.findings import Report
from streams.audit.zone import Zone


class FenceChecks:
    """Counts fences from the verdicts, so that a zone which forgets to hold is caught."""

    def __init__(self, zone: Zone, report: Report) -> None:
        self._zone, self._report = zone, report
        statuses = zone.statuses.values()
        fenced = sorted((s.fenced_at, s.machine_id) for s in statuses if s.fenced_at is not None)
        self._fenced_at = {machine_id: time for time, machine_id in fenced}
        """Oldest first, until each is back or confirmed."""
        self.held = {status.machine_id for status in statuses if status.failover_held}
        self.revived: tuple[int, str] | None = None
        """The last verdict by which a machine ceased to be fenced, and that machine."""
        self.touched: dict[str, int] = {}
        """The machines whose status this commit must bring up to date, and the event that asks."""

    def note_change(self, entry: Entry, change: InventoryChange, state_before: str) -> None:
        """Call it once the zone has the change."""
        machine_id, host = change.subject, self._zone.hosts.get(change.subject)
        if change.op == "confirm_failover":
            for confirmed in [machine_id] if machine_id else [*self._fenced_at, *self.held]:
                self._let_go(entry, confirmed)
        elif host is None or host.state != state_before:
            self._let_go(entry, machine_id)
            if host and host.state == "fenced":
                self._count_fence(entry, machine_id)
            elif state_before == "fenced":
                self.revived = entry.sequence, machine_id

    def note_status(self, sequence: int, status: MachineStatus) -> None:
        self.touched[status.machine_id] = sequence
        if status.failover_held:
            self.held.add(status.machine_id)

    def end_commit(self) -> None:
        for machine_id, sequence in self.touched.items():
            host = self._zone.hosts.get(machine_id)
            status = self._zone.statuses.get(machine_id)
            state, told = host.state if host else "removed", status.state if status else "enabled"
            if state != told and (host or status):
                fault = f"machine {machine_id!r} is {state}, but its status says {told}"
                self._report("status", sequence, fault)
            elif machine_id in self.held and not (status and status.failover_held):
                fault = f"machine {machine_id!r} is part of a mass fence, but is not held"
                self._report("failover", sequence, fault)
        self.touched.clear()

    def _let_go(self, entry: Entry, machine_id: str) -> None:
        self._fenced_at.pop(machine_id, None)
        self.held.discard(machine_id)
        self.touched[machine_id] = entry.sequence

    def _count_fence(self, entry: Entry, machine_id: str) -> None:
        settings, fenced_at = self._zone.settings, self._fenced_at
        fenced_at[machine_id] = entry.time
        most = max(1, settings.failover_hold_percent * len(self._zone.hosts) / 100)
        if self.held and settings.failover_hold_percent < 100:
            self._hold(entry, [machine_id])
        elif len(fenced_at) > most:
            since = entry.time - settings.failover_hold_seconds
            recent = list(takewhile(lambda name: fenced_at[name] > since, reversed(fenced_at)))
            if len(recent) > most:
                self._hold(entry, recent)

    def _hold(self, entry: Entry, machine_ids: list[str]) -> None:
        """An empty machine counts towards the share, but has no failover to hold."""
        zone = self._zone
        for name in machine_ids:
            if zone.hosts[name].vms or any(r.kind == "source" for r in zone.remnants.on(name)):
                self.held.add(name)
                self.touched[name] = entry.sequence
