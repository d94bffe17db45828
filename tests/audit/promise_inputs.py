"""Seeded reservations, creates that draw on them, spot VMs, and changes of the headroom."""

from collections import deque

from schemas.inputs import SPOT_PRIORITY, ConfigChange, Request
from schemas.model import Group, Needs, Vm
from schemas.reservations import Reservation
from tests.audit.fleet_inputs import failure_terms

HEADROOM = {"failover_headroom": "00112", "failover_headroom_racks": "0001"}
RULES = (("apart", "machine"), ("apart", "rack"), ("together", "rack"), ("spread", "rack"))


class PromiseInputs:
    def __init__(self, rng, tenants, size, needs, groups, seconds):
        """`size` and `needs` give any. A reservation lasts up to twelve times `seconds`."""
        self._rng, self._tenants, self._seconds = rng, tenants, seconds
        self._size, self._needs, self._groups = size, needs, groups
        self.now, self._count = 0.0, 0
        self._asked, self._drawn = deque([("acme", "none")], 8), deque([("acme", "none")], 20)
        self.weights = {self._reserve: 12, self._draw: 30, self._delete: 12, self._spot: 14}
        self.weights |= {self._amend: 5, self._unreserve: 2, self._headroom: 3}

    def next(self):
        self._count += 1
        return self._rng.choices(list(self.weights), list(self.weights.values()))[0]()

    def _after(self, *spans):
        return self.now + self._rng.choice(spans) * self._seconds

    def _reserve(self):
        rng, name = self._rng, f"k{self._count}"
        self._asked.append((tenant := rng.choice(self._tenants), name))
        own, shared = Group(name, *rng.choice(RULES)), rng.choice(self._groups)
        if shared.rule == "domains":
            shared = Group(shared.name, shared.rule, shared.scope, shared.hard, "x")
        is_typed = rng.random() < 0.15
        terms = Reservation(
            name,
            rng.randint(1, 4),
            rng.choice((None, None, None, self._after(0.5, 1, 2))),
            self._after(2.5, 4, 10),
            None if is_typed else self._size(),
            "t0" * is_typed,
            self._needs(),
            rng.choice(((), (), (), (), (own,), (shared,))),
            ends_vms=rng.random() < 0.4,
            may_wait=rng.random() < 0.3,
        )
        return Request("reserve", "", tenant, reservation=terms)

    def _draw(self):
        rng, (tenant, name) = self._rng, self._rng.choice(self._asked)
        asks = rng.choice([{}] * 10 + [{"needs": Needs(image="debian")}, {"size": self._size()}])
        names = [f"d{self._count}-{number}" for number in range(rng.choice((1, 1, 1, 2)))]
        self._drawn.extend((tenant, vm_id) for vm_id in names)
        vms = tuple(Vm(vm_id, reservation=name, **asks, **failure_terms(rng)) for vm_id in names)
        patience = rng.choice((None, None, None, self._seconds))
        return Request("create", "", tenant, vms, rng.choice((0, 0, 1, SPOT_PRIORITY)), patience)

    def _delete(self):
        tenant, vm_id = self._rng.choice(self._drawn)
        return Request("delete", "", tenant, (Vm(vm_id),))

    def _spot(self):
        vm = Vm(f"spot{self._count}", self._size(), requeue=self._rng.random() < 0.2)
        return Request("create", "", self._rng.choice(self._tenants), (vm,), SPOT_PRIORITY)

    def _amend(self):
        tenant, name = self._rng.choice(self._asked)
        terms = {"count": self._rng.randint(1, 5), "start": self._after(0, 1)}
        field, value = self._rng.choice([*terms.items(), ("end", self._after(1.5, 12))])
        return Request("amend", "", tenant, reservation=Reservation(name, **{field: value}))

    def _unreserve(self):
        tenant, name = self._rng.choice(self._asked)
        return Request("unreserve", "", tenant, reservation=Reservation(name))

    def _headroom(self):
        name = self._rng.choice(list(HEADROOM))
        return ConfigChange("put_setting", name=name, value=self._rng.choice(HEADROOM[name]))
