"""Lets in only what leaves the zone its failover headroom."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack
from functools import cache

import numpy as np
from msgspec.structs import replace

from allocator.engine.full_scan import FullScanEngine
from allocator.hardware.fitting import could_hold
from allocator.headroom import layout as h
from allocator.headroom.firm_view import FirmView
from allocator.headroom.layout import NO_LANES, Guard
from allocator.headroom.members import MemberWatch
from allocator.headroom.proofs import Proof, is_small
from allocator.model import columns as col
from allocator.model.zone import Zone, is_spot, size_of
from allocator.placing.limits import Limit
from allocator.placing.placer import Placer
from allocator.placing.plan import Plan
from allocator.recorder import Recorder
from allocator.refusal import Refusal
from allocator.table import layout as at
from allocator.table.interning import terms_of
from allocator.table.trial import Trial
from schemas.ledger import VmChange
from schemas.settings import Settings
from schemas.validation import MAX_PRIORITY

CODE = "failover_headroom"
# A request is tried on so many machines, or in a large zone on fewer.
_LEAST_TRIES, _MOST_TRIES, _MACHINES_READ = 3, 32, 50_000
# A request whose tries have made so many changes on trial gets no further one.
_MOST_CHANGES = 20_000
# A large zone that lacks headroom looks again only after a second for each so many machines.
_MACHINES_A_SECOND = 20_000


def wanted(settings: Settings) -> dict[int, int]:
    """How many failures of each scope."""
    both = {
        col.IN_MACHINE: settings.failover_headroom,
        col.IN_RACK: settings.failover_headroom_racks,
    }
    return {scope: failures for scope, failures in both.items() if failures}


@cache
def no_guard() -> Guard:
    view = FirmView(FullScanEngine(Zone())).current()
    view.terms[h.EVICTABLE_BELOW] = -MAX_PRIORITY
    return Guard(view, NO_LANES, NO_LANES, np.zeros(0, bool))


class Headroom:
    def __init__(self, recorder: Recorder, placer: Placer) -> None:
        self._zone, self._fleet, self._placer = recorder.zone, recorder.zone.fleet, placer
        self._recorder = recorder
        self.firm = FirmView(placer.engine)
        self._proofs: list[Proof] = []
        self._members: MemberWatch | None = None
        self._barred = np.zeros(0, bool)
        """The machines that could restart VMs which lack headroom."""
        self._bars_all = False
        self._exposed_at = 0.0
        self._looked_at = self._exposed_in = -1
        """Versions of the recorder."""
        self._refused: set[Hashable] = set()

    @property
    def is_on(self) -> bool:
        return self._zone.settings.has_headroom

    def guard(self) -> Guard:
        """For the kernel, with no trial open. Without lanes that hold, it clears no VM."""
        self.look()
        if not self.is_on:
            return no_guard()
        by_lanes = not self._bars_all and all(proof.is_by_lanes for proof in self._proofs)
        by_lanes = by_lanes and self._holds(by_lanes_alone=True)
        lanes = {proof.scope: proof.lanes for proof in self._proofs if by_lanes}
        machines, racks = (lanes.get(scope, NO_LANES) for scope in (col.IN_MACHINE, col.IN_RACK))
        barred = self._barred if by_lanes else np.ones_like(self._barred)
        return Guard(self.firm.current(), machines, racks, barred)

    def look(self) -> None:
        """Finds the VMs that lack headroom as it is. Call it before anything is put on trial."""
        zone, firm, version = self._zone, self.firm, self._recorder.version
        if wanted(zone.settings) != {proof.scope: proof.failures for proof in self._proofs}:
            self._start()
        if not self.is_on:
            return
        slots = len(firm.current().seen)
        if len(self._barred) != slots or (firm.exposed and self._may_have_recovered()):
            self._forget_exposed()
        if self._looked_at != version:
            self._refused.clear()
            self._prepare()
            for proof in self._proofs:
                if not self._bars_all:
                    proof.holds(self._expose)
            self._looked_at = version

    def allows(self, claims: Sequence[VmChange], slots: Sequence[int]) -> bool:
        """For VMs that are on trial on these machines, since a `look`."""
        if not self.is_on:
            return True
        if claims and all(is_spot(self._zone, claim) for claim in claims):
            return self._bars_all or self._holds()  # only their groups count
        if self._bars_all or self._barred[list(slots)].any():
            return False
        if any(self.firm.kinds.identity_of(claim) in self.firm.exposed for claim in claims):
            return False
        return self._holds()

    def allows_moves(self, moves: Sequence[VmChange]) -> bool:
        self.look()
        slots = [self._fleet.slot_of[move.machine_id] for move in moves]
        return not self.is_on or self._keeps(moves, Plan(slots))

    def search(
        self,
        claims: Sequence[VmChange],
        attempt: Callable[[], Plan | None],
        is_on_trial: bool = False,
    ) -> Plan | None:
        """The first plan that keeps the headroom. Each attempt is kept off the machines before it.

        It raises if there are plans, but none that does. With `is_on_trial`, an attempt leaves its
        plan in a trial.
        """
        first, zone, limiter = claims[0], self._zone, self._placer.limiter
        self.look()
        last_change = zone.table.changes_on_trial + _MOST_CHANGES
        if (plan := attempt()) is None or not self.is_on:
            return plan
        # A spot VM's room is given up for a failover, but its place in a hard group is not.
        is_firm, groups = not is_spot(zone, first), (g for c in claims for g in c.vm.groups)
        if not is_firm and (self._bars_all or not any(group.hard for group in groups)):
            if plan.earmarks and not self._keeps([], Plan([], earmarks=plan.earmarks)):
                raise self.refusal()
            return plan
        kind = first.tenant, first.priority, *(terms_of(claim.vm) for claim in claims)
        tries = min(max(_MACHINES_READ // len(self._barred), _LEAST_TRIES), _MOST_TRIES)
        is_repeatable = not (is_on_trial or first.machine_id or zone.waitlist.holders)
        is_hopeless = self._bars_all or (is_repeatable and kind in self._refused)
        with ExitStack() as stack:
            for turn in range(0 if is_hopeless else tries):
                if self.allows(claims, plan.slots) if is_on_trial else self._keeps(claims, plan):
                    return plan
                domains = self._fleet.machines.facts[col.IN_MACHINE]
                if not turn:
                    shunned = np.zeros(self._fleet.topology.domain_count, bool)
                    shunned[domains[self._barred]] = is_firm
                    stack.enter_context(
                        limiter.keeping_off(Limit(CODE, "", "machine", shunned, False))
                    )
                shunned[domains[plan.slots]] = True
                is_spent = turn and zone.table.changes_on_trial > last_change
                if is_spent or (plan := attempt()) is None:
                    break
        if is_repeatable:
            self._refused.add(kind)
        raise self.refusal()

    def refusal(self) -> Refusal:
        nouns = {col.IN_MACHINE: "machine", col.IN_RACK: "rack"}
        failures = " or of ".join(
            f"any {nouns[scope]}" if count == 1 else f"any {count} {nouns[scope]}s"
            for scope, count in wanted(self._zone.settings).items()
        )
        lack = "already cannot" if self._bars_all else "could then no longer"
        return Refusal(CODE, f"{CODE}: the zone {lack} restart the VMs of {failures}")

    def _keeps(self, claims: Sequence[VmChange], plan: Plan) -> bool:
        zone = self._zone
        with Trial(zone.table) as trial:
            for earmark in plan.earmarks:
                booked = zone.bookings[earmark.tenant, earmark.reservation_id]
                trial.lift([booked.rows[earmark.number]])
                claim = replace(booked.claim(), seat=earmark.seat)
                trial.add_seated(claim, zone.fleet.slot_of[earmark.machine_id], at.EARMARKED)
            for vm in (*plan.victims, *(claim for claim in claims if claim.machine_id)):
                trial.take_out(vm)
            for claim, slot in zip(claims, plan.slots, strict=True):
                trial.add_seated(claim, slot)
            return self.allows(claims, plan.slots)

    def _holds(self, by_lanes_alone: bool = False) -> bool:
        self._prepare()
        return all(p.holds_by_lanes() if by_lanes_alone else p.holds() for p in self._proofs)

    def _prepare(self) -> None:
        assert self._members
        self._members.tell(self._proofs)
        self.firm.current().terms[h.SPARES_EXPOSED] = True

    def _start(self) -> None:
        self._proofs = [Proof(self.firm, *each) for each in wanted(self._zone.settings).items()]
        self._members = MemberWatch(self._zone) if self._proofs else None
        self._forget_exposed()

    def _may_have_recovered(self) -> bool:
        is_large = not is_small(self.firm, col.IN_MACHINE, 1)
        pause = is_large * max(len(self._barred) / _MACHINES_A_SECOND, 1)
        is_rested = not 0 <= self._zone.now - self._exposed_at < pause
        return is_rested and self._exposed_in != self._recorder.version

    def _forget_exposed(self) -> None:
        self.firm.forget_exposed()
        self._barred = np.zeros(len(self.firm.view.seen), bool)
        self._bars_all, self._looked_at = False, -1
        for proof in self._proofs:
            proof.forget()

    def _expose(self, row: int) -> bool:
        """Leaves VMs of this row's kind out of the proofs. Returns whether to go on with those."""
        firm, limiter, table = self.firm, self._placer.limiter, self._zone.table
        firm.expose(row)
        claim = firm.kinds.claim_of(row)
        with Trial(table) as trial:
            trial.lift([row], at.GROUPS)
            allowed = firm.suitable(row)
            for limit in limiter.hard(claim):
                allowed &= limit.mask(self._fleet, col.EVERY)
        able = could_hold(self._fleet, allowed, size_of(claim), claim.vm.needs)
        # Its own machine matters only if there are others, from which like VMs may come.
        able[table.slot_of(row)] = able.sum() > 1 and able[table.slot_of(row)]
        self._barred |= able
        self._exposed_at, self._exposed_in = self._zone.now, self._recorder.version
        self._bars_all = bool(self._barred[firm.view.takes_vms].all())
        return not self._bars_all
