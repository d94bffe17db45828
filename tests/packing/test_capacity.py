import json

import pytest

from berth.analysis.room import room_in
from berth.files import read_machines, write_machines
from schemas.model import Needs, VmType
from schemas.reservations import Reservation
from tests.allocator.bench import Bench, size, vm
from tests.packing.support import berth, berth_json, files

MACHINES = "machine_id,cpu,memory_gib\n" + "".join(f"m{n},8,32\n" for n in range(4))


def workload(*rows):
    return "vm_id,cpu,memory_gib,start,end\n" + "".join(f"v{n},{r}\n" for n, r in enumerate(rows))


@pytest.mark.parametrize(
    ("asked", "needs", "fits", "first"),
    [
        (size(2, 1), None, 6, "cpu"),
        (size(1, 20), None, 4, "memory"),
        (size(1, 1, gpu=0.5), None, 2, "gpu"),
        (size(1, 1, fpga=1), None, 0, "fpga"),
        (size(2, 1), Needs(requires=("ssd",)), 2, "cpu"),
        (size(2, 1), Needs(machine_id="b"), 4, "cpu"),
        (size(2, 1), Needs(requires=("none",)), 0, "machines"),
    ],
)
def test_exactly_as_many_vms_as_are_counted_can_be_placed(asked, needs, fits, first):
    bench = Bench()
    bench.machine("a", 8, 64, labels=("ssd",))
    bench.machine("b", 8, 64, gpu=1)
    bench.machine("cordoned", 8, 64)
    bench.machine("reserved", 8, 64, reserved_for="other")
    bench.inventory("cordon", "cordoned")
    bench.create(vm("old", 3, 30, machine_id="a"))
    (room,) = room_in("z", bench.zone, [VmType("ty", asked, needs)], "t")
    assert (room.fits, room.runs_out_first) == (fits, first)
    copies = [vm(f"v{n}") for n in range(fits + 1)]
    for copy in copies:
        copy.size, copy.needs = asked, needs
    assert [bench.create(copy).outcome for copy in copies] == ["placed"] * fits + ["rejected"]


@pytest.mark.parametrize("setting", ["failover_headroom", "failover_headroom_racks"])
@pytest.mark.parametrize("cpu", [1, 3, 8])
def test_reserved_room_and_headroom_are_not_counted_as_free(setting, cpu):
    bench = Bench()
    for number, cores in enumerate([8, 8, 8, 8, 12, 16]):
        bench.machine(f"m{number}", cores, rack=f"r{number % 3}")
    bench.settings(**{setting: 1})
    bench.create(vm("old", 5))
    assert not bench.request("reserve", reservation=Reservation("r", 2, 50, 99, size(4, 1))).code
    (room,) = room_in("z", bench.zone, [VmType("ty", size(cpu, 1))], "t")
    placed = sum(not bench.create(vm(f"v{n}", cpu)).code for n in range(room.fits + 3))
    assert room.kept_for_failover and not room.is_estimate
    assert placed - 1 <= room.fits <= placed  # a real create may shift an earmark


def test_where_many_fit_the_largest_machines_are_left_out():
    bench = Bench(a=64, b=48, c=48)
    bench.settings(failover_headroom=1)
    (room,) = room_in("z", bench.zone, [VmType("ty", size(0.01))], "t")
    assert (room.fits, room.kept_for_failover, room.is_estimate) == (9600, 6400, True)


def test_the_worst_failure_is_named_with_its_vms(tmp_path):
    inputs = files(tmp_path, MACHINES, workload("8,4,0,", "6,4,0,", "6,4,0,"))
    assert "Zone default survives 1 machine failure\n" in berth("capacity", *inputs).stdout
    inputs = files(tmp_path, MACHINES, workload("8,4,0,", "6,4,0,", "6,4,0,", "1,4,0,", "5,4,0,"))
    (found,) = berth_json("capacity", *inputs)[0]["resilience"]
    said = berth("capacity", *inputs).stdout
    assert f"losing {found['worst'][0]} would strand" in said and found["stranded"][0] in said
    kept = berth_json("capacity", *inputs, "--set", "failover_headroom=1")
    assert kept[0]["resilience"][0]["survives"] == 1


def test_room_in_files_is_counted_at_the_last_start_or_at_a_given_time(tmp_path):
    inputs = files(tmp_path, MACHINES, workload("4,4,0,50", "4,4,10,50", "4,4,60,"))
    assert [room["fits"] for room in berth_json("capacity", *inputs)] == [7]
    _, row, stranded, *_ = berth("capacity", *inputs, "--at", 20).stdout.splitlines()
    assert row.split()[-2:] == ["6", "cpu"] and stranded.endswith(": 24 GiB of memory")


@pytest.mark.parametrize(("count", "least"), [(2, 2), (9, 6)])
def test_the_smallest_fleet_counts_fragments_and_may_be_larger_than_the_file(
    tmp_path, count, least
):
    inputs = files(tmp_path, MACHINES, workload(*["5,1,0,10"] * count, "8,1,10,"))
    (fleet,) = berth_json("capacity", *inputs, "--smallest")
    assert (fleet["machines"], fleet["lower_bound"], fleet["given"]) == (count, least, 4)


def test_the_smallest_fleet_keeps_the_mix_and_rejects_nothing(tmp_path):
    options = ("--machines", 30, "--hours", 3, "--cluster-size", 10, "--fill", 0.5)
    berth("generate", "--out", tmp_path, *options)
    vms, small = tmp_path / "vms.csv", tmp_path / "small.csv"
    inputs = ("--machines", tmp_path / "machines.csv", "--vms", vms)
    berth("capacity", *inputs, "--smallest", "--out", small)
    machines = read_machines(small)["z1"]
    by_cluster = [sum(m.cluster == f"c{n}" for m in machines) for n in range(3)]
    assert len(machines) < 20
    assert max(by_cluster) - min(by_cluster) <= 1

    def rejected():
        berth("simulate", "--machines", small, "--vms", vms, "--out", tmp_path)
        return json.loads((tmp_path / "summary.json").read_text())["rejected"]

    assert rejected() == 0
    write_machines(small, {"z1": machines[:-2]})
    assert rejected() > 0


def test_a_vm_that_no_fleet_of_this_mix_can_take_is_named(tmp_path):
    inputs = files(tmp_path, MACHINES, workload("16,1,0,"))
    assert "asked for 16 cores" in berth("capacity", *inputs, "--smallest", exit_code=2).stderr
