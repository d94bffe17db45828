"""A file that is read over what exists changes only the columns that it has."""

import pytest
from msgspec.structs import replace

from berth.files import InputError, MachinesFile, read_vm_types
from schemas.model import Amount, Machine, Needs, Resources, VmType
from schemas.units import GIB

FPGA = (Amount("fpga", 2000),)
HOST = Machine(
    "m",
    Resources(8000, 32 * GIB, 100 * GIB, 8000, FPGA),
    *("c", "r", "d", "eu", 3, ("ssd",), "acme"),
    Resources(1000, GIB),
    *(400, 150, 200, ("debian",), True),
)
DATABASE = VmType("db", Resources(2000, GIB, GIB), Needs(("ssd",), image="pg"), "stay", False)


@pytest.mark.parametrize(
    ("columns", "row", "changed"),
    [
        ("cpu,memory_gib", "16,32", {"capacity": replace(HOST.capacity, cpu_millis=16_000)}),
        ("gpu,resource:fpga", ",", {"capacity": Resources(8000, 32 * GIB, 100 * GIB)}),
        ("reserve_cpu", "2", {"reserve": Resources(2000, GIB)}),
        ("reserve_cpu,reserve_memory_gib", ",", {"reserve": None}),
        ("labels,cpu_overcommit", ",", {"labels": (), "cpu_overcommit_percent": 100}),
        ("datacenter", "e", {"datacenter": "e"}),
        ("cluster", "", {"cluster": "d"}),
    ],
)
def test_a_known_machine_keeps_what_the_file_leaves_out(save, columns, row, changed):
    file = MachinesFile(save(f"machine_id,{columns}\nm,{row}\n"))
    assert file.over({"default": {"m": HOST}}) == {"default": [replace(HOST, **changed)]}


def test_only_a_new_machine_needs_a_size(save):
    file = MachinesFile(save("machine_id,zone,rack\nm,a,r2\nnew,b,r2\n"))
    assert file.zones == ["a", "b"]
    assert file.over({"a": {"m": HOST}}) == {"a": [replace(HOST, rack="r2")]}
    with pytest.raises(InputError, match="lacks cpu, memory_gib, which the new machine 'new'"):
        file.over({"b": {"m": HOST}})


def test_a_size_cannot_be_emptied(save):
    with pytest.raises(InputError, match="line 2: cpu has no value"):
        MachinesFile(save("machine_id,cpu\nm,\n")).over({"default": {"m": HOST}})


def test_a_known_type_keeps_what_the_file_leaves_out(save):
    path = save("vm_type,cpu,image,migratable\ndb,4,,\n")
    assert read_vm_types(path, {"db": DATABASE}) == [
        VmType("db", Resources(4000, GIB, GIB), Needs(("ssd",)), "stay", None)
    ]
    with pytest.raises(InputError, match="lacks memory_gib"):
        read_vm_types(path)


def test_a_type_says_what_a_failure_or_a_drain_may_do(save):
    text = "vm_type,cpu,memory_gib,on_failure,migratable\na,1,1,,\nb,1,1,stay,no\nc,1,1,restart,yes"
    said = [(each.on_failure, each.migratable) for each in read_vm_types(save(text))]
    assert said == [(None, None), ("stay", False), ("restart", True)]
