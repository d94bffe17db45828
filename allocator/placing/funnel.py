"""Passes a zone's machines through the validators one at a time, to say which removed which."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from allocator.engine.base import Engine
from allocator.engine.rulebook import INVALID, ArrayRule
from allocator.hardware import fitting, objections
from allocator.hardware.fitting import parts_matter
from allocator.hardware.parts import NO_SEAT
from allocator.model.columns import CLUSTER, EVERY, NOWHERE, PRESENT, Ints, Mask
from allocator.model.fleet import Fleet
from allocator.model.zone import size_of
from allocator.placing.limits import Limit
from allocator.placing.nearest import nearest
from allocator.placing.placer import Placer, largest_first
from allocator.refusal import Refusal
from allocator.rules import enough_resources as room
from allocator.rules.cluster_has_room import has_room
from allocator.rules.cluster_supports_type import supports_type
from allocator.table.trial import Trial
from schemas.explanations import Counts
from schemas.ledger import VmChange
from schemas.model import Needs, Resources

OF_PARTS = ("dedicated_cores", "numa_nodes", "devices")
SHOWN = 3
"""So many nearest misses, and runners-up."""


class Sieve(NamedTuple):
    rule: str
    passes: Callable[[Ints], Mask]
    objection: Callable[[Ints], str]
    """Why none of these machines passes."""


def sieves(placer: Placer, claim: VmChange, with_validators: bool = True) -> Iterator[Sieve]:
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
    yield from map(of_rule, engine.rulebook.validators if with_validators else ())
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
    known = {
        "start_failed": "the machines on which it failed to start",
        "kept_for_reservation": "the machines that are kept for a reservation at risk",
    }
    terms = [
        f"the pin to {limit.subject!r}"
        if limit.rule == "pinned"
        else known.get(limit.rule, f"{limit.rule}:{limit.scope} of group {limit.subject!r}")
        for limit in limits
    ]
    return f", given {' and '.join(terms)}" if terms else ""


def all_slots(placer: Placer) -> Ints:
    return np.flatnonzero(placer.zone.fleet.machines.facts[PRESENT] > 0)


def add_until_stuck(
    placer: Placer, claims: Sequence[VmChange], trial: Trial, last: int | None = None
) -> int | None:
    """The index of the first VM that finds no machine when each takes its first choice.

    Given `last`, it goes on past such VMs, and stops just before that one.
    """
    for index in largest_first(claims):
        if index == last:
            return index
        if (slot := placer.choose(claims[index])) != NOWHERE:
            trial.add(claims[index], slot)
        elif last is None:
            return index
    return None


class Funnel(NamedTuple):
    counts: Counts
    left: Ints
    last: Sieve | None
    """The last that removed any machine."""
    last_removed: Ints

    def nearest_misses(self, fleet: Fleet, claim: VmChange) -> list[tuple[str, str, str]]:
        if (last := self.last) is None:
            return []
        slots = nearest(fleet, self.last_removed, size_of(claim), SHOWN)
        return [
            (fleet.records[slot].machine_id, last.rule, last.objection(slots[n : n + 1]))
            for n, slot in enumerate(slots.tolist())
        ]


def sift(slots: Ints, through: Iterable[Sieve]) -> Funnel:
    counts, last, last_removed = [], None, slots[:0]
    for sieve in through:
        passed = sieve.passes(slots)
        left = int(np.count_nonzero(passed))
        counts.append((sieve.rule, len(slots) - left, left))
        if left < len(slots):
            last, last_removed = sieve, slots.compress(~passed) if left else slots
            slots = slots.compress(passed) if left else slots[:0]
    return Funnel(counts, slots, last, last_removed)


def clusters_holding(fleet: Fleet, slots: Ints) -> Mask:
    holds = np.zeros(fleet.clusters.facts.shape[1], bool)
    holds[fleet.machines.facts[CLUSTER].take(slots)] = True
    return holds


def sift_clusters(
    engine: Engine, claim: VmChange, present: Mask, with_valid: Mask, kept: Mask
) -> Counts:
    clusters, ask, counts = engine.fleet.clusters, engine.ask(claim), []
    left, before = present, int(np.count_nonzero(present))
    for rule, passed in (
        ("supports_type", supports_type(clusters, EVERY, ask)),
        ("has_room", has_room(clusters, EVERY, ask)),
        ("has_valid_machine", with_valid),
        ("clusters_kept", kept),
    ):
        left = left & passed
        after = int(np.count_nonzero(left))
        counts.append((rule, before - after, after))
        before = after
    return counts
