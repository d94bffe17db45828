"""A region with no broker, in which a test says whose record arrives next."""

from itertools import count

from allocator.model.summary import summary_of
from allocator.model.zone import Zone
from allocator.reconcile import Allocator
from allocator.routing import route
from berth import Group, Machine, Vm, size
from schemas.inputs import InventoryChange, Request
from schemas.keys import key_of
from streams.client.exchange import encoded

_NUMBERS = count()


def vm(name, rule="", cpu=1, hard=True, **terms):
    """`rule` is written as apart:zone."""
    groups = (Group("g", *rule.split(":"), hard=hard, **terms),) if rule else ()
    return Vm(name, size(cpu), groups=groups)


def request(op, *vms, request_id="", **fields):
    vms = tuple(Vm(each) if isinstance(each, str) else each for each in vms)
    return Request(op, request_id or f"r{next(_NUMBERS)}", "t", vms, **fields)


class Region:
    def __init__(self, **cores):
        """For each zone, the cores of its machines. Each is a rack of its own."""
        self.now, self.received = 1000.0, 0
        self._answers = {name: {} for name in cores}
        self.zones = {name: Allocator(Zone(name), self._answers[name].get) for name in cores}
        for name, machines in cores.items():
            for number, cpu in enumerate(machines):
                machine = Machine(f"{name}{number}", size(cpu), region="eu")
                self.tell(name, "put", machine=machine)

    def tell(self, zone, op, machine_id="", **fields):
        self.deliver(zone, InventoryChange(op, f"i{next(_NUMBERS)}", machine_id, **fields))

    def deliver(self, zone, record):
        """The answer, or None while it waits."""
        encoded(record)
        self.received += 1
        self.zones[zone].advance(self.now)
        self.zones[zone].handle(record)
        batch = self.zones[zone].take_batch()
        assert not batch.faults
        self._answers[zone] |= batch.decisions
        key = key_of(getattr(record, "tenant", ""), record.request_id)
        return batch.repeats[0] if batch.repeats else batch.decisions.get(key)

    def ask(self, asked):
        sender = Sender(self, asked)
        while sender.step():
            pass
        return sender.answer

    def create(self, *vms, **fields):
        return self.ask(request("create", *vms, **fields))

    def counts(self):
        return [len(each.zone.vms) for each in self.zones.values()]

    def homes(self, vm_id):
        return [name for name, each in self.zones.items() if key_of("t", vm_id) in each.zone.vms]


class Sender:
    def __init__(self, region, asked):
        self._region, self.answer, self._answers = region, None, []
        summaries = [summary_of(each.zone) for each in region.zones.values()]
        self._journey = route(asked, summaries, str(next(_NUMBERS)))
        self._sends = next(self._journey)

    @property
    def next_record(self):
        return self._sends[len(self._answers)][1]

    def step(self, seconds=0.05):
        """Delivers one record. False once it is answered, or waits."""
        self._region.now += seconds
        if (answer := self._region.deliver(*self._sends[len(self._answers)])) is None:
            return False
        self._answers.append(answer)
        if len(self._answers) == len(self._sends):
            try:
                self._sends, self._answers = self._journey.send(self._answers), []
            except StopIteration as end:
                self.answer = end.value
        return self.answer is None

    def run_up_to_its_create(self):
        while self.next_record.op != "create":
            self.step()
        return self


def race(region, requests, rng):
    senders = [Sender(region, asked) for asked in requests]
    running = list(senders)
    while running:
        if not (sender := rng.choice(running)).step(0.001):
            running.remove(sender)
    return [sender.answer for sender in senders]
