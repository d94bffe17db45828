"""Seeded inputs of every kind, over few names, so that they collide often."""

from allocator.policy import PRESETS, preset_text
from schemas.hosts import MachineStatus
from schemas.inputs import Adoptee, Change, ConfigChange, InventoryChange, Request
from schemas.ledger import Stranded
from schemas.model import Group, Machine, Needs, Quota, Vm, VmType
from tests.allocator.bench import size
from tests.audit.fleet_inputs import FleetInputs, failure_terms

SCOPES = ("machine", "rack", "cluster", "datacenter")
POLICIES = [
    *map(preset_text, PRESETS),
    """clusters_kept = 1
    cluster_preferences = [{rule = "emptier", buckets = 5}]
    preferences = [{rule = "cached_image"}, {rule = "best_fit", buckets = 1000}]""",
    """clusters_kept = 2
    seed = 7
    cluster_preferences = [{rule = "fuller", buckets = 3}]
    preferences = [{rule = "non_empty"}, {rule = "no_maintenance"}]""",
]


class RandomInputs:
    def __init__(self, rng, machines):
        self.rng, self.machines, self.count = rng, machines, 0
        self.vms, self.creates = [("t", "none")], [("t", "none")]
        self.fleet = FleetInputs(rng, self.machine_id, self.adoptees)
        self.weights = {
            self.create: 46,
            self.delete: 26,
            self.resize: 7,
            self.cancel: 4,
            self.regroup: 4,
        }
        self.weights |= {self.put: 6, self.state: 12, self.config: 3, self.operation: 35}
        self.grouped, self.roominess, self.down = 0.3, 1, []

    def see(self, events):
        """Without this, each host's answer and each move names a VM that is not there."""
        self.fleet.see(events)
        for status in (event for event in events if type(event) is MachineStatus):
            self.down = [name for name in self.down if name != status.machine_id]
            self.down += [status.machine_id] * (status.state not in ("enabled", "removed"))
        for own in (event for event in events if type(event) is Stranded):
            self.creates += [(own.vm.tenant, own.request_id), (own.vm.tenant, own.vm.request_id)]
            self.vms.append((own.vm.tenant, own.vm.vm.vm_id))

    def next(self):
        return self.rng.choices(list(self.weights), self.weights.values())[0]()

    def lean(self):
        """Makes some kinds rare and others common. An even mix keeps every zone full and calm."""
        for weights in (self.weights, self.fleet.weights):
            for kind in weights:
                weights[kind] *= self.rng.choice([0.3, 1, 1, 3])
        self.grouped = self.rng.choice([0.1, 0.3, 0.55])
        self.roominess = self.rng.choice([1, 2, 5])

    def operation(self):
        record = self.fleet.next()
        record.request_id = self.id()
        return record

    def adoptees(self):
        create = self.create()
        return self.put().machine, [
            Adoptee(create.tenant, vm, create.priority) for vm in create.vms
        ]

    def chance(self, share):
        return self.rng.random() < share

    def id(self):
        self.count += 1
        return f"r{self.count}"

    def machine_id(self):
        return f"m{self.rng.randrange(self.machines)}"

    def put(self, machine_id=None):
        pick, cluster = self.rng.choice, self.rng.randrange(4)
        extra = pick([{}, {}, {}, {"gpu": 2}, {"fpga": 1}])
        machine = Machine(
            machine_id or self.machine_id(),
            size(
                pick([4, 8, 16]) * self.roominess,
                pick([16, 32]) * self.roominess,
                disk=400,
                **extra,
            ),
            cluster=f"c{cluster}",
            rack=pick(["", "a", "b"]),
            datacenter=f"d{cluster % 2}",
            hardware_generation=pick([1, 2]),
            labels=pick([(), ("ssd",)]),
            reserved_for="u" if self.chance(0.1) else "",
            reserve=pick([None, size(1, 1)]),
            cpu_overcommit_percent=pick([100, 100, 150]),
            images=pick([(), ("linux",)]),
            maintenance_due=self.chance(0.1),
        )
        return InventoryChange("put", self.id(), machine=machine)

    def state(self):
        pick = self.rng.choice
        if len(self.down) > self.rng.random() * self.machines / 2:
            name = self.down.pop(self.rng.randrange(len(self.down)))
            return InventoryChange("enable", self.id(), name)
        op = pick(
            ["enable", "cordon", "unreachable", "remove", "drain", "drain", "fenced", "fenced"]
        )
        name = pick([self.machine_id(), self.fleet.busy_machine()])
        return InventoryChange(op, self.id(), name)

    def config(self):
        pick = self.rng.choice
        quota = Quota(pick("tu*"), pick([None, 12]), pick([None, 20_000, 500_000]))
        vm_type = VmType("ty", self.size(), self.needs(), **failure_terms(self.rng))
        return pick(
            [
                ConfigChange("put_policy", self.id(), policy=pick(POLICIES)),
                ConfigChange("put_quota", self.id(), quota=quota),
                ConfigChange("remove_quota", self.id(), name=quota.tenant),
                ConfigChange("put_type", self.id(), vm_type=vm_type),
            ]
        )

    def size(self):
        extra = self.rng.choice([{"gpu": 1}, {"fpga": 0.5}]) if self.chance(0.08) else {}
        extra["disk"] = 100 * self.chance(0.2)
        return size(self.rng.choice([0.5, 1, 2, 4, 8]), self.rng.choice([1, 4, 14]), **extra)

    def needs(self):
        if self.chance(0.75):
            return None
        return self.rng.choice(
            [
                Needs(requires=("ssd",)),
                Needs(forbids=("ssd",), image="linux"),
                Needs(min_hardware_generation=2),
                Needs(machine_id=self.machine_id()),
            ]
        )

    def groups(self):
        pick, groups = self.rng.choice, {}
        while self.chance(self.grouped):
            rule, scope = pick(["apart", "together", "domains", "spread"]), pick(SCOPES)
            hard = self.chance(0.8)
            name = f"{rule}-{scope}-{hard}"
            groups[name] = Group(name, rule, scope, hard, pick("12") if rule == "domains" else "")
        return tuple(groups.values())

    def create(self):
        pick, tenant, request_id = self.rng.choice, self.rng.choice("tu"), self.id()
        shared, vms = (self.size(), "", self.needs(), self.groups()), []
        alike = self.chance(0.6)
        for _ in range(pick([1, 1, 1, 1, 2, 3, 6])):
            fields = shared if alike else (self.size(), "", self.needs(), shared[3])
            fields = (None, "ty") if self.chance(0.03) else fields
            vms.append(Vm(self.id(), *fields, **failure_terms(self.rng)))
            vms[-1].lifetime_seconds = pick([None, None, 10.0, 5000.0])
            vms[-1].requeue = len(self.vms) % 3 == 0
        if self.chance(0.1):
            tenant, vms[0].vm_id = pick(self.fleet.ended[-8:])
        self.vms += [(tenant, vm.vm_id) for vm in vms]
        self.creates.append((tenant, request_id))
        wait = pick([5.0, 60.0]) if self.chance(0.15) else None
        priority = pick([0, 0, 0, 1, 2, 5, -1, -1, -2])
        return Request("create", request_id, tenant, tuple(vms), priority, wait)

    def some_vm(self):
        placed = self.fleet.recent()[2]
        is_known = placed.vm_id != "none" and self.chance(0.6)
        return (placed.tenant, placed.vm_id) if is_known else self.rng.choice(self.vms[-60:])

    def delete(self):
        tenant, vm_id = self.some_vm()
        return Request("delete", self.id(), tenant, (Vm(vm_id),))

    def resize(self):
        tenant, vm_id = self.some_vm()
        vms = (Vm(vm_id, self.size()),)
        return Request("resize", self.id(), tenant, vms, allow_move=self.chance(0.5))

    def regroup(self):
        tenant, vm_id = self.some_vm()
        others = [other for owner, other in self.vms[-4:] if owner == tenant and self.chance(0.3)]
        groups = self.groups() or (Group("apart-rack-True", "apart", "rack"),)
        terms = Change(groups=groups, as_flaw=self.chance(0.3))
        terms = Change(leave_groups=(groups[0].name,)) if self.chance(0.2) else terms
        vms = tuple(map(Vm, dict.fromkeys([vm_id, *others])))
        return Request("change", self.id(), tenant, vms, change=terms)

    def cancel(self):
        tenant, target = self.rng.choice([*self.creates[-10:], ("t", f"r{self.count + 2}")])
        return Request("cancel", self.id(), tenant, cancels=target)
