"""Seeded histories that mix every kind of input, decided by the real allocator."""

import random
from typing import get_args

from allocator.model.zone import Zone
from allocator.reconcile import Allocator
from schemas.inputs import Adoptee, Change, ConfigChange, HostAnswer, InventoryChange, Request
from schemas.ledger import LedgerRecord
from schemas.model import Group, Machine, Needs, Pair, Quota, Resources, Vm, VmType
from schemas.releases import FORMAT
from schemas.units import GIB
from tests.audit.fleet_inputs import FleetInputs, failure_terms
from tests.audit.promise_inputs import PromiseInputs

GROUPS = [
    Group(f"{rule}-{scope}-{hard}", rule, scope, hard)
    for rule in ("apart", "together", "domains", "spread")
    for scope in ("machine", "rack", "cluster")
    for hard in (True, False)
    if hard or scope == "rack"
]
TENANTS = ("acme", "bank", "a/b%c")


class Inputs:
    def __init__(
        self,
        seed,
        machines=12,
        waits=(5.0, 60.0),
        policies=True,
        settings=True,
        changes=0,
        promises=0,
    ):
        self._random, self._machines = random.Random(seed), machines
        self._waits, self._policies, self._changes = waits, policies, changes
        self._count, self._created = 0, [("acme", "none", "none")]
        self.fleet = FleetInputs(self._random, self._machine_id, self._adoptees, settings)
        self._promises = promises
        parts = TENANTS, self._size, self._needs, GROUPS
        self.promises = PromiseInputs(self._random, *parts, seconds=max(max(waits) / 2, 5))

    def start(self, **settings):
        puts = [self._put(number) for number in range(self._machines)]
        settings = (ConfigChange("put_setting", name=n, value=v) for n, v in settings.items())
        return [self._named(change) for change in (*puts, self._put_type("t0"), *settings)]

    def next(self):
        kinds = {self._create: 50, self._delete: 22, self._resize: 8, self._cancel: 4}
        kinds |= {self._inventory: 12, self._config: 3, self.fleet.next: 25}
        kinds |= {self._change: self._changes} if self._changes else {}
        kinds |= {self.promises.next: self._promises} if self._promises else {}
        return self._named(self._random.choices(list(kinds), list(kinds.values()))[0]())

    def _named(self, record):
        self._count += 1
        repeat = self._random.random() < 0.02 and record.op not in get_args(HostAnswer)
        record.request_id = f"r{self._random.randint(1, self._count) if repeat else self._count}"
        if record.op == "create":
            self._created += [(record.tenant, vm.vm_id, record.request_id) for vm in record.vms]
        if record.op == "cancel" and record.cancels == record.request_id:
            record.cancels += "x"
        return record

    def _machine_id(self):
        return f"m{self._random.randrange(self._machines)}"

    def _adoptees(self):
        create, machine = self._create(), self._put(self._random.randrange(self._machines)).machine
        self._created += [(create.tenant, vm.vm_id, "none") for vm in create.vms]
        return machine, [Adoptee(create.tenant, vm, create.priority) for vm in create.vms]

    def _sometimes(self, value, otherwise=None, chance=0.15):
        return value if self._random.random() < chance else otherwise

    def _size(self):
        pick = self._random.choice
        cpu, memory = pick((1, 1, 2, 4, 8)) * 1000, pick((1, 4, 16)) * GIB
        return Resources(cpu, memory, self._sometimes(100 * GIB, 0))

    def _needs(self):
        pin = self._machine_id()
        choices = [Needs(("ssd",)), Needs((), ("ssd",)), Needs((), (), 1), Needs(machine_id=pin)]
        return self._sometimes(self._random.choice([*choices, Needs(image="debian")]))

    def _put(self, number):
        machine = Machine(
            f"m{number}",
            Resources(self._random.choice((8, 16)) * 1000, 64 * GIB, 500 * GIB),
            cluster=f"c{self._sometimes(2, number % 2, 0.1)}",
            rack=f"r{number % 3}" if number % 5 else "",
            hardware_generation=number % 2,
            labels=self._sometimes(("ssd",), (), 0.5),
            reserved_for=self._sometimes("bank", ""),
            reserve=self._sometimes(Resources(1000, GIB)),
            cpu_overcommit_percent=self._sometimes(150, 100),
        )
        return InventoryChange("put", machine=machine)

    def _put_type(self, name):
        vm_type = VmType(name, self._size(), self._needs(), **failure_terms(self._random))
        return ConfigChange("put_type", vm_type=vm_type)

    def _create(self):
        rng = self._random
        groups = self._sometimes(rng.sample(GROUPS, rng.choice((1, 1, 2))), [], 0.4)
        alike, vms = self._sometimes(self._size(), None, 0.5), []
        for number in range(self._sometimes(rng.randint(2, 5), 1, 0.25)):
            joined = tuple(
                Group(g.name, g.rule, g.scope, g.hard, rng.choice("xy") * (g.rule == "domains"))
                for g in groups
            )
            vm_type = self._sometimes(rng.choice(("t0", "t0", "t1")), "")
            size = None if vm_type else alike or self._size()
            fields = size, vm_type, self._needs(), joined
            vms.append(Vm(f"v{self._count}-{number}", *fields, **failure_terms(rng)))
            vms[-1].requeue = self._count % 3 == 0
        return Request(
            "create",
            "",
            rng.choice(TENANTS),
            tuple(vms),
            priority=self._sometimes(rng.choice((-2, -1, -1, 1, 2)), 0, 0.4),
            wait_seconds=self._sometimes(rng.choice(self._waits)),
            actor=self._sometimes("=ops()", ""),
        )

    def _recent(self):
        return self._random.choice(self._created[-60:])

    def _delete(self):
        tenant, vm_id, _ = self._recent()
        return Request("delete", "", tenant, (Vm(vm_id),))

    def _resize(self):
        tenant, vm_id, _ = self._recent()
        asked = self._sometimes(Vm(vm_id, None, "t0"), Vm(vm_id, self._size(), "", self._needs()))
        return Request("resize", "", tenant, (asked,), allow_move=self._random.random() < 0.5)

    def _change(self):
        tenant, vm_id, _ = self._recent()
        pick = self._random.choice
        terms = pick(
            (
                Change((Pair(pick("ab"), pick("xy")),)),
                Change(groups=(pick(GROUPS[:4]),), as_flaw=pick((True, False))),
                Change(leave_groups=(pick(GROUPS).name,)),
                Change(remove_metadata=("a",), priority=pick((-1, 0, 2))),
                Change(
                    on_failure=pick(("restart", "stay", "lose")), migratable=pick((True, False))
                ),
            )
        )
        op = pick(("stop", "start", "change", "change"))
        return Request(op, "", tenant, (Vm(vm_id),), change=terms if op == "change" else None)

    def _cancel(self):
        tenant, _, request_id = self._recent()
        return Request(
            "cancel", "", tenant, cancels=self._sometimes(f"r{self._count + 3}", request_id)
        )

    def _inventory(self):
        number = self._random.randrange(self._machines)
        others = ["cordon", "unreachable", "remove", *["drain", "fenced", "put"] * 2]
        op = self._sometimes("enable", self._random.choice(others), 0.55)
        return self._put(number) if op == "put" else InventoryChange(op, machine_id=f"m{number}")

    def _config(self):
        rng = self._random
        tenant, scale = rng.choice((*TENANTS, "*")), max(1, self._machines // 12)
        return rng.choice(
            (
                self._put_type(rng.choice(("t0", "t1"))),
                ConfigChange("remove_type", name="t1"),
                ConfigChange(
                    "put_quota", quota=Quota(tenant, 25 * scale, rng.randint(20, 80) * 1000 * scale)
                ),
                ConfigChange("remove_quota", name=tenant),
                ConfigChange("put_policy", policy=f"request_id_seconds = {rng.choice((30, 999))}"),
            )[: 5 if self._policies else 4]
        )


def history(seed, commits=60, start=1_700_000_000.0, **options):
    """The ledger's records, and the allocator's zone at their end."""
    inputs, rng, decisions = Inputs(seed, **options), random.Random(seed), {}
    allocator, records, now = Allocator(Zone(), decisions.get, consolidates=True), [], start
    for commit in range(commits):
        now += rng.choice((0.5, 2, 15))
        allocator.advance(now)
        inputs.promises.now = now
        for record in (
            [inputs.next() for _ in range(rng.randint(1, 10))] if commit else inputs.start()
        ):
            allocator.handle(record)
        batch = allocator.take_batch()
        decisions |= batch.decisions
        inputs.fleet.see(batch.events)
        cut = rng.randint(0, len(batch.events)) if rng.random() < 0.3 else 0
        if cut:
            head = tuple(batch.events[:cut])
            records.append(LedgerRecord(batch.sequence, now, head, (), False, FORMAT))
        rest = tuple(batch.events[cut:])
        records.append(LedgerRecord(batch.sequence + cut, now, rest, format=FORMAT))
    return records, allocator.zone
