"""The one setting that a zone changes by itself: it holds room once hosts are heard from."""

from typing import get_args

from schemas.inputs import HostAnswer
from schemas.settings import Setting
from streams.audit.commits import Entry
from streams.audit.findings import Report
from streams.audit.zone import Zone

_REPORTS = frozenset(get_args(HostAnswer))


class SettingChecks:
    def __init__(self, zone: Zone, report: Report) -> None:
        self._zone, self._report = zone, report
        self._heard_at: int | None = None
        """The sequence of a report that calls for the change."""

    def note_applied(self, entry: Entry) -> None:
        zone, op = self._zone, entry.verdict.op
        if zone.settings.confirm_release is None and zone.format > 1 and op in _REPORTS:
            ends_a_move = op == "started" and entry.changes  # as an operator may say by hand
            if self._heard_at is None and not ends_a_move:
                self._heard_at = entry.sequence

    def check(self, sequence: int, setting: Setting) -> None:
        """Call it before the zone has the event."""
        zone, heard_at, self._heard_at = self._zone, self._heard_at, None
        if not (
            (setting.name, setting.value) == ("confirm_release", "true")
            and zone.settings.confirm_release is None
            and (heard_at is not None or zone.is_upgrading)
        ):
            fault = f"the zone sets {setting.name} to {setting.value}, which nothing calls for"
            self._report("setting", sequence, fault)

    def end_commit(self) -> None:
        if self._heard_at is not None:
            self._report("setting", self._heard_at, "a host reports, but confirm_release stays off")
        self._heard_at = None
