"""Runs every compiled kernel once, so that no request waits for the compiler or its cache."""

from collections import deque

import numpy as np

from allocator.hardware.fitting import most_copies
from allocator.model.zone import Zone
from allocator.reconcile import Allocator
from allocator.requests.plain import LEAST
from allocator.reserving.lending import room_without
from schemas.codec import use_bulk
from schemas.inputs import SPOT_PRIORITY, InventoryChange, Request
from schemas.model import Group, Machine, Resources, Vm


def warm_up() -> None:
    """It raises if this process cannot decide the plainest requests."""
    use_bulk()
    allocator, core = Allocator(Zone()), Resources(1000, 1)
    allocator.handle(InventoryChange("put", "m", machine=Machine("m", Resources(3000, 3))))
    allocator.handle(Request("create", "checked", vms=(Vm("checked", core),)), ["m"])
    for vm, priority in (
        (Vm("timed", core, lifetime_seconds=1.0), SPOT_PRIORITY),
        (Vm("grouped", core, groups=(Group("g", "together"),)), 0),
        (Vm("preempting", core), 1),
    ):
        allocator.handle(Request("create", vm.vm_id, vms=(vm,), priority=priority))
    for name in ("waiting", "behind"):
        allocator.handle(Request("create", name, vms=(Vm(name, core),), wait_seconds=1.0))
    allocator.handle(InventoryChange("put", "g", machine=Machine("g", Resources(1, 1, 1000))))
    for name in ("seated", "unseated"):
        allocator.handle(Request("create", name, vms=(Vm(name, Resources(1, 1, 1000)),)))
    most_copies(allocator.zone.fleet, np.arange(1), core, None)
    plain = [Request("delete", f"plain-{n}", vms=(Vm("timed"),)) for n in range(LEAST)]
    allocator.handle_all(plain)
    allocator.zone.table.withdraw(np.zeros((1, 2), np.int64) - (0, 1))
    room_without(allocator.zone, np.arange(1), np.ones(1, bool), False, 0)
    deque(allocator.survey.steps(), maxlen=0)
    for fault in allocator.take_batch().faults:
        raise fault
