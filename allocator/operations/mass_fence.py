"""Holds failovers when so many machines are fenced at once that the fencing may be the fault."""

from itertools import takewhile

from allocator.recorder import Recorder


class MassFence:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._zone = recorder, recorder.zone
        statuses = self._zone.statuses.values()
        fenced = [(s.fenced_at, s.machine_id) for s in statuses if s.fenced_at is not None]
        self._fenced_at = {machine_id: time for time, machine_id in sorted(fenced)}
        """Oldest first."""

    def count(self, machine_id: str) -> None:
        zone, settings = self._zone, self._zone.settings
        self._fenced_at[machine_id] = zone.now
        allowed = max(len(zone.fleet.records) * settings.failover_hold_percent / 100, 1)
        if zone.statuses.held:
            self._hold(machine_id)
        elif len(self._fenced_at) > allowed and settings.failover_hold_percent < 100:
            since, times = zone.now - settings.failover_hold_seconds, self._fenced_at
            recent = sorted(takewhile(lambda name: times[name] >= since, reversed(times)))
            for name in recent if len(recent) > allowed else ():
                self._hold(name)

    def forget(self, machine_id: str) -> None:
        self._fenced_at.pop(machine_id, None)

    def confirm(self, machine_id: str) -> list[str]:
        """Lets one machine's failover go, or with no name all. Returns those that were held."""
        statuses = self._zone.statuses
        names = [machine_id] if machine_id else sorted(statuses)
        held = [name for name in names if name in statuses.held]
        for name in names:
            self.forget(name)
            self._recorder.report(name, fenced_at=None, failover_held=False)
        return held

    def _hold(self, machine_id: str) -> None:
        zone = self._zone
        if zone.fleet.slot_of[machine_id] in zone.residents or zone.remnants.moves_at[machine_id]:
            self._recorder.report(machine_id, failover_held=True)
