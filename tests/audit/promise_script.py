"""Writes reservations into a ledger by hand."""

from msgspec.structs import replace

from schemas.ledger import Verdict
from schemas.model import Vm
from schemas.reservations import Booking, Earmark, Reservation
from tests.audit.script import TENANT, Script, cores

HOUR = 3600.0


def mark(number, machine_id="", name="k", seat=None):
    return Earmark(TENANT, name, number, machine_id, seat)


class Promises(Script):
    """A reservation is `k` unless it is named, for VMs of 4 cores, from now for an hour."""

    def __init__(self, **machines):
        super().__init__()
        self.bookings = {}
        for name, count in machines.items():
            self.machine(name, count)

    def booked(self, name="k", **fields):
        self.bookings[name] = replace(self.bookings[name], **fields)
        return self.bookings[name]

    def reserve(self, *machine_ids, name="k", after=0.0, seat=None, given=None, **terms):
        """With an earmark on each machine. `given` alters the terms that are booked."""
        start = self.time + after
        usual = {"count": len(machine_ids), "start": start, "end": start + HOUR, "size": cores(4)}
        asked = Reservation(name, **usual | terms)
        self.bookings[name] = Booking(TENANT, replace(asked, **given or {}))
        earmarks = (mark(n, machine_id, name, seat) for n, machine_id in enumerate(machine_ids))
        return self.asks("reserve", asked, self.bookings[name], *earmarks)

    def asks(self, op, terms, *then, code=""):
        request = self.request(op, reservation=terms)
        outcome = "rejected" if code else "applied"
        return self.commit(self.verdict(request, outcome, code=code, reason=code), *then)

    def draw(self, vm_id, machine_id, number=0, name="k", victims=(), priority=0, **fields):
        """It uses up the earmark of that number."""
        request = self.request("create", Vm(vm_id, reservation=name), priority=priority)
        terms = self.bookings[name].reservation
        vm = replace(Vm(vm_id, terms.size, "", terms.needs, terms.groups), **fields)
        return self.rule(
            self.verdict(request, "placed"),
            *(self.change(victim, "preempted") for victim in victims),
            self.placed(request, replace(vm, reservation=name), machine_id),
            then=[mark(number, "", name), self.booked(name, drawn=self.bookings[name].drawn + 1)],
        )

    def refuse_draw(self, code, name="k"):
        return self.reject(Vm("refused", reservation=name), code=code)

    def close(self, *changes, numbers=(), name="k", state="ended"):
        """At its end. The changes are those of `expire`."""
        self.commit(*(mark(n, "", name) for n in numbers), self.booked(name, state="closing"))
        gone = self.booked(name, state=state, drawn=0)
        return self.rule(Verdict("", "", "expire", "applied"), *changes, then=[gone])

    def reclaim(self, *victims, then=()):
        changes = (self.change(victim, "preempted") for victim in victims)
        return self.rule(Verdict("", "", "reclaim", "applied"), *changes, then=then)

    def and_then(self, step):
        """Takes the step in the last commit."""
        count = len(self.records)
        step(self)
        head, *rest = self.records[count - 1 :]
        events = tuple(event for record in (head, *rest) for event in record.events)
        self.records[count - 1 :] = [replace(head, events=events)]
        return self
