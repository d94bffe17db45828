import csv
import io
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from berth.files import (
    InputError,
    Profile,
    csv_writer,
    read_machines,
    read_vm_types,
    read_vms,
    write_machines,
    write_vms,
)
from berth.files.writer import unescape
from schemas.model import Amount, Group, Machine, Needs, Resources
from schemas.units import GIB


def one_row(cells):
    return f"{','.join(cells)}\n{','.join(cells.values())}\n"


def test_every_field_of_a_machine_is_read_and_written(save, tmp_path):
    cells = {
        "machine_id": "=m", "region": "eu", "zone": "z", "datacenter": "d", "cluster": "c",
        "rack": "r", "cpu": "8", "memory_gib": "0.3", "disk_gib": "100", "gpu": "2",
        "Resource:FPGA": "1.5", "hardware_generation": "3", "labels": "ssd; os=linux",
        "reserved_for": "acme", "reserve_cpu": "500m", "reserve_memory_gib": "1 B",
        "reserve:fpga": "1", "cpu_overcommit": "4:1", "memory_overcommit": "1.1",
        "disk_overcommit": "200%", "images": "debian", "maintenance_due": "Yes",
    }  # fmt: skip
    capacity = Resources(8000, GIB * 3 // 10, 100 * GIB, 2000, (Amount("fpga", 1500),))
    reserve = Resources(500, 1, custom=(Amount("fpga", 1000),))
    labels, images = ("ssd", "os=linux"), ("debian",)
    machine = Machine(
        "=m", capacity, "c", "r", "d", "eu", 3, labels, "acme", reserve, 400, 110, 200, images, True
    )
    assert read_machines(save(one_row(cells))) == {"z": [machine]}
    write_machines(tmp_path / "again.csv.gz", {"z": [machine]})
    assert read_machines(tmp_path / "again.csv.gz") == {"z": [machine]}


def test_every_field_of_a_vm_is_read_and_written(save, tmp_path):
    cells = {
        "vm_id": "-v", "tenant": "t", "request_id": "r", "start": "-1.5", "end": "never",
        "region": "eu", "cpu": "1", "memory_gib": "2", "resource:fpga": "1", "priority": "-3",
        "requires": "ssd;avx", "forbids": "old", "min_hardware_generation": "2", "image": "debian",
        "machine_id": "m", "group": "a", "constraint": "Spread:Rack", "max_skew": "2",
        "hard": "false", "group_2": "b", "constraint_2": "domains:cluster", "fault_domain_2": "x",
        "wait_seconds": "2min", "lifetime_seconds": "0", "actor": "ci", "reason": "test",
    }  # fmt: skip
    expected = Profile(
        size=Resources(1000, 2 * GIB, custom=(Amount("fpga", 1000),)),
        needs=Needs(("ssd", "avx"), ("old",), 2, "debian", "m"),
        groups=(
            Group("a", "spread", "rack", hard=False, max_skew=2),
            Group("b", "domains", "cluster", fault_domain="x"),
        ),
        lifetime_seconds=0,
        region="eu",
        priority=-3,
        wait_seconds=120,
        actor="ci",
        reason="test",
    )
    first = read_vms(save(one_row(cells)))
    write_vms(tmp_path / "again.csv", first)
    for vms in (first, read_vms(tmp_path / "again.csv")):
        assert vms.profiles == [expected]
        assert (vms.vm_ids, vms.tenants, vms.request_ids) == (["-v"], ["t"], ["r"])
        assert (vms.starts.tolist(), vms.ends.tolist()) == ([-1.5], [float("inf")])


@pytest.mark.parametrize(
    ("columns", "rows", "cause"),
    [
        ("region", ("eu", "us"), "line 3: zone 'default' is in region 'us' here"),
        ("cluster,datacenter", ("c,a", "c,b"), "line 3: cluster 'c' is in datacenter 'b' here"),
        ("reserve_cpu", ("0", "9"), "line 3: the reserve of cpu is more than the capacity"),
        ("cpu_overcommit", ("1", "400"), "line 3: cpu_overcommit_percent must be from"),
        ("maintenance_due", ("no", "soon"), "line 3: maintenance_due must be true or false"),
        ("resource:cpu", ("1", "1"), "line 1: the column resource:cpu must be called cpu"),
    ],
)
def test_machines_that_cannot_exist_are_refused(save, columns, rows, cause):
    text = f"machine_id,cpu,memory_gib,{columns}\na,8,8,{rows[0]}\nb,8,8,{rows[1]}\n"
    with pytest.raises(InputError, match=cause):
        read_machines(save(text))


def test_a_type_cannot_have_two_definitions(save):
    with pytest.raises(InputError, match="line 4: vm_type 'a' is different on line 2"):
        read_vm_types(save("vm_type,cpu,memory_gib\na,1,2\na,1,2\na,1,3\n"))


def test_the_azure_catalog_loads_as_it_is(shared):
    types = read_vm_types(shared / "data/azure-vm-types.csv")
    assert len(types) == 563
    assert (types[0].name, types[0].size) == ("Standard_A1_v2", Resources(1000, 2 * GIB))


@given(st.text("=+-@'\" ;,\t\r\na1"))
def test_written_text_is_no_formula_and_reads_back_the_same(text):
    stream = io.StringIO(newline="")
    with csv_writer(stream, ["text", "number"]) as write:
        write([text, -1.0])
    _, (cell, number) = csv.reader(io.StringIO(stream.getvalue(), newline=""))
    assert not any(re.match(r'[" ]*[=+\-@]', part) for part in re.split("[;\t\r\n]", cell))
    assert (unescape(cell), number) == (text, "-1")
