"""Changes that are made to see what would happen, and are always undone. Trials nest."""

from collections.abc import Iterable
from typing import Self

from msgspec.structs import replace

from allocator.table.layout import GROUPS, ON_TRIAL, PLACED
from allocator.table.table import Table
from schemas.ledger import VmChange
from schemas.model import Resources


class Trial:
    def __init__(self, table: Table) -> None:
        self._table, self._log, self._start = table, table.log, len(table.log)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.roll_back(0)

    def mark(self) -> int:
        return len(self._log) - self._start

    def rows(self) -> list[int]:
        """Those that have been added or changed, in order."""
        return [row for row, _ in self._log[self._start :]]

    def roll_back(self, mark: int) -> None:
        while len(self._log) > self._start + mark:
            row, effects = self._log.pop()
            self._table.drop(row) if effects is None else self._table.set_effects(row, effects)

    def add(self, claim: VmChange, slot: int) -> int:
        """It takes its best seat there, or else the one that overfills least."""
        seats, vm = self._table.seats, claim.vm
        if vm.size and (claim.seat or seats.are_needed_on(slot, vm.needs)):
            claim = replace(claim, seat=seats.choose(slot, vm.size, vm.needs, force=True))
        return self.add_seated(claim, slot)

    def add_seated(self, claim: VmChange, slot: int, effects: int = PLACED) -> int:
        return self._added(self._table.add(claim, slot, ON_TRIAL, effects))

    def add_to_groups(self, claim: VmChange, slot: int) -> int:
        """It takes no room."""
        return self._added(self._table.add(claim, slot, ON_TRIAL, GROUPS))

    def hold(self, size: Resources, slot: int) -> int:
        return self._added(self._table.hold(size, slot))

    def lift(self, rows: Iterable[int], effects: int = PLACED) -> None:
        """The rows no longer count in these things."""
        for row in rows:
            self._set(row, self._table.effects_of(row) & ~effects)

    def put_back(self, row: int, effects: int = PLACED) -> None:
        self._set(row, self._table.effects_of(row) | effects)

    def take_out(self, vm: VmChange, effects: int = PLACED) -> int:
        """Lifts a running VM, and returns its row."""
        self.lift([row := self._table.find(vm.tenant, vm.vm.vm_id)], effects)
        return row

    def _added(self, row: int) -> int:
        self._log.append((row, None))
        self._table.changes_on_trial += 1
        return row

    def _set(self, row: int, effects: int) -> None:
        self._log.append((row, self._table.effects_of(row)))
        self._table.changes_on_trial += 1
        self._table.set_effects(row, effects)
