"""For a harder run: BERTH_TEST_SEEDS=300 pytest tests/promises/test_random.py"""

import copy
import os
import random
from collections import Counter

import pytest

from allocator.model.zone import Unsaved
from allocator.reconcile import Allocator
from schemas.inputs import Request
from schemas.model import Vm
from schemas.reservations import Reservation
from tests.allocator.playing import Stored
from tests.allocator.random_inputs import RandomInputs
from tests.audit.fleet_inputs import SETTINGS
from tests.audit.histories import history
from tests.audit.script import violation_in
from tests.hardware.inputs import HardwareInputs
from tests.promises.support import Promising

SEEDS = int(os.environ.get("BERTH_TEST_SEEDS", 8))
OWN_FAULT = ("vm_exists", "vm_stopping", "group_conflict")


class Reserving:
    """Adds reservations, and VMs that draw on them, to either kind of inputs."""

    def __init__(self, rng, machines):
        super().__init__(rng, machines)
        self.zone = None
        self.weights |= {self.reserve: 14, self.amend: 5, self.draw: 30}

    def reserve(self):
        pick, start = self.rng.choice, self.zone.now + self.rng.choice([0, 0, 20, 200])
        terms = Reservation(
            f"res{self.rng.randrange(12)}",
            pick([1, 2, 3, 6]),
            start,
            start + pick([20, 180, 2000]),
            self.size(),
            needs=self.needs(),
            groups=self.groups(),
            ends_vms=self.chance(0.4),
            may_wait=self.chance(0.3),
        )
        return Request("reserve", self.id(), pick("tu"), reservation=terms)

    def groups(self):
        return super().groups()[:3]

    def known(self):
        return self.rng.choice([*sorted(self.zone.bookings) * 5, ("t", "none")])

    def amend(self):
        (tenant, name), pick = self.known(), self.rng.choice
        if self.chance(0.25):
            return Request("unreserve", self.id(), tenant, reservation=Reservation(name))
        field = pick(["count", "start", "end"])
        value = pick([1, 2, 5]) if field == "count" else self.zone.now + pick([1, 100, 500])
        return Request("amend", self.id(), tenant, reservation=Reservation(name, **{field: value}))

    def draw(self):
        tenant, name = self.known()
        vms = tuple(Vm(self.id(), reservation=name) for _ in range(self.rng.choice([1, 1, 2])))
        self.vms += [(tenant, vm.vm_id) for vm in vms]
        return Request("create", self.id(), tenant, vms, self.rng.choice([-2, 0, 3]))


class Plain(Reserving, RandomInputs):
    pass


class WithHardware(Reserving, HardwareInputs):
    pass


def begin(seed, machines):
    rng, bench = random.Random(seed), Promising()
    inputs = (Plain, WithHardware)[seed % 2](rng, rng.choice(machines))
    inputs.lean()
    inputs.zone, bench.stored = bench.zone, Stored(bench.zone)
    bench.send(*(inputs.put(f"m{n}") for n in range(inputs.machines)))
    return rng, bench, inputs


def step(rng, bench, inputs):
    bench.at(bench.zone.now + rng.choice([0, 1, 1, 1, 20]))
    inputs.see(bench.batch.events)
    bench.send(*(inputs.next() for _ in range(rng.choice([1, 1, 2, 8]))))
    inputs.see(bench.batch.events)


def call_in_every_promise(bench, seen):
    """On a copy, where hosts answer at once: each reservation gives all that it has left."""
    twin = bench.copy()
    for moving in [vm for vm in twin.zone.vms.values() if vm.cause == "moving"]:
        twin.about("started", moving.vm.vm_id, moving.machine_id, tenant=moving.tenant)
    twin.stop_all()
    for booked in sorted(twin.zone.bookings.values(), key=lambda booked: booked.place):
        (tenant, name), was_whole = booked.key, booked.booking.state == "confirmed"
        while (due := twin.allocator.next_deadline) is not None and due < booked.start:
            twin.at(due)
            twin.stop_all()
        twin.at(max(booked.start, twin.zone.now))
        twin.stop_all()
        if booked.is_open and was_whole:
            waiting = sum(
                len(w.request.vms) for w in twin.zone.waitlist.drawing.get(booked.key, ())
            )
            for number in range(booked.unclaimed - waiting):
                vm_id = f"called-{name}-{number}"
                answer = twin.draw(name, vm_id, tenant=tenant)
                twin.stop_all()
                is_placed = twin.zone.vms.named(tenant, vm_id)
                is_moving = answer is None and twin.zone.remnants.sources
                assert is_placed or is_moving or answer.code in OWN_FAULT, (booked.booking, answer)
                seen["called in"] += bool(is_placed)
    assert set(twin.allocator.flaws.look_at_all().overfull) <= set(
        bench.copy().allocator.flaws.look_at_all().overfull
    )


def test_reserved_room_is_there_whatever_happens():
    seen = Counter()
    for seed in range(SEEDS):
        try:
            rng, bench, inputs = begin(seed, [4, 8, 14])
            bench.send(*(inputs.fleet.setting(name) for name in SETTINGS if rng.random() < 0.5))
            bench.settings(failover_headroom=rng.choice([0, 0, 0, 1]))
            for number in range(120):
                step(rng, bench, inputs)
                for booked in bench.zone.bookings.values():
                    booking = booked.booking
                    assert len(booked.earmarks) + booking.missing == booked.unclaimed, booking
                    assert booking.drawn == len(booked.vms), booking
                    seen[booking.state] += 1
                seen.update(f"{d.op} {d.code or d.outcome}" for d in bench.batch.decisions.values())
                if number % 30 == 29:
                    call_in_every_promise(bench, seen)
                    inputs.zone = bench.zone = bench.stored.restore(bench.zone)
                    bench.zone.unsaved = Unsaved(bench.zone.sequence)
                    bench.allocator = Allocator(bench.zone, bench.decisions.get)
            assert violation_in(bench.ledger) is None
            seen.update(getattr(event, "op", "") for event in bench.events)
        except Exception as error:
            error.add_note(f"with seed {seed}")
            raise
    must = "at_risk", "expire", "called in", "amend applied", "create reservation_in_use"
    assert [reached for reached in must if not seen[reached]] == []


@pytest.mark.parametrize("headroom", [1, 2])
def test_headroom_outlasts_what_tenants_do(headroom):
    refused = 0
    for seed in range(SEEDS // 2):
        rng, bench, inputs = begin(seed, [6, 9])
        bench.settings(failover_headroom=headroom, failover_hold_percent=100, confirm_moves=False)
        for kind in (inputs.put, inputs.state, inputs.config, inputs.operation):
            del inputs.weights[kind]
        for number in range(90):
            step(rng, bench, inputs)
            refused += sum(d.code == "failover_headroom" for d in bench.batch.decisions.values())
            if number % 15 == 14:
                names, twin = rng.sample(sorted(bench.zone.fleet.slot_of), headroom), bench.copy()
                for together in [names] if number % 2 else [[name] for name in names]:
                    twin.inventory("fenced", *together)
                lost = [vm for vm in twin.zone.waitlist.stranded_vms() if is_protected(vm)]
                assert not lost, (seed, number, names)
    assert refused


def is_protected(vm):
    return vm.priority >= 0 and not (vm.vm.needs and vm.vm.needs.machine_id)


def test_a_restored_zone_decides_as_the_original():
    for seed in range(SEEDS // 2):
        _, original, inputs = begin(seed, [8])
        original.settings(failover_headroom=seed // 2 % 2)
        restored = original.copy()
        for number in range(100):
            records = [inputs.next() for _ in range(2)]
            for bench in (original, restored):
                bench.at(number * 5.0)
                bench.send(*copy.deepcopy(records))
            assert restored.batch.events == original.batch.events, (seed, number)
            inputs.see(original.batch.events)
            if number % 20 == 19:
                restored = original.copy()
                restored.decisions |= original.decisions
                original.allocator = Allocator(
                    original.zone, original.decisions.get, consolidates=True
                )


@pytest.mark.parametrize("seed", [259, 325])
def test_the_audit_knows_that_room_held_for_a_draw_goes_before_any_priority(seed):
    assert violation_in(history(seed, commits=70, promises=150, changes=4)[0]) is None


@pytest.mark.parametrize("seed", [70, 109])
def test_stranded_vms_get_the_headroom_and_do_not_trade_holds_without_end(seed):
    assert violation_in(history(seed, commits=70, promises=150)[0]) is None
