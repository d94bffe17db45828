"""Seeded inputs from hosts and operators, which follow what the zone has told them."""

from collections import deque

from msgspec.structs import replace

from schemas.inputs import Adoptee, ConfigChange, InventoryChange, VmRef
from schemas.ledger import Remnant, VmChange
from schemas.model import Vm, Window

SETTINGS = {
    "confirm_moves": ("true", "true", "true", "false"),
    "confirm_release": ("true", "null", "false"),
    "notice_seconds": ("0", "10"),
    "stop_timeout_seconds": ("5", "120"),
    "start_attempts": ("1", "2", "3"),
    "failures_to_avoid": ("1", "3"),
    "avoid_seconds": ("10", "3600"),
    "failover_hold_percent": ("0", "40", "100"),
    "failover_hold_seconds": ("5", "600"),
    "failover_wait_seconds": ("0", "50", "900", "null", "null"),
    "moves_per_machine": ("1", "2", "5"),
    "moves_per_group": ("1", "2"),
    "moves_per_zone": ("1", "3", "100"),
    "maintenance_lead_seconds": ("0", "30"),
    "evictable_below": ("-1", "0", "1", "9", "9"),
    "consolidate_moves_per_hour": ("0", "0", "8", "400"),
}


def failure_terms(rng):
    on_failure = rng.choice((None,) * 4 + ("restart", "wait", "stay", "lose"))
    return {"on_failure": on_failure, "migratable": rng.choice((None,) * 7 + (True, True, False))}


def answer(op, machine_id, vm):
    return InventoryChange(op, machine_id=machine_id, vm=vm)


class FleetInputs:
    def __init__(self, rng, machine_id, adoptees, settings=True):
        """`machine_id` gives any id, and `adoptees` any machine with VMs for it."""
        self._rng, self._machine_id, self._adoptees = rng, machine_id, adoptees
        self.weights = {self.due_answer: 30, self._any_answer: 14, self._old_answer: 5}
        self.weights |= {self._move: 12, self._cancel_move: 3, self._adopt: 4, self._confirm: 3}
        self.weights |= {self._windows: 2, self._correct: 4, self.setting: 5 * settings}
        self._now = 0.0
        self._told = deque([("m0", "", VmRef("t", "none", 1))], maxlen=40)
        """Recent placements, with both machines. Many are out of date."""
        self._answered = deque([("stopped", "m0", VmRef("t", "none", 1))], maxlen=200)
        self.owed = []
        """The answers to moves and stop orders that the hosts have yet to give."""
        self.ended = [("t", "none")]

    def see(self, events):
        for event in events:
            if type(event) is VmChange:
                self._now = max(self._now, event.created)
                self.see_placement(event, event.vm.vm_id)
            elif type(event) is Remnant and event.kind == "stopping":
                copy = event.copy
                self.see_order(copy.machine_id, VmRef(copy.tenant, copy.vm.vm_id, event.generation))

    def see_placement(self, placement, vm_id):
        vm = VmRef(placement.tenant, vm_id, placement.generation)
        if not placement.machine_id:
            self.ended.append((placement.tenant, vm_id))
            return
        self._told.append((placement.machine_id, placement.previous_machine_id, vm))
        if placement.cause == "moving":
            self.owed.append(("started", placement.machine_id, vm))

    def see_order(self, machine_id, vm):
        self.owed.append(("stopped", machine_id, vm))

    def next(self):
        kinds = self.weights if self.owed else self.weights | {self.due_answer: 0}
        return self._rng.choices(list(kinds), kinds.values())[0]()

    def busy_machine(self):
        """Often one end of a move."""
        machine_id, previous, _ = self.recent()
        return self._rng.choice([machine_id, previous or machine_id])

    def due_answer(self):
        """In any order, so some are late."""
        op, machine_id, vm = self.owed.pop(self._rng.randrange(len(self.owed)))
        if op == "started" and self._rng.random() < 0.25:
            op = "start_failed"
        return self._answer(op, machine_id, vm)

    def setting(self, name=None):
        name = name or self._rng.choice([*SETTINGS, "confirm_release", "confirm_moves"])
        return ConfigChange("put_setting", name=name, value=self._rng.choice(SETTINGS[name]))

    def recent(self):
        return self._told[-1] if self._rng.random() < 0.3 else self._rng.choice(self._told)

    def _answer(self, *fields):
        self._answered.append(fields)
        return answer(*fields)

    def _any_answer(self):
        machine_id, previous, vm = self.recent()
        host = self._rng.choice([machine_id] * 6 + [previous or machine_id, self._machine_id()])
        op = self._rng.choice(("started", "start_failed", "start_failed", "stopped"))
        return self._answer(op, host, vm)

    def _old_answer(self):
        return answer(*self._rng.choice(self._answered))

    def _move(self):
        vm, pick = self.recent()[2], self._rng.choice
        vm = pick((vm, VmRef(vm.tenant, vm.vm_id, 0)))
        to, with_disk = pick(("", self._machine_id())), pick((False, True))
        return InventoryChange("move", machine_id=to, vm=vm, with_disk=with_disk)

    def _cancel_move(self):
        moving = [vm for op, _, vm in self.owed if op == "started"]
        return InventoryChange("cancel_move", vm=self._rng.choice(moving or [self.recent()[2]]))

    def _adopt(self):
        machine, adoptees = self._adoptees()
        if self._rng.random() < 0.2:
            known = self.recent()[2]
            adoptees.append(Adoptee(known.tenant, replace(adoptees[0].vm, vm_id=known.vm_id)))
        distinct = {(adoptee.tenant, adoptee.vm.vm_id): adoptee for adoptee in adoptees}
        state = self._rng.choice(
            ("enabled",) * 3 + ("cordoned", "draining", "unreachable", "fenced")
        )
        return InventoryChange(
            "adopt", machine=machine, adoptees=(*distinct.values(),), state=state
        )

    def _correct(self):
        pick, (machine_id, _, known) = self._rng.choice, self.recent()
        tenant, vm_id = pick([(known.tenant, known.vm_id)] * 2 + [self.ended[-1]])
        found = Vm(vm_id, pick([None, self._adoptees()[1][0].vm.size]))
        on = pick([machine_id, self._machine_id(), self._machine_id()])
        return InventoryChange("correct", machine_id=on, adoptees=(Adoptee(tenant, found),))

    def _confirm(self):
        machine_id = self._rng.choice(("", "", self._machine_id()))
        return InventoryChange("confirm_failover", machine_id=machine_id)

    def _windows(self):
        starts = (self._now + self._rng.randrange(-20, 60) for _ in range(self._rng.randrange(3)))
        windows = tuple(Window(start, start + 25) for start in starts)
        return InventoryChange("maintenance", machine_id=self._machine_id(), windows=windows)
