"""The allocation table: whichever way rows come and go, the zone ends up the same."""

import copy
import random

import pytest

from allocator.engine.full_scan import FullScanEngine
from allocator.model import columns as col
from allocator.model.zone import Zone
from allocator.proposer import Proposer
from allocator.table.layout import ROWS
from allocator.table.trial import Trial
from schemas.inputs import Request
from schemas.model import Group, Resources, Vm
from tests.allocator.bench import Bench, vm
from tests.allocator.random_inputs import RandomInputs

_OF_THE_JOURNAL = (col.REVISION, col.DESCRIBED, col.OLDER, col.NEWER, col.FIRST_ROW, col.DIGEST)
_FACTS = [row for row in range(col.MACHINE_FACTS) if row not in _OF_THE_JOURNAL]


def whole_state(zone):
    fleet, state = zone.fleet, zone.table.state()
    usage = {tenant: state.usage[n].tolist() for tenant, n in zone.table.tenants.items()}
    shapes = {key: state.shapes["residents"][n] for key, n in zone.table.shape_numbers.items()}
    return {
        "vms": dict(zone.vms),
        "rows": zone.table.totals[ROWS],
        "free": fleet.machines.free.tolist(),
        "facts": fleet.machines.facts[_FACTS].tolist(),
        "clusters": fleet.clusters.free.tolist(),
        "groups": {name: dict(members.by_domain) for name, members in zone.groups.members.items()},
        "usage": {tenant: used for tenant, used in usage.items() if any(used)},
        "shapes": {key: count for key, count in shapes.items() if count},
        "figures": (len(zone.residents), zone.cpu_allocated, zone.cpu_of_machines_in_use),
    }


def mostly_plain(seed, machines):
    inputs = RandomInputs(random.Random(seed), machines)
    inputs.grouped, inputs.roominess = 0.05, 3
    if seed % 2:  # so that no host is heard from, and deletes stay plain
        inputs.weights[inputs.operation] = 0
    return inputs


def requests_first(inputs, count):
    return sorted((inputs.next() for _ in range(count)), key=lambda r: type(r) is not Request)


@pytest.mark.parametrize("seed", range(8))
def test_a_batch_through_the_kernel_decides_as_the_plain_engine_does_one_by_one(seed):
    inputs, batched, single = mostly_plain(seed, 25), Bench(), Bench(FullScanEngine)
    records = [inputs.put(f"m{n}") for n in range(20)]
    for turn in range(16):
        choices = [[inputs.machine_id()] * (turn % 2) for _ in records]
        for bench in (batched, single):
            bench.at(turn * 700.0)
            bench.allocator.handle_all(copy.deepcopy(records), choices)
            bench.commit()
        assert batched.batch.events == single.batch.events
        assert batched.batch.decisions == single.batch.decisions
        assert batched.batch.repeats == single.batch.repeats
        inputs.see(single.batch.events)
        records = requests_first(inputs, 30)
        records.insert(5, copy.deepcopy(inputs.rng.choice(records)))
    assert whole_state(batched.zone) == whole_state(single.zone)


@pytest.mark.parametrize("seed", range(8))
def test_an_agents_whole_state_is_the_reconcilers_once_the_ledger_has_passed_it(seed):
    inputs, bench, proposer = mostly_plain(seed, 12), Bench(), Proposer(Zone())
    proposer.own([0])
    queue, offset, proposed = [([inputs.put() for _ in range(15)], [], -1)], 0, 0
    for turn in range(60):
        records = requests_first(inputs, 8)
        own = [r for r in records if type(r) is Request][: inputs.rng.choice([3, 8, 8])]
        choices = proposer.propose(own, 0, list(range(offset, offset := offset + len(own))))
        proposed += sum(map(bool, choices))
        queue.append((records, choices, offset - 1))
        while len(queue) > (0 if turn % 10 == 9 else inputs.rng.choice([0, 3])):
            records, choices, done = queue.pop(0)
            bench.allocator.advance(bench.zone.now + 400)
            bench.allocator.handle_all(records, [*choices, *[()] * len(records)])
            bench.commit()
            proposer.zone.begin(bench.zone.now)
            proposer.apply(copy.deepcopy(bench.batch.events))
            proposer.passed(0, done)
            inputs.see(bench.batch.events)
        if not queue:
            assert whole_state(proposer.zone) == whole_state(bench.zone)
    assert proposed > 10


def test_a_trial_leaves_nothing_behind_even_when_it_raises():
    bench = Bench(A=8, B=8)
    bench.create(vm("x", 2, 1, Group("g", "together")), vm("y", 3))
    before, running = whole_state(bench.zone), bench.zone.vms["t/x"]
    with pytest.raises(ZeroDivisionError), Trial(bench.zone.table) as outer:
        outer.take_out(running)
        outer.hold(Resources(1000), 0)
        Trial(bench.zone.table).add(running, 1)
        assert whole_state(bench.zone) != before
        raise ZeroDivisionError
    assert whole_state(bench.zone) == before


def test_the_table_grows_whole_even_while_a_caller_reads_its_rows():
    bench = Bench(A=1000)
    bench.create(vm("first", 1))
    held = bench.zone.table.state().rows["generation"]
    before, names = held[:2].tolist(), [f"vm-é-{n:0{n % 40}}" for n in range(400)]
    for name in names:
        bench.create(vm(name, 1, 0))
    assert held[:2].tolist() == before
    assert [each.vm.vm_id for each in bench.zone.vms.values()] == ["first", *names]


def test_an_agent_is_not_harmed_by_requests_that_nobody_has_checked():
    bench, proposer = Bench(A=8), Proposer(Zone())
    proposer.own([0])
    proposer.apply(bench.events)
    odd = [Vm("a", Resources(-5)), Vm("b", Resources(2**62)), Vm("c"), Vm("d", Resources())]
    requests = [Request("create", each.vm_id, vms=(each,)) for each in odd]
    requests += [Request("create", "e", vms=(vm("e"),), priority=2**40), Request("create", "f")]
    assert proposer.propose(requests, 0, list(range(6))) == [()] * 6
    assert whole_state(proposer.zone) == whole_state(bench.zone)


def test_numbers_of_shapes_and_tenants_that_are_gone_are_used_again():
    bench = Bench(A=8)
    bench.create(vm("keeps", 1), tenant="first")
    for turn in range(30):
        bench.at(turn)
        for op in ("create", "delete"):
            sized = ((n, Vm("x", Resources(1 + n))) for n in range(turn * 200, turn * 200 + 200))
            bench.send(*(Request(op, "", f"t{n}", (each,)) for n, each in sized))
    assert len(bench.zone.table.shapes) < 2000 > len(bench.zone.table.tenants.keys_by_number)
    assert bench.zone.vms["first/keeps"].vm == vm("keeps", 1)
