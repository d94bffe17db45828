"""For a harder run: BERTH_TEST_SEEDS=1000 pytest tests/hardware/test_promises.py -k hold"""

import os
from collections import Counter

import pytest

from berth.analysis.stranding import stranded_in
from schemas.codec import codec
from schemas.ledger import LedgerRecord
from schemas.model import Device
from schemas.units import per_unit
from streams.observer.watch import CLUSTERS, ZoneWatch
from tests.allocator.bench import Bench, vm
from tests.allocator.playing import play
from tests.allocator.test_engines_agree import compare_engines
from tests.hardware.inputs import HardwareInputs

SEEDS = int(os.environ.get("BERTH_TEST_SEEDS", 5))
MUST_REACH = (
    *("taints", "numa_nodes", "devices", "shrunk", "seated later", "overfull"),
    *("create preempted", "resize resized", "evacuate restarted", "evacuate returned", "waiting"),
)


def test_promises_hold_on_nodes_and_devices_and_the_observer_agrees():
    seen = Counter()
    for seed in [*range(SEEDS), 39]:  # in which room is held for dedicated cores
        try:
            run = play(seed, inputs=HardwareInputs)
            observe(run)
        except Exception as error:
            error.add_note(f"with seed {seed}")
            raise
        seen += run.model.seen
    assert [reached for reached in MUST_REACH if not seen[reached]] == []


def observe(run):
    watch, rows = ZoneWatch("z"), {}
    for offset, record in enumerate(run.ledger):
        assert watch.read(offset, codec(LedgerRecord).encode(record)) == []
        if offset % 20 == 0 or record is run.ledger[-1]:
            rows |= watch.take_changed()[CLUSTERS]
            watch.windows.columns().stranded()  # so that the last figures are caught up
    assert ZoneWatch("z", [row for row in rows.items() if row[1]]).zone.vms == watch.zone.vms
    columns, expected = watch.windows.columns(), stranded_in(run.bench.zone)
    totals = dict(zip(columns.resources, columns.stranded().sum(axis=1), strict=True))
    assert {name: totals[name] / per_unit(name) for name in expected} == pytest.approx(expected)


def test_a_fenced_machine_may_come_back_without_a_device_that_a_vm_had_there():
    bench = Bench()
    bench.settings(confirm_release=True)
    bench.machine("m", gpu=2)
    bench.create(vm("old", gpu=2))
    bench.inventory("fenced", "m")
    bench.inventory("confirm_failover", "m")
    assert bench.machine("m", gpu=1, devices=(Device("gpu", 0),)).outcome == "applied"
    assert bench.inventory("enable", "m").outcome == "applied"
    assert bench.orders == [("m", "old")]
    assert bench.inventory("cordon", "m").outcome == "applied"


@pytest.mark.parametrize("seed", [1, 2])
def test_caches_never_change_a_seat(seed):
    compare_engines(seed, HardwareInputs)
