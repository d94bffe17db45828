"""The table as Python sees it: VMs go in as rows, and come out as records."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from operator import attrgetter

import numpy as np
from msgspec.structs import replace

from allocator.hardware import fitting
from allocator.hardware.parts import SEAT_WORDS, SHARES
from allocator.hardware.seats import Seats
from allocator.model.columns import NOWHERE, Ints
from allocator.model.fleet import Fleet
from allocator.packing.forecasts import class_of, first_cohort_of
from allocator.packing.lifetimes_table import OLDEST
from allocator.table import applying, index
from allocator.table import layout as at
from allocator.table.interning import TERMS, Numbering, Shape, ShapeKey, terms_of
from allocator.table.layout import NO_HINT, NO_ROW, PACKED, ROW, RUNNING, Records, State
from schemas.compiled import direct
from schemas.ledger import VmChange
from schemas.model import Pair, Resources, Seat, Vm
from schemas.units import amounts_of
from schemas.validation import MAX_PRIORITY

_add, _drop = direct(applying.add), direct(applying.drop)
_set_effects = direct(applying.set_effects)
_follow, _withdraw = direct(applying.follow), direct(applying.withdraw)
_find, _rows_on = direct(index.find_named), direct(index.rows_on)
_index_again = direct(index.index_again)

_FIRST_SIZE = 64
_seat_of = attrgetter("seat")
_names_of = attrgetter("vm.vm_id", "request_id", "machine_id", "previous_machine_id")


def _longer(array: Records, length: int) -> Records:
    """New pages cost no memory until they are written."""
    longer = np.zeros((length, *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    return longer


def no_seats(count: int) -> Records:
    return np.zeros((count, SEAT_WORDS), np.uint32)


class Table:
    def __init__(self, fleet: Fleet, regroup: Callable[[Shape, int, int, int], None]) -> None:
        """`regroup` hears of each change to a member of a group: its slot, effects and sign."""
        self.fleet, self._regroup = fleet, regroup
        self.shapes: list[Shape] = []
        self.shape_numbers = Numbering(self._describe_shape)
        self.tenants = Numbering(self._describe_tenant)
        self.seats = Seats(fleet)
        self.numbering = 0
        """Grows when the numbers of shapes are given out anew."""
        self.names = np.zeros((_FIRST_SIZE, 2), np.dtypes.StringDType())
        """For each running VM, its id and its create's. It grows in place, so keep no view."""
        self.metadata: dict[int, tuple[Pair, ...]] = {}
        """By row, for the running VMs that have any."""
        self.log: list[tuple[int, int | None]] = []
        """The undo log: a row and its earlier effects, or None if it was added."""
        self.changes_on_trial = 0
        """How many have ever been logged."""
        self.moves: dict[int, tuple[str, tuple[str, ...]]] = {}
        """For a row that HAS_MOVED: where it was, and where it has failed."""
        self._resources, self._layout = list(fleet.resources), fleet.layout
        self._spare_rows = self._forget_at = 0
        self._packed = bytearray(ROW.itemsize)
        self._one, self._result = np.frombuffer(self._packed, ROW), np.zeros((1, 3), np.int64)
        self._found, self._one_seat = np.zeros(_FIRST_SIZE, np.int64), no_seats(1)
        self.totals = np.zeros(at.TOTALS, np.int64)
        self.totals[[at.FREE_ROW, at.BURST_GENERATION]] = 1, at.NEVER
        self._state = State(
            *fleet.written_by_rows(),
            rows=np.zeros(_FIRST_SIZE, ROW),
            seats=no_seats(_FIRST_SIZE),
            buckets=np.zeros(_FIRST_SIZE, np.int32),
            shapes=np.zeros(_FIRST_SIZE, at.SHAPE),
            demands=np.zeros((_FIRST_SIZE, len(self._resources)), np.int64),
            cohorts=np.zeros(_FIRST_SIZE, np.int64),
            usage=np.zeros((_FIRST_SIZE, len(self._resources) + 1), np.int64),
            totals=self.totals,
            regroupings=np.zeros((_FIRST_SIZE, 4), np.int64),
            ageing=np.zeros(OLDEST + 1),
            bursts=np.zeros((_FIRST_SIZE, 2), np.int64),
        )

    def state(self, new_rows: int = 0) -> State:
        """For a kernel that changes that many rows. Get it after looking up shapes and tenants."""
        if self._layout != self.fleet.layout:
            self._take_fleets_layout()
        if new_rows:
            self._spare_rows -= new_rows
            if self._spare_rows < 0 or 2 * new_rows > len(self._state.regroupings):
                self._make_room(new_rows)
        return self._state

    def replace_bursts(self, bursts: Ints) -> None:
        self._state = self._state._replace(bursts=bursts)

    def shape_of(self, vm: Vm, priority: int, tenant: str) -> int:
        return self.shape_numbers[terms_of(vm), priority, tenant if vm.groups else ""]

    def pack(self, change: VmChange, slot: int) -> bytes:
        vm, tenant = change.vm, change.tenant
        lifetime, has_moved = vm.lifetime_seconds, change.previous_machine_id or change.failed_on
        return PACKED.pack(
            hash(vm.vm_id),
            hash(vm.vm_id + "/"),
            change.generation,
            change.created,
            NO_HINT if lifetime is None else lifetime,
            self.tenants[tenant],
            self.shape_numbers[terms_of(vm), change.priority, tenant if vm.groups else ""],
            slot,
            change.forecast,
            hash(change.request_id) & at.SHORT_HASH,
            at.CAUSE_NUMBERS[change.cause],
            (0 if change.seat is None or slot == NOWHERE else at.SEATED)
            | change.unstarted * at.UNSTARTED
            | change.ganged * at.GANGED
            | change.confirmed * at.CONFIRMED
            | (at.HAS_MOVED if has_moved else 0),
        )

    def add(self, vm: VmChange, slot: int, kind: int, effects: int) -> int:
        """Any kind of row but RUNNING, which only `follow` makes."""
        if effects and kind != at.ON_TRIAL and vm.vm.size:
            # Its machine may be gone, and with it the zone's only one of some resource.
            self.fleet.learn_resources(name for name, _ in amounts_of(vm.vm.size))
        self._packed[:] = self.pack(vm, slot)
        seats = self._seats_of([vm], self._one) if vm.seat else self._one_seat
        row = _add(self.state(1), self._one, seats, 0, kind, effects)
        self.tell_groups()
        return row

    def hold(
        self,
        size: Resources,
        slot: int,
        priority: int = 0,
        sequence: int = 0,
        lent_until: float = -math.inf,
        seat: Seat | None = None,
    ) -> int:
        held = VmChange(
            "placed", "", Vm("", size), "", "", "", priority, sequence, lent_until, seat=seat
        )
        return self.add(held, slot, at.HELD, at.ROOM)

    def set_effects(self, row: int, effects: int) -> None:
        _set_effects(self.state(), row, effects)
        self.tell_groups()

    def effects_of(self, row: int) -> int:
        return int(self._state.rows["effects"].item(row))

    def takes_room(self, row: int) -> bool:
        return bool(self.effects_of(row) & at.ROOM)

    def slot_of(self, row: int) -> int:
        return int(self._state.rows["slot"].item(row))

    def drop(self, row: int) -> None:
        _drop(self.state(), row)
        self.tell_groups()

    def follow(self, changes: Sequence[VmChange]) -> list[list[int]]:
        """Applies changes of the ledger, and returns three columns.

        They are each VM's row, and the slot and generation that it had before, or zeros.
        """
        slot_of, pack = self.fleet.slot_of, self.pack
        packed = [pack(c, slot_of[c.machine_id] if c.machine_id else NOWHERE) for c in changes]
        if len(changes) == 1:
            self._packed[:], given = packed[0], self._one
        else:
            given = np.frombuffer(bytearray().join(packed), ROW)
        return self.follow_rows(given, changes, map(_names_of, changes))

    def follow_rows(
        self, given: Records, likes: Sequence[VmChange], names: Iterable[tuple[str, str, str, str]]
    ) -> list[list[int]]:
        """For changes that are packed. Each is like one of `likes`, but has its own `_names_of`."""
        assert not self.log, "nothing may be recorded during a trial"
        results = self._result if len(given) == 1 else np.empty((len(given), 3), np.int64)
        seats = self._seats_of(likes, given) if any(map(_seat_of, likes)) else self._one_seat
        _follow(self.state(len(given)), given, seats, results)
        self.tell_groups()
        columns: list[list[int]] = results.T.tolist()
        metadata, each = self.metadata, zip(columns[0], likes, names, strict=True)
        for row, like, (vm_id, request_id, machine_id, previous) in each:
            if machine_id and like.vm.metadata:
                metadata[row] = like.vm.metadata
            elif metadata:
                metadata.pop(row, None)
            if machine_id:
                self.names[row, 0], self.names[row, 1] = vm_id, request_id
                if previous or like.failed_on:
                    self.moves[row] = previous, like.failed_on
        return columns

    def withdraw(self, assumed: Ints) -> None:
        _withdraw(self.state(len(assumed)), assumed)
        self.tell_groups()

    def tell_groups(self) -> None:
        """Call it after each kernel that applies rows."""
        if count := self.totals.item(at.REGROUPINGS):
            self.totals[at.REGROUPINGS] = 0
            for shape, slot, effects, sign in self._state.regroupings[:count].tolist():
                self._regroup(self.shapes[shape], slot, effects, sign)

    def find(self, tenant: str, vm_id: str, kind: int = RUNNING) -> int:
        if (number := self.tenants.get(tenant)) is None:
            return NO_ROW
        at.NAME.pack_into(self._packed, 0, hash(vm_id), hash(vm_id + "/"), number)
        return _find(self.state(), self._one, kind)

    def rows_on(self, slot: int, kind: int = RUNNING) -> Ints:
        while (count := _rows_on(self.state(), slot, kind, self._found)) > len(self._found):
            self._found = np.zeros(count, np.int64)
        return self._found[:count].copy()

    def running_rows(self) -> Ints:
        return np.flatnonzero(self._state.rows["kind"] == RUNNING)

    def created_by(self, tenant: str, request_id: str) -> list[VmChange]:
        rows = self._state.rows
        likely = np.flatnonzero(rows["request"] == hash(request_id) & at.SHORT_HASH)
        vms = map(self.vm, likely[rows["kind"][likely] == RUNNING].tolist())
        return [vm for vm in vms if (vm.tenant, vm.request_id) == (tenant, request_id)]

    def vm(self, row: int) -> VmChange:
        """A running VM's last change."""
        _, _, generation, created, lifetime, tenant, shape, slot, forecast, _, cause, flags = (
            PACKED.unpack_from(self._state.rows, row * ROW.itemsize)
        )
        names, (template, priority, _) = self.names, self.shapes[shape]
        hint = None if lifetime == NO_HINT else lifetime
        previous, failed_on = self.moves[row] if flags & at.HAS_MOVED else ("", ())
        metadata = self.metadata.get(row, ())
        return VmChange(
            at.CAUSES[cause],
            self.tenants.keys_by_number[tenant],
            replace(template, vm_id=names[row, 0], lifetime_seconds=hint, metadata=metadata),
            self.fleet.records[slot].machine_id,
            previous,
            names[row, 1],
            priority,
            generation,
            created,
            forecast,
            failed_on,
            unstarted=bool(flags & at.UNSTARTED),
            ganged=bool(flags & at.GANGED),
            confirmed=bool(flags & at.CONFIRMED),
            seat=self.seat_of(row) if flags & at.SEATED else None,
        )

    def seat_of(self, row: int) -> Seat | None:
        entry, words = self._state.rows[row], self._state.seats[row].tolist()
        return self.seats.record(int(entry["slot"]), words) if entry["flags"] & at.SEATED else None

    def set_seat(self, row: int, seat: Seat | None) -> None:
        effects, entry = self.effects_of(row), self._state.rows[row]
        self.set_effects(row, effects & ~at.ROOM)
        self._state.seats[row] = self.seats.words(int(entry["slot"]), seat)
        entry["flags"] = int(entry["flags"]) & ~at.SEATED | (at.SEATED if seat else 0)
        self.set_effects(row, effects)

    @contextmanager
    def rebuilding(self, slot: int) -> Iterator[None]:
        """While a machine's parts or its overcommit change, its rows take no room."""
        rows = [
            row for kind in range(RUNNING, at.ON_TRIAL) for row in self.rows_on(slot, kind).tolist()
        ]
        before = [(row, self.effects_of(row), self.seat_of(row)) for row in rows]
        for row, effects, _ in before:
            self.set_effects(row, effects & ~at.ROOM)
        yield
        for row, effects, seat in before:
            self.set_seat(row, seat)
            self.set_effects(row, effects)

    def note_start(self, row: int) -> bool:
        """Returns whether that is news."""
        flags = self._state.rows["flags"]
        before = flags.item(row)
        flags[row] = after = before & ~at.UNSTARTED | at.CONFIRMED
        return bool(after != before)

    def lowest_priority(self) -> float:
        shapes = self.state().shapes
        return float(shapes["priority"][shapes["residents"] > 0].min(initial=2**31 - 1))

    def forget_unused(self) -> None:
        """Frees the numbers of shapes and tenants that no row has. Call it between batches."""
        if self._numbers() > self._forget_at:
            rows = self._state.rows
            in_use = rows["kind"] > 0
            self.shape_numbers.keep_only(rows["shape"][in_use])
            self.seats.forget_unused(self._state.seats[rows["flags"] * in_use >= at.SEATED, SHARES])
            self.tenants.keep_only(rows["tenant"][in_use])
            self._forget_at = 2 * self._numbers() + len(rows) // 16 + 1024
            self.numbering += 1

    def _numbers(self) -> int:
        return len(self.shape_numbers) + len(self.tenants) + len(self.seats.shares)

    def _seats_of(self, vms: Sequence[VmChange], packed: Records) -> Records:
        return np.array(
            [*map(self.seats.words, packed["slot"].tolist(), [vm.seat for vm in vms])], np.uint32
        )

    def _describe_shape(self, number: int, key: ShapeKey) -> None:
        state, vm = self.state(), Vm("", **dict(zip(TERMS, key[0], strict=True)))
        if number == len(state.shapes):
            longer = (_longer(array, 2 * number) for array in (state.shapes, state.demands))
            state = self._state = state._replace(shapes=next(longer), demands=next(longer))
        self.shapes[number : number + 1] = [Shape(vm, *key[1:])]
        size = vm.size or Resources()
        size_class, (nodes, dedicated) = class_of(size), fitting.terms_of(vm.needs)
        priority, flags = MAX_PRIORITY if vm.reservation else key[1], (bool(vm.groups), dedicated)
        state.shapes[number] = priority, size_class, 0, nodes, *flags, bool(vm.reservation)
        state.demands[number] = self.fleet.demand(size)

    def _describe_tenant(self, number: int, tenant: str) -> None:
        state = self._state
        if number == len(state.cohorts):
            longer = (_longer(array, 2 * number) for array in (state.cohorts, state.usage))
            state = self._state = state._replace(cohorts=next(longer), usage=next(longer))
        state.cohorts[number] = first_cohort_of(tenant)

    def _take_fleets_layout(self) -> None:
        fleet, self._layout = self.fleet, self.fleet.layout
        state = State._make([*(shared := fleet.written_by_rows()), *self._state[len(shared) :]])
        if self._resources != fleet.resources:
            usage = np.zeros((len(state.usage), len(fleet.resources) + 1), np.int64)
            usage[:, [*map(fleet.resources.index, self._resources), -1]] = state.usage
            demands = np.zeros((len(state.demands), len(fleet.resources)), np.int64)
            for number, shape in enumerate(self.shapes):
                demands[number] = fleet.demand(shape.vm.size or Resources())
            state = state._replace(usage=usage, demands=demands)
            self._resources = [*fleet.resources]
        self._state = state

    def _make_room(self, new_rows: int) -> None:
        if 2 * new_rows > len(self._state.regroupings):
            self._state = self._state._replace(regroupings=np.zeros((2 * new_rows, 4), np.int64))
        if (needed := self.totals.item(at.ROWS) + new_rows + 2) > len(self._state.rows):
            self._grow(needed * 9 // 8)
        self._spare_rows = len(self._state.rows) - needed

    def _grow(self, length: int) -> None:
        """In place, since a copy would take the memory of two tables for a moment."""
        rows, state = self._state.rows, self._state._replace(rows=None)
        self._state, end = state, len(rows)
        try:
            rows.resize(length)
        except ValueError:  # a caller still has a view of them
            rows = _longer(rows, length)
        self.names.resize((length, 2), refcheck=False)
        is_used = self.fleet.has_parts or state.shapes["numa_nodes"].any()
        seats = _longer(state.seats if is_used else no_seats(0), length)
        self._state = state = state._replace(rows=rows, seats=seats)
        if length > len(state.buckets):
            self._state = state._replace(buckets=np.zeros(1 << length.bit_length(), np.int32))
            _index_again(self._state, end)
