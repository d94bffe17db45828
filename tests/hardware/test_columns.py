"""The columns for NUMA nodes, devices and taints."""

import pytest

from berth.files import (
    InputError,
    MachinesFile,
    read_machines,
    read_vm_types,
    read_vms,
    write_machines,
    write_vms,
)
from schemas.hardware import devices_of
from schemas.model import Needs
from schemas.units import resources_of

GIB = 1 << 30
FULL = (
    "machine_id,cpu,memory_gib,gpu,resource:sriov,numa_cpu,numa_memory_gib,numa_huge_pages,"
    "devices,failed_devices,taints\n"
    "m,48,96,4,3,16+32,32+64,4Gi+512Mi,gpu:0-1@1;gpu:2-3@0;sriov,gpu:2,gpu;lab\n"
)


@pytest.fixture
def file(tmp_path):
    def write(text):
        (path := tmp_path / "in.csv").write_text(text)
        return path

    return write


def changed(file, text):
    (old,) = read_machines(file(FULL))["default"]
    return old, MachinesFile(file(text)).over({"default": {"m": old}})["default"][0]


def devices(machine):
    return [(d.resource, d.numa_node, d.failed) for d in devices_of(machine)]


def test_a_machine_has_nodes_devices_and_taints_and_is_written_as_it_was_read(file, tmp_path):
    zones = read_machines(file(FULL))
    (machine,) = zones["default"]
    assert machine.numa_nodes == (
        resources_of({"cpu": 16000, "memory": 32 * GIB, "huge_pages": 4000}),
        resources_of({"cpu": 32000, "memory": 64 * GIB, "huge_pages": 500}),
    )
    gpus = [("gpu", 1, False), ("gpu", 1, False), ("gpu", 0, True), ("gpu", 0, False)]
    assert devices(machine) == gpus + [("sriov", -1, False)] * 3
    assert machine.taints == ("gpu", "lab")
    write_machines(tmp_path / "out.csv", zones)
    assert read_machines(tmp_path / "out.csv") == zones


def test_a_partial_file_keeps_the_hardware_that_it_does_not_mention(file):
    old, new = changed(file, "machine_id,rack\nm,r1\n")
    assert (new.numa_nodes, new.devices, new.taints) == (old.numa_nodes, old.devices, old.taints)
    _, new = changed(file, "machine_id,devices\nm,gpu@1\n")
    assert devices(new) == [("gpu", 1, index == 2) for index in range(4)]
    _, new = changed(file, "machine_id,failed_devices\nm,sriov:1\n")
    assert [d[1:] for d in devices(new)[2:6]] == [(0, False), (0, False), (-1, False), (-1, True)]
    _, new = changed(file, "machine_id,gpu\nm,2\n")
    assert devices(new) == devices(old)[:2] + devices(old)[4:]
    _, new = changed(file, "machine_id,cpu,numa_cpu\nm,64,32+32\n")
    assert [(n.cpu_millis, n.memory_bytes // GIB) for n in new.numa_nodes] == [
        (32000, 32),
        (32000, 64),
    ]


def test_huge_pages_are_spread_evenly_unless_each_node_has_its_own(file):
    _, new = changed(file, "machine_id,resource:huge_pages\nm,8\n")
    assert [node.custom[0].millis for node in new.numa_nodes] == [4000, 4000]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("cpu\nm,64", "numa_cpu adds up to 48 cores, but the machine has 64: give numa_cpu too"),
        ("numa_cpu\nm,16+16+16", "numa_cpu has 3 nodes, but numa_memory_gib has 2"),
        ("numa_cpu\nm,16+x", "numa_cpu must be a number, not 'x'"),
        ("devices\nm,gpu:4@0", "gpu counts from 0 to 3"),
        ("devices\nm,gpu@2", "numa_node"),
        ("devices\nm,gpu@0;gpu:1@1", "gpu:1 two different nodes"),
        ("failed_devices\nm,2", "as in gpu:2"),
    ],
)
def test_hardware_that_cannot_be_is_refused_with_the_cause(file, text, cause):
    with pytest.raises(InputError, match=cause):
        changed(file, f"machine_id,{text}\n")


def test_vms_and_types_ask_for_hardware(file, tmp_path):
    rest = "cpu,memory_gib,numa_nodes,dedicated_cores,tolerates,prefers\nx,4,8,2,yes,a;b,ssd\n"
    needs = Needs(numa_nodes=2, dedicated_cores=True, tolerates=("a", "b"), prefers=("ssd",))
    assert read_vm_types(file(f"vm_type,{rest}"))[0].needs == needs
    write_vms(tmp_path / "out.csv", read_vms(file(f"vm_id,{rest}")))
    assert read_vms(tmp_path / "out.csv").profiles[0].needs == needs
    with pytest.raises(InputError, match=r"line 2: .*gpu is 1\.5: ask for a share of one device"):
        read_vms(file("vm_id,cpu,memory_gib,gpu\nx,1,1,1.5\n"))
