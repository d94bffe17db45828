"""What is stranded, and how many VMs `capacity` says will fit."""

import random

import numpy as np
import pytest

from berth.analysis.room import room_in
from berth.analysis.stranding import stranded_in
from schemas.model import Device, Needs, Vm, VmType
from streams.observer.room import FreeRoom, Shape
from streams.observer.stranding import stranded
from tests.allocator.bench import Bench, size, vm
from tests.packing.support import berth, berth_json, files

TWO_NODES = size(8, 32), size(8, 32)


def test_gpus_that_one_size_can_use_are_not_stranded_whatever_the_average_vm():
    bench = Bench()
    bench.machine("gpus", 16, 64, gpu=8)
    bench.machine("plain", 200, 800)
    bench.create(vm("train", 2, 8, gpu=1), vm("big", 200, 800))
    assert stranded_in(bench.zone) == {"cpu": 0, "memory": 0, "gpu": 0}


@pytest.mark.parametrize("types", [[], [VmType("ty", size(1, 1, gpu=1))]])
def test_gpus_on_a_machine_with_no_free_core_are_stranded_though_no_vm_asks_for_one(types):
    bench = Bench()
    bench.machine("full", 8, 64, gpu=8)
    bench.machine("unused", 0, 64, gpu=8)
    bench.create(vm("a", 4, 1))
    assert stranded_in(bench.zone, types)["gpu"] == (4 if types else 0)
    bench.create(vm("b", 4, 1))
    assert stranded_in(bench.zone, types)["gpu"] == 8


def test_fragments_of_devices_and_of_nodes_are_stranded_as_is_a_failed_device():
    bench = Bench()
    bench.machine(
        "m", 16, 64, gpu=3, numa_nodes=TWO_NODES, devices=(Device("gpu", 2, failed=True),)
    )
    bench.create(*(vm(name, 5, 1, gpu=0.6, numa_nodes=1) for name in "ab"))
    assert stranded_in(bench.zone) == pytest.approx({"cpu": 6, "memory": 62, "gpu": 1.8})
    small = [VmType("small", size(1, 1, gpu=0.2))]
    assert stranded_in(bench.zone, small) == pytest.approx({"cpu": 2, "memory": 58, "gpu": 1})


def test_leaving_out_sizes_that_smaller_ones_make_up_changes_no_figure():
    rng = random.Random(1)
    free = np.array([[rng.randrange(20) * unit for _ in range(200)] for unit in (1000, 1 << 30)])
    room = FreeRoom(["cpu", "memory"], free, np.full(200, 150), {})
    for _ in range(20):
        sizes = (size(rng.choice([1, 2, 3, 4, 8]), rng.randint(1, 16)) for _ in range(8))
        shapes = frozenset(Shape(each, 0, rng.random() < 0.2) for each in sizes)
        each_alone = [stranded(room, frozenset([shape])) for shape in shapes]
        assert (stranded(room, shapes) == np.min(each_alone, axis=0)).all()


@pytest.mark.parametrize(
    ("asked", "needs", "fits", "first"),
    [
        (size(9, 1), Needs(), 3, "cpu"),
        (size(9, 1), Needs(numa_nodes=1), 2, "cpu"),
        (size(17, 1), Needs(numa_nodes=1), 0, "numa_nodes"),
        (size(3, 1), Needs(numa_nodes=2), 10, "cpu"),
        (size(3, 1), Needs(dedicated_cores=True), 5, "cpu"),
        (size(1, 1, gpu=0.6), Needs(), 3, "gpu"),
        (size(9, 1, gpu=1), Needs(numa_nodes=1), 1, "cpu"),
        (size(8, 1), Needs(tolerates=("lab",)), 5, "cpu"),
    ],
)
def test_exactly_as_many_vms_as_are_counted_find_a_seat(asked, needs, fits, first):
    bench = Bench()
    gpus = tuple(Device("gpu", index, 0, failed=not index) for index in range(4))
    bench.machine("m", 16, 64, 4, numa_nodes=TWO_NODES, devices=gpus, cpu_overcommit_percent=200)
    bench.machine("tainted", 8, taints=("lab",))
    (room,) = room_in("z", bench.zone, [VmType("ty", asked, needs)], "t")
    assert (room.fits, room.runs_out_first) == (fits, first)
    outcomes = [bench.create(Vm(f"v{n}", asked, needs=needs)).outcome for n in range(fits + 1)]
    assert outcomes == ["placed"] * fits + ["rejected"]


def test_capacity_and_compare_give_the_same_stranded_figure(tmp_path):
    machines = "machine_id,cpu,memory_gib,gpu,numa_cpu,numa_memory_gib\nm,16,64,2,8+8,32+32\n"
    inputs = files(tmp_path, machines, "vm_id,cpu,memory_gib,gpu,numa_nodes\nv,6,8,0.6,1\n")
    (room,) = berth_json("capacity", *inputs)
    (result,) = berth_json("compare", *inputs, "--policy=pack", "--out", tmp_path / "report.html")
    assert room["stranded"] == result["mean_stranded"] == {"cpu": 4, "memory": 48, "gpu": 0.8}
    said = berth("capacity", *inputs).stdout
    assert "(1 NUMA node)" in said and "can use: 4 cores, 48 GiB of memory, 0.8 GPUs" in said
