"""Passes a zone's machines through the validators one at a time, to say which removed which."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from allocator.engine.lru import Lru
from allocator.engine.rulebook import INVALID, ArrayRule
from allocator.hardware import fitting, objections
from allocator.hardware.fitting import parts_matter
from allocator.hardware.parts import NO_SEAT
from allocator.model.columns import NOWHERE, PRESENT, Ints, Mask
from allocator.model.fleet import Fleet
from allocator.model.zone import size_of
from allocator.placing.limits import Limit, is_free_to_roam
from allocator.placing.placer import Placer, largest_first
from allocator.refusal import Refusal
from allocator.rules import enough_resources as room
from allocator.table.layout import HELD
from allocator.table.trial import Trial
from schemas.ledger import VmChange
from schemas.model import Needs, Resources

OF_PARTS = ("dedicated_cores", "numa_nodes", "devices")


class Sieve(NamedTuple):
    rule: str
    passes: Callable[[Ints], Mask]
    objection: Callable[[Ints], str]
    """Why none of these machines passes."""


def sieves(placer: Placer, claim: VmChange) -> Iterator[Sieve]:
    """Room comes last, so that the most on offer is told of machines that would otherwise do."""
    engine, fleet, size = placer.engine, placer.zone.fleet, size_of(claim)
    limits = placer.limiter.hard(claim)

    def of_limit(limit: Limit) -> Sieve:
        passes = partial(limit.mask, fleet)
        if limit.rule == "pinned" and limit.subject in fleet.slot_of:
            return Sieve(limit.rule, passes, lambda _: f"it is pinned to {limit.subject!r}")
        return Sieve(limit.rule, passes, lambda _: limit.objection())

    def of_rule(rule: ArrayRule) -> Sieve:
        return Sieve(
            rule.name,
            lambda slots: engine.scores(rule, claim, slots) != INVALID,
            lambda slots: rule.objection(fleet, slots, claim),
        )

    yield from (of_limit(limit) for limit in limits if limit.rule == "pinned")
    yield from map(of_rule, engine.rulebook.validators)
    yield from (of_limit(limit) for limit in limits if limit.rule != "pinned")
    yield Sieve(
        "enough_resources",
        lambda slots: room.enough_resources(fleet.machines.free, slots, fleet.demand(size)),
        lambda slots: room.objection(fleet, slots, size) + _among(limits),
    )
    if parts_matter(fleet, claim.vm.needs):
        yield from _sieves_of_parts(fleet, size, claim.vm.needs)


def _sieves_of_parts(fleet: Fleet, size: Resources, needs: Needs | None) -> Iterator[Sieve]:
    def seats(size: Resources, needs: Needs | None) -> Callable[[Ints], Mask]:
        return lambda slots: fitting.seat_costs(fleet, slots, size, needs) != NO_SEAT

    cores, nodes, devices = OF_PARTS
    if needs and needs.dedicated_cores:
        alone = Resources(size.cpu_millis), Needs(dedicated_cores=True)
        yield Sieve(cores, seats(*alone), lambda slots: objections.of_cores(fleet, slots, size))
    if needs and needs.numa_nodes:
        in_nodes = fitting.part_in_nodes(size)
        yield Sieve(
            nodes,
            seats(in_nodes, needs),
            lambda slots: objections.of_nodes(fleet, slots, size, needs),
        )
    yield Sieve(
        devices, seats(size, needs), lambda slots: objections.of_devices(fleet, slots, size)
    )


def refusal_on(
    placer: Placer, claim: VmChange, slot: int, waived: Collection[str] = ()
) -> Refusal | None:
    """Why this one machine cannot take the VM."""
    slots = np.array([slot])
    for sieve in sieves(placer, claim):
        if sieve.rule not in waived and not sieve.passes(slots)[0]:
            return Refusal(sieve.rule, f"{sieve.rule}: {sieve.objection(slots)}")
    return None


def _among(limits: Sequence[Limit]) -> str:
    terms = [
        f"the pin to {limit.subject!r}"
        if limit.rule == "pinned"
        else "the machines on which it failed to start"
        if limit.rule == "start_failed"
        else f"{limit.rule}:{limit.scope} of group {limit.subject!r}"
        for limit in limits
    ]
    return f", given {' and '.join(terms)}" if terms else ""


def all_slots(placer: Placer) -> Ints:
    return np.flatnonzero(placer.zone.fleet.machines.facts[PRESENT])


def add_until_stuck(placer: Placer, claims: Sequence[VmChange], trial: Trial) -> VmChange | None:
    """The first VM that finds no machine when each takes its first choice."""
    for index in largest_first(claims):
        if (slot := placer.choose(claims[index])) == NOWHERE:
            return claims[index]
        trial.add(claims[index], slot)
    return None


class Refusals:
    """Words the rejection of claims that could not be placed."""

    def __init__(self, placer: Placer) -> None:
        self._placer = placer
        # A full zone is asked the same thing many times before anything changes.
        self._recent: Lru[tuple[str, str]] = Lru(256)

    def of(self, claims: Sequence[VmChange]) -> Refusal:
        placer, claim = self._placer, claims[0]
        if len(claims) == 1 and is_free_to_roam(claim):
            engine = placer.engine
            key = (
                engine.fleet.revision,
                engine.rulebook,
                claim.vm.size,
                engine.traits_of(claim),
                fitting.terms_of(claim.vm.needs),
            )
            return Refusal(*(self._recent.get(key) or self._recent.put(key, self._of_one(claim))))
        with Trial(placer.zone.table) as trial:
            stuck = add_until_stuck(placer, claims, trial)
            assert stuck is not None
            code, reason = self._of_one(stuck)
            if len(claims) > 1:
                reason += f" (for VM {stuck.vm.vm_id!r}, after {trial.mark()} of {len(claims)})"
        return Refusal(code, reason)

    def _note_on_held_room(self, slots: Ints) -> str:
        zone = self._placer.zone
        table, remnants = zone.table, zone.remnants
        holders = np.fromiter(zone.waitlist.holders, np.int64)
        among = holders[np.isin(holders, slots)].tolist()
        in_force = (s for s in among if any(map(table.effects_of, table.rows_on(s, HELD))))
        unconfirmed = [r.copy for r in (*remnants.sources.values(), *remnants.stopping.values())]
        held = {
            "waiting requests": list(islice(in_force, 1)),
            "unconfirmed moves and stops": [zone.fleet.slot_of[c.machine_id] for c in unconfirmed],
        }
        is_among = np.zeros(zone.fleet.slot_count, bool)
        is_among[slots] = True
        purposes = [purpose for purpose, at in held.items() if is_among[at].any()]
        return f"; room is held for {' and '.join(purposes)}" if purposes else ""

    def _of_one(self, claim: VmChange) -> tuple[str, str]:
        slots = all_slots(self._placer)
        if not len(slots):
            return "no_machines", "the zone has no machines"
        placer, passed = self._placer, set[str]()
        if is_free_to_roam(claim) and (suitable := placer.engine.suitable(claim)).any():
            slots, passed = (
                np.flatnonzero(suitable),
                {r.name for r in placer.engine.rulebook.validators},
            )
        for sieve in (sieve for sieve in sieves(placer, claim) if sieve.rule not in passed):
            left = slots[sieve.passes(slots)]
            if not len(left):
                note = (
                    self._note_on_held_room(slots)
                    if sieve.rule in ("enough_resources", *OF_PARTS)
                    else ""
                )
                return sieve.rule, f"{sieve.rule}: {sieve.objection(slots)}{note}"
            slots = left
        raise AssertionError("a machine passes every validator, but the engine found none")
