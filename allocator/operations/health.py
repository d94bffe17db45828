"""Which machines new VMs should avoid for a time: those that fail, and those to be maintained."""

from heapq import heappop, heappush

from allocator.recorder import Recorder
from schemas.model import Window


class Health:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._zone = recorder, recorder.zone
        self._alarms: list[tuple[float, str]] = []
        self.review_all()

    def review_all(self) -> None:
        """At the next tick, as after a change of settings."""
        self._alarms = [(-float("inf"), machine_id) for machine_id in sorted(self._zone.statuses)]

    def tick(self) -> None:
        due = set()
        while self._alarms and self._alarms[0][0] <= self._zone.now:
            due.add(heappop(self._alarms)[1])
        for machine_id in sorted(due):
            self.set_windows(machine_id, self._zone.statuses.of(machine_id).windows)
            until = self._zone.statuses.of(machine_id).avoided_until
            if until is not None and until <= self._zone.now:
                self.forgive(machine_id)
            elif until is not None:
                heappush(self._alarms, (until, machine_id))

    def set_windows(self, machine_id: str, windows: tuple[Window, ...]) -> None:
        now, lead = self._zone.now, self._zone.settings.maintenance_lead_seconds
        windows = tuple(window for window in windows if window.end > now)
        is_due = any(window.start - lead <= now for window in windows)
        self._recorder.report(machine_id, windows=windows, maintenance_due=is_due)
        turns = [time for w in windows for time in (w.start - lead, w.end) if time > now]
        if turns:
            heappush(self._alarms, (min(turns), machine_id))

    def count_failure(self, machine_id: str) -> None:
        settings = self._zone.settings
        failures, until = self._zone.statuses.of(machine_id).failed_starts + 1, None
        if failures >= settings.failures_to_avoid:
            until = self._zone.now + settings.avoid_seconds
            heappush(self._alarms, (until, machine_id))
        self._recorder.report(machine_id, failed_starts=failures, avoided_until=until)

    def forgive(self, machine_id: str) -> None:
        if self._zone.statuses.of(machine_id).failed_starts:
            self._recorder.report(machine_id, failed_starts=0, avoided_until=None)
