import json
import threading
from contextlib import contextmanager

import pytest
from msgspec.structs import replace

from allocator.defrag.planner import plan_emptying
from berth import Adoptee, Adoption, Answer, Machine
from berth.defrag.plan_file import write_plan
from berth.defrag.progress import Progress
from schemas.ledger import VmChange
from schemas.outputs import Placement
from tests.allocator.bench import size, vm
from tests.cli.support import berth, files
from tests.defrag.test_planner import fleet, move
from tests.streams.live import LiveZone


def chain():
    bench = fleet(a=[4], b=[4, 2], c=[6])
    return bench, plan_emptying(bench.zone, 9)


def progress_of(bench, plan):
    return Progress(plan, bench.zone, 100, lambda _: None)


def fates(progress):
    return [progress.results[step].fate for step in sorted(progress.results)]


def event(vm_id, cause, machine_id):
    return Placement("t", vm_id, machine_id, "", cause, 0, sequence=10**6)


@pytest.mark.parametrize(
    "cause, machine_id, ended, then",
    [
        ("moving", "c", [], []),
        ("moved", "c", ["moved"], [[2]]),
        ("released", "", ["gone"], [[2]]),
        ("returned", "b", ["failed", "skipped"], []),
    ],
)
def test_a_step_starts_only_when_the_room_that_it_needs_is_free(cause, machine_id, ended, then):
    progress = progress_of(*chain())
    assert progress.start_some() == [[1]]
    progress.see(event("b1", cause, machine_id))
    assert (fates(progress), progress.start_some()) == (ended, then)


def test_a_machines_limit_counts_both_ends():
    bench = fleet(a=[1, 1, 1], b=[1, 1, 1, 1])
    progress = progress_of(bench, plan_emptying(bench.zone, 9))
    assert (progress.start_some(), progress.start_some()) == ([[1], [2]], [])
    progress.see(event("a0", "moved", "b"))
    assert progress.start_some() == [[3]]


def test_nothing_moves_for_a_machine_that_can_no_longer_be_emptied():
    bench, plan = chain()
    bench.request("resize", vm("a0", 3))
    assert fates(progress_of(bench, plan)) == ["skipped", "stale"]
    bench, plan = chain()
    bench.create(vm("new", machine_id="a"))
    assert fates(progress_of(bench, plan)) == ["skipped", "skipped"]


def test_a_second_run_waits_for_the_moves_of_the_first():
    bench, plan = chain()
    move(bench, "b1", "c")
    progress = progress_of(bench, plan)
    assert (progress.in_flight, progress.start_some()) == ({1}, [])


def test_a_simulation_is_planned_at_a_time(tmp_path):
    options = files(
        tmp_path,
        machines="machine_id,cpu,memory_gib\na,4,16\nb,4,16\n",
        vms="vm_id,cpu,memory_gib,end\nv1,2,1,\nv2,2,1,10\nv3,2,1,\n",
        types="vm_type,cpu,memory_gib\nwhole,4,1\n",
    )
    assert "moves 0 of 3 VMs" in berth("defrag", *options)
    assert "After: 1 machines in use, density 1.0000" in berth("defrag", *options, "--at=10")
    assert "0 fit now and 1 after" in berth("defrag", *options, "--at=10", "--room-for=whole")
    assert "No plan" in berth("defrag", *options, "--at=10", "--empty=1", "--budget=49%", exits=3)
    assert "did you mean 'whole'" in berth("defrag", *options, "--room-for=hole", exits=2)
    assert "live zone" in berth("defrag", *options, "--apply", exits=2)
    berth("defrag", *options, "--at=10", f"--save={tmp_path / 'plan.json'}")
    assert "already exists" in berth(
        "defrag", *options, f"--save={tmp_path / 'plan.json'}", exits=2
    )


@pytest.mark.parametrize(
    "fields, cause",
    [
        ({"after": (2,)}, "only earlier steps"),
        ({"destination": ""}, "destination is empty"),
        ({"vm_id": "a0"}, "step 1 moves the same VM"),
        ({"generation": "x"}, "$.moves[0].generation"),
    ],
)
def test_an_edited_plan_is_checked(tmp_path, fields, cause):
    plan = chain()[1]
    plan.moves = (replace(plan.moves[0], **fields), plan.moves[1])
    write_plan(tmp_path / "plan.json", plan)
    assert cause in berth("defrag", "--plan", tmp_path / "plan.json", exits=2)


def chain_of(side):
    """Three machines on their own, of which only `a` can be emptied."""
    for name, cores in {"a": [4], "b": [4, 2], "c": [6]}.items():
        vms = [vm(f"{name}{side}{n}", cpu, requires=(side,)) for n, cpu in enumerate(cores)]
        vms[0].migratable = name == "a"
        machine = Machine(name + side, size(8, 64), labels=(side,))
        yield Adoption(machine, [Adoptee("t", each) for each in vms])


@contextmanager
def hosts(zone, failing):
    stop = threading.Event()

    def answer(placements):
        while not stop.is_set():
            for moving in (p for p in placements.poll() if p.cause == "moving"):
                op = "start_failed" if moving.vm_id in failing else "started"
                zone.client.answer(Answer.to(moving, op))

    with zone.client.placements(from_start=True) as placements:
        thread = threading.Thread(target=answer, args=[placements])
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()


@pytest.mark.kafka
def test_a_saved_plan_is_applied_resumed_and_survives_a_failed_move(kafka, prefix, tmp_path):
    where = (f"--bootstrap={kafka.bootstrap}", f"--prefix={prefix}")
    saved = tmp_path / "plan.json"
    with LiveZone(kafka.bootstrap, prefix, tmp_path) as zone:
        zone.start("agent", "reconciler")
        zone.client.adopt(adoption for side in "xy" for adoption in chain_of(side))
        assert "moves 4 of 8 VMs" in berth("defrag", *where, "--save", saved)
        assert {e.cause for e in zone.events() if type(e) is VmChange} == {"adopted"}

        def applied(*options):
            out = json.loads(
                berth("defrag", *where, "--plan", saved, "--apply", "--json", *options, exits=3)
            )
            steps = zip(out["plan"]["moves"], out["results"], strict=True)
            return {move["vm_id"]: result["fate"] for move, result in steps}, out["empty"]

        zone.client.set_setting("moves_per_zone", 1)
        unanswered, _ = applied("--patience=0.3")
        assert sorted(unanswered.values()) == ["in_flight", *["not_started"] * 3]
        with hosts(zone, failing={"by1"}):
            assert applied() == (
                {"bx1": "moved", "ax0": "moved", "by1": "failed", "ay0": "skipped"},
                ["ax"],
            )
        assert {p.vm_id: p.machine_id for p in zone.client.vms()} == {
            **{"ax0": "bx", "bx0": "bx", "bx1": "cx", "cx0": "cx"},
            **{"ay0": "ay", "by0": "by", "by1": "by", "cy0": "cy"},
        }
