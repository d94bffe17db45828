"""The audit on ledgers in which seats are wrong."""

import pytest
from msgspec.structs import replace

from schemas.inputs import InventoryChange
from schemas.ledger import Seated
from schemas.model import Device, Machine, Seat
from streams.audit.ledger import LedgerAudit
from streams.audit.start import Start
from tests.allocator.bench import size, vm
from tests.audit.script import TENANT, Script, assert_caught_in_last_record, violation_in

GPUS = Device("gpu", 0, 0), Device("gpu", 1, 1), Device("gpu", 2, 1, failed=True)
MACHINE = Machine("m", size(16, 64, gpu=3), numa_nodes=(size(8, 32), size(8, 32)), devices=GPUS)


def put(script, *then, **changes):
    change = InventoryChange("put", machine=replace(MACHINE, **changes))
    return script.commit(script.verdict(change, "applied"), *then)


def place(script, asked, *nodes, gpus=(), shares=()):
    request = script.request("create", asked)
    change = replace(script.placed(request, asked, "m"), seat=Seat(nodes, shares, gpus))
    return script.rule(script.verdict(request, "placed"), change)


def started():
    return place(put(Script()), vm("old", 5, gpu=0.6), 0, gpus=(0,))


WRONG = {
    "capacity: a node": lambda s: place(s, vm("v", 4), 0),
    "capacity: a device": lambda s: place(s, vm("v", gpu=0.5), 0, gpus=(0,)),
    "capacity: dedicated cores": lambda s: place(
        put(s, cpu_overcommit_percent=200), vm("v", 9, dedicated_cores=True), 1
    ),
    "capacity: more on a node that has shrunk": lambda s: place(
        put(s, numa_nodes=(size(4, 32), size(12, 32))), vm("v"), 0
    ),
    "continuity: a seat changes": lambda s: put(s, Seated(TENANT, "old", Seat((1,), (), (1,)))),
    "numa_nodes: none": lambda s: place(s, vm("v")),
    "numa_nodes: one that is not there": lambda s: place(s, vm("v"), 2),
    "numa_nodes: too few": lambda s: place(s, vm("v", numa_nodes=2), 1),
    "numa_nodes: short shares": lambda s: place(s, vm("v", 9), 0, 1, shares=(size(1), size(1, 1))),
    "devices: too few": lambda s: place(s, vm("v", gpu=2), 1, gpus=(1,)),
    "devices: a failed one": lambda s: place(s, vm("v", gpu=1), 1, gpus=(2,)),
    "devices: a far one": lambda s: place(s, vm("v", gpu=1, numa_nodes=1), 0, gpus=(1,)),
    "taints: not tolerated": lambda s: place(put(s, taints=("lab",)), vm("v"), 1),
    "rejection: a node is free": lambda s: s.reject(vm("v", 8, numa_nodes=1), code="numa_nodes"),
    "rejection: a device is free": lambda s: s.reject(vm("v", gpu=1), code="devices"),
}


@pytest.mark.parametrize("case", WRONG)
def test_it_is_caught(case):
    assert_caught_in_last_record(WRONG[case](started()), case.partition(":")[0])


def test_a_rejection_stands_if_the_room_is_only_in_the_totals():
    script = started().reject(vm("a", 9, numa_nodes=1), code="numa_nodes")
    assert violation_in(script.reject(vm("b", gpu=2), code="devices").records) is None


def test_a_device_that_vms_overfilled_before_they_had_seats_is_an_inherited_flaw():
    script = put(Script(version=1), numa_nodes=(), devices=(), capacity=size(16, 64, gpu=2))
    for name in "abc":
        script.create(vm(name, gpu=0.6), "m")
    seats = (Seated(TENANT, name, Seat((), (), (n % 2,))) for n, name in enumerate("abc"))
    audit = LedgerAudit(Start())
    for offset, record in enumerate(script.upgraded().commit(*seats).records):
        audit.check(offset, record)
    (flaw,) = audit.inherited.standing()
    assert flaw.message == "machine 'm' is at 1.2 GPUs on gpu 0; that offers 1 GPUs"
    assert_caught_in_last_record(place(script, vm("d", gpu=0.1), gpus=(0,)), "capacity")
