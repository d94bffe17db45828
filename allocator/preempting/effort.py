"""Bounds a search for victims by its changes on trial, and by the machines that it looks at."""

from allocator.table.table import Table

# So many for a request, and so many more for each of its VMs.
_AT_FIRST, _AT_FIRST_EACH = 30_000, 300
_LATER, _LATER_EACH = 5000, 20
_CHANGES_IN_A_LOOK = 3


class Effort:
    def __init__(self, table: Table, vms: int) -> None:
        self._table, self._later = table, _LATER + _LATER_EACH * vms
        self._end = table.changes_on_trial + _AT_FIRST + _AT_FIRST_EACH * vms

    @property
    def is_spent(self) -> bool:
        return self._table.changes_on_trial >= self._end

    def look(self) -> None:
        self._end -= _CHANGES_IN_A_LOOK

    def wind_down(self) -> None:
        """For when it has a plan, or has met a dead end."""
        self._end = min(self._end, self._table.changes_on_trial + self._later)
