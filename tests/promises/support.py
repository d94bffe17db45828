"""Few words for reservations, and zones that are filled until they refuse."""

import math
import random
from itertools import count

from allocator.model.zone import Zone
from schemas.inputs import InventoryChange, Request
from schemas.ledger import LedgerRecord
from schemas.model import Group, Machine, Needs, Vm
from schemas.releases import FORMAT
from schemas.reservations import Booking, Reservation
from tests.allocator.bench import Bench, size

WEEK = 7 * 86400.0
RULES = [("apart", "machine"), ("together", "machine")]
RULES += [(rule, "rack") for rule in ("apart", "domains", "together", "spread")]


class Promising(Bench):
    def __init__(self, *arguments, **cores):
        self.ledger = []
        super().__init__(*arguments, **cores)

    def commit(self):
        super().commit()
        events = tuple(self.batch.events)
        self.ledger.append(LedgerRecord(self.batch.sequence, self.zone.now, events, format=FORMAT))

    def reserve(self, name, count, cpu=4, memory=4, *groups, tenant="t", end=WEEK, **terms):
        terms = Reservation(name, count, end=end, size=size(cpu, memory), groups=groups, **terms)
        return self.request("reserve", tenant=tenant, reservation=terms)

    def amend(self, name, **terms):
        return self.request("amend", reservation=Reservation(name, **terms))

    def unreserve(self, name):
        return self.request("unreserve", reservation=Reservation(name))

    def draw(self, name, *vm_ids, **fields):
        return self.create(*(Vm(vm_id, reservation=name) for vm_id in vm_ids), **fields)

    def booking(self, name):
        bookings = (event for event in reversed(self.events) if type(event) is Booking)
        return next(each for each in bookings if each.reservation.reservation_id == name)

    def copy(self):
        twin = Promising(zone=Zone())
        for record in self.ledger:
            twin.zone.begin(record.time)
            twin.zone.apply_all(record.events)
        return Promising(zone=twin.zone)

    def stop_all(self):
        for remnant in list(self.zone.remnants.stopping.values()):
            vm = remnant.copy
            self.about("stopped", vm.vm.vm_id, vm.machine_id, remnant.generation, vm.tenant)

    def firm_stranded(self):
        return [vm.vm.vm_id for vm in self.zone.waitlist.stranded_vms() if vm.priority >= 0]


def fleet_of(seed, machines, features):
    """Up to three makes of machine, in racks of four."""
    rng, makes = random.Random(seed), []
    for _ in range(rng.choice([1, 2, 3])):
        cores = rng.choice([16, 24, 32, 48, 64])
        makes.append((cores, cores * rng.choice([4, 4, 8])))
    fleet = []
    for number in range(machines):
        cores, memory = rng.choice(makes)
        gpus = 4 * ("devices" in features and number % 3 == 0)
        fleet.append(
            Machine(
                f"m{number}",
                size(cores, memory, gpu=gpus),
                rack=f"r{number // 4}",
                labels=("ssd",) * ("labels" in features and number % 2 == 0),
                numa_nodes=(size(cores / 2, memory / 2),) * 2 * ("nodes" in features),
            )
        )
    return fleet


def creates_of(seed, features):
    rng = random.Random(seed)
    for number in count():
        cores, needs, groups, gpu = rng.choice([1, 2, 2, 4, 4, 8, 16]), {}, (), 0
        if "nodes" in features:
            needs["numa_nodes"] = 2 if cores == 16 else rng.choice([0, 1, 1])
        if "labels" in features and rng.random() < 0.2:
            needs["requires"] = ("ssd",)
        if "devices" in features and rng.random() < 0.15:
            gpu = rng.choice([0.5, 1, 2])
        if "groups" in features and rng.random() < 0.25:
            rule, scope = rng.choice(RULES)
            fault_domain = rng.choice("ab") if rule == "domains" else ""
            groups = (Group(f"{rule}-{scope}-{number // 60}", rule, scope, True, fault_domain),)
        amounts = size(cores, cores * rng.choice([2, 4, 4, 8]), gpu=gpu)
        vm = Vm(f"v{number}", amounts, needs=Needs(**needs) if needs else None, groups=groups)
        is_spot = "spot" in features and rng.random() < 0.15
        yield Request("create", f"c{number}", "t", (vm,), -is_spot)


def filled(fleet, seed, features=(), patience=30, **settings):
    """Until so many creates in a row are refused."""
    bench, refused = Promising(), 0
    bench.settings(failover_hold_percent=100, **settings)
    bench.send(*(InventoryChange("put", machine=machine) for machine in fleet))
    creates = creates_of(seed, features)
    while refused < patience:
        bench.send(*(batch := [next(creates) for _ in range(10)]))
        for request in (request for request in batch if request.priority >= 0):
            is_placed = bench.decisions[f"t/{request.request_id}"].outcome == "placed"
            refused = 0 if is_placed else refused + 1
    return bench


def stranded_by(bench, machine_ids, in_turn=False):
    """On a copy of the zone."""
    twin = bench.copy()
    for together in [[name] for name in machine_ids] if in_turn else [machine_ids]:
        twin.inventory("fenced", *together)
        twin.stop_all()
    return twin.firm_stranded() + [b.key for b in twin.zone.bookings.at_risk]


def firm_cores(bench):
    return (
        math.fsum(v.vm.size.cpu_millis for v in bench.zone.vms.values() if v.priority >= 0) / 1000
    )
