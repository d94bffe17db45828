"""Keeps the kernels' view in step with the zone, and runs them on it."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from allocator.engine.base import Engine
from allocator.hardware.parts import PER_NODE
from allocator.headroom import layout as h
from allocator.headroom.kinds import Kinds
from allocator.headroom.layout import Lanes, View
from allocator.headroom.proving import perform
from allocator.model import columns as col
from allocator.model.columns import Ints, Mask
from allocator.table.layout import HELD, ROOM
from schemas.compiled import direct
from schemas.hardware import MAX_NODES

_NESTED = (col.IN_ZONE, col.IN_DATACENTER, col.IN_CLUSTER, col.IN_RACK, col.IN_MACHINE)
_FIRST_STEPS = 256
_perform = direct(perform)


class FirmView:
    view: View
    kinds: Kinds
    makes: Ints
    """For each machine, a number that it shares with those that could stand in for it."""

    def __init__(self, engine: Engine) -> None:
        self.engine, self.zone, self.fleet = engine, engine.zone, engine.fleet
        self.epoch = 0
        """Grows when the arrays are made anew, which ends all lanes."""
        self.exposed: set[Hashable] = set()
        """The VMs that lack headroom already, each as `kinds.identity_of` has it."""
        self._basis: Hashable = None
        self._described = -1

    def current(self) -> View:
        zone, fleet = self.zone, self.fleet
        state, below = zone.table.state(), zone.settings.evictable_below
        basis = fleet.layout, zone.table.numbering, self.engine.rulebook, below
        if basis != self._basis or (
            self._described != fleet.described and self._owners != fleet.reservations.keys()
        ):
            self._start()
            self._basis = basis
        if (more := len(state.cohorts) - len(self.view.tenant_matters)) > 0:
            matters = np.append(self.view.tenant_matters, np.full(more, self.kinds.reads_tenant))
            self.view = self.view._replace(tenant_matters=matters)
        if self._described != fleet.described:
            self._describe()
        kinds = self.kinds
        kinds.count_members(len(self.view.steps))
        if kinds.tallies.counts is not self.view.tallies:
            self.view = self.view._replace(tallies=kinds.tallies.counts)
        return self.view

    def run(
        self,
        task: int,
        lanes: Lanes = h.NO_LANES,
        number: int = 0,
        given: Ints = h.NONE,
        out: Ints = h.NO_TABLE,
    ) -> int:
        """Calls the kernel again after each thing that it needs."""
        table, arguments = self.zone.table, (lanes, task, number, given, out)
        while (result := _perform(table.state(), self.current(), *arguments)) < 0:
            if result != h.NEEDS_KIND:
                self.view = self.view._replace(**_work_space(4 * len(self.view.steps)))
                continue
            self.kind_of(self.view.terms.item(h.UNKNOWN_ROW))
            if task in (h.FIND_SEQUENCE, h.FIND_WORST_SEQUENCE):  # which each call begins anew
                self._learn_every_kind()
        return result

    def kind_of(self, row: int) -> int:
        view, kinds = self.current(), self.kinds
        number = kinds.number_of(row, view.tenant_matters)
        self.view = view._replace(
            kind_numbers=kinds.numbers.counts,
            kinds=kinds.kinds,
            rules=kinds.rules,
            suitable=kinds.suitable,
        )
        return number

    def expose(self, row: int) -> None:
        number = self.kind_of(row)
        self.kinds.kinds["is_exposed"][number] = True
        self.exposed.add(self.kinds.identity_of(self.kinds.claim_of(row)))

    def forget_exposed(self) -> None:
        self.current().kinds["is_exposed"] = False
        self.exposed.clear()

    def suitable(self, row: int) -> Mask:
        """The enabled machines that pass every validator but the one for room."""
        kind = self.kind_of(row)
        bits = self.kinds.suitable[self.kinds.kinds["suits"][kind]]
        return np.logical_and(np.unpackbits(bits, bitorder="little"), self.current().takes_vms)

    def domains(self, scope: int) -> Ints:
        """Its machines or its racks, in an order that every process shares."""
        facts, slots = self.fleet.machines.facts, self.current().by_domain
        domains: Ints = facts[scope, slots[np.argsort(facts[col.SERIAL, slots])]]
        return domains[np.sort(np.unique(domains, return_index=True)[1])]

    def machines_of(self, domain: int) -> Ints:
        view = self.current()
        return view.by_domain[view.runs[domain, 0] : view.runs[domain, 1]]

    def _learn_every_kind(self) -> None:
        rows = self.zone.table.state().rows
        taking_room = np.flatnonzero((rows["effects"] & ROOM > 0) & (rows["kind"] != HELD))
        pairs = rows["shape"][taking_room].astype(np.int64) << 32 | rows["tenant"][taking_room]
        for row in taking_room[np.unique(pairs, return_index=True)[1]].tolist():
            if not self.kinds.knows(row, self.view.tenant_matters):
                self.kind_of(row)

    def _start(self) -> None:
        zone, fleet, table = self.zone, self.fleet, self.zone.table
        self.kinds = kinds = Kinds(zone, self.engine.rulebook, self.exposed)
        self._owners = set(fleet.reservations)
        owners = [table.tenants[name] for name in sorted(self._owners)]
        tenant_matters = np.full(len(table.state().cohorts), kinds.reads_tenant)
        tenant_matters[owners] = True
        free, slots, none = (
            fleet.machines.free,
            fleet.machines.facts.shape[1],
            np.zeros(0, np.int64),
        )
        terms = np.zeros(h.TERMS, np.int64)
        terms[h.EVICTABLE_BELOW] = zone.settings.evictable_below
        terms[h.GPU] = fleet.resources.index("gpu") if "gpu" in fleet.resources else 0
        self.view = View(
            terms=terms,
            seen=np.full(slots, -1),
            room=np.zeros_like(free),
            part_room=np.zeros(len(fleet.hardware.parts), np.int64),
            free=np.zeros_like(free),
            parts=np.zeros_like(fleet.hardware.parts),
            scale=np.zeros(len(free)),
            takes_vms=np.zeros(slots, bool),
            failed=np.zeros(slots, np.int64),
            by_domain=none,
            runs=none.reshape(0, 2),
            tenant_matters=tenant_matters,
            kind_numbers=kinds.numbers.counts,
            kinds=kinds.kinds,
            rules=kinds.rules,
            suitable=kinds.suitable,
            tallies=kinds.tallies.counts,
            **_work_space(_FIRST_STEPS),
        )
        self.makes, self._makes = np.zeros(slots, np.int64), dict[Hashable, int]()
        self._places = np.zeros((len(_NESTED) + 1, slots), np.int64)
        self.epoch, self._described = self.epoch + 1, -1

    def _describe(self) -> None:
        fleet, view = self.fleet, self.view
        (_, capacity, facts), rows = fleet.machines, [*_NESTED, col.PRESENT]
        changed = np.flatnonzero(facts[col.DESCRIBED] > max(self._described, 0))
        slots = changed[facts[col.PRESENT, changed] > 0]
        self.kinds.look_again_at(slots)
        makes = self._makes
        self.makes[slots] = [
            makes.setdefault(
                (m.capacity, m.labels, m.taints, m.reserved_for, m.hardware_generation), len(makes)
            )
            for m in map(fleet.records.__getitem__, slots.tolist())
        ]
        view.takes_vms[:], view.scale[:] = facts[col.ENABLED], 1 / capacity.max(axis=1, initial=1)
        if (self._places[:, changed] != (places := facts[:, changed][rows])).any():
            self._places[:, changed] = places
            self._order_by_domain()
        self._described = fleet.described

    def _order_by_domain(self) -> None:
        facts = self.fleet.machines.facts
        slots = np.flatnonzero(facts[col.PRESENT])
        slots = slots[np.lexsort([facts[row, slots] for row in reversed(_NESTED)])]
        runs, places = (
            np.zeros((self.fleet.topology.domain_count, 2), np.int64),
            np.arange(len(slots)),
        )
        for row in _NESTED:
            domains = facts[row, slots]
            firsts = places[np.diff(domains, prepend=-1) != 0]
            runs[domains[firsts]] = np.column_stack((firsts, np.append(firsts, len(slots))[1:]))
        self.view = self.view._replace(by_domain=slots, runs=runs)


def _work_space(steps: int) -> dict[str, Any]:
    takes = np.zeros((steps + 1, MAX_NODES, PER_NODE), np.int64)
    return {"steps": np.zeros(steps, h.STEP), "items": np.zeros(steps, h.STEP), "takes": takes}
