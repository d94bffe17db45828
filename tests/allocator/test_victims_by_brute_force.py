"""In small seeded zones, the victims cost exactly as little as the best of all possible sets."""

import os
import random
from collections import Counter
from itertools import combinations, product

from schemas.model import Group, Quota
from tests.allocator.bench import Bench, vm

SEEDS = 8 * int(os.environ.get("BERTH_TEST_SEEDS", 24))
RACKS = {"A": "1", "B": "1", "C": "2", "D": "3"}
CORES, MEMORY, URGENT = 8, 16, 0


class Case:
    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.bench, self.machines = Bench(), list(RACKS)[: rng.choice([2, 3, 4])]
        for name in self.machines:
            self.bench.machine(name, CORES, MEMORY, rack=RACKS[name])
        self.rule = rng.choice([None, "apart", "together", "domains", "spread"])
        self.scope = rng.choice(["machine", "rack"])
        for now in range(rng.randint(5, 11)):
            self.bench.at(now * now)
            tenant, count = rng.choice("tu"), rng.choice([1, 1, 1, 2])
            vms = [self._vm(f"old{now}-{n}", joins=rng.random() < 0.5) for n in range(count)]
            priority, guess = (
                rng.choice([-3, -2, -2, -1, -1, 0]),
                rng.choices(self.machines, k=count),
            )
            self.bench.create(*vms, tenant=tenant, priority=priority, proposed=guess)
        self.running = list(self.bench.zone.vms.values())
        count, joins = rng.choice([1, 2, 2, 3]), rng.random() < 0.85
        like = rng.randint(2, 6) if rng.random() < 0.5 else None
        self.asked = [self._vm(f"new{n}", joins, like) for n in range(count)]
        self.asked.sort(key=lambda one: (-one.size.cpu_millis, -one.size.memory_bytes))
        self.quota = None
        if rng.random() < 0.35:
            self.quota = self._usage(self.running) - 1000 * rng.randint(0, 6)
            self.bench.config("put_quota", quota=Quota("t", cpu_millis=max(self.quota, 0)))

    def _vm(self, name, joins, cores=None):
        rng = self.rng
        label = rng.choice("xy") if self.rule == "domains" else ""
        groups = [Group("g", self.rule, self.scope, True, label)] if joins and self.rule else []
        return vm(name, cores or rng.randint(1, 5), cores or rng.choice([1, 4, 9]), *groups)

    def least_cost(self):
        evictable = [each for each in self.running if each.priority < URGENT]
        sets = (s for n in range(len(evictable) + 1) for s in combinations(evictable, n))
        if self.rule != "spread" and not self.fits_without(evictable):
            return None  # only under `spread` can a victim do harm
        return next((cost(s) for s in sorted(sets, key=cost) if self.fits_without(s)), None)

    def fits_without(self, victims):
        gone = {id(victim) for victim in victims}
        left = [each for each in self.running if id(each) not in gone]
        if self.quota is not None and self._usage(left) > self.quota:
            return False
        there = [(each.machine_id, each.vm, each.tenant) for each in left]
        return self._fits(self.asked, there)

    def _usage(self, running):
        vms = [*self.asked, *(each.vm for each in running if each.tenant == "t")]
        return sum(one.size.cpu_millis for one in vms)

    def _fits(self, asked, there):
        return not asked or any(
            self._admits(name, asked[0], there)
            and self._fits(asked[1:], [*there, (name, asked[0], "t")])
            for name in self.machines
        )

    def _admits(self, name, new, there):
        sizes = [new.size, *(one.size for where, one, _ in there if where == name)]
        if sum(s.cpu_millis for s in sizes) > CORES * 1000:
            return False
        if sum(s.memory_bytes for s in sizes) > MEMORY << 30:
            return False
        if not new.groups:
            return True
        domain = RACKS.get if self.scope == "rack" else str
        peers = [(domain(at), v.groups[0]) for at, v, t in there if v.groups and t == "t"]
        counts, here = Counter(where for where, _ in peers), domain(name)
        return {
            "apart": here not in counts,
            "together": set(counts) <= {here},
            "domains": all(group == new.groups[0] for where, group in peers if where == here),
            "spread": counts[here] == min(counts[domain(other)] for other in self.machines),
        }[self.rule]


def cost(victims):
    highest = max((victim.priority for victim in victims), default=-9)
    return highest, sum(v.ganged for v in victims), len(victims), -sum(v.created for v in victims)


def test_the_victims_cost_as_little_as_any_that_would_do():
    wrong, seen = [], Counter()
    for seed in range(SEEDS):
        case = Case(seed)
        least = case.least_cost()
        decision = case.bench.create(*case.asked, priority=URGENT)
        victims = [vm for vm in case.bench.changes if vm.generation > decision.sequence]
        victims = [vm for vm in victims if vm.cause == "preempted"]
        chosen = cost(victims) if decision.outcome == "placed" else None
        if chosen != least:
            wrong.append((seed, case.rule, len(case.asked), case.quota, chosen, least))
        homes = {placed.machine_id for placed in decision.vms}
        if victims:
            seen[case.rule, len(case.asked) > 1] += 1
        if any(victim.previous_machine_id not in homes for victim in victims):
            seen["elsewhere", case.quota is None] += 1
    assert wrong == []
    kinds = (None, "apart", "together", "domains", "spread", "elsewhere")
    assert seen.keys() == set(product(kinds, (False, True)))
