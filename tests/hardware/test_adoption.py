"""Hardware that comes from other systems."""

import csv
import json

import pytest

from allocator.model.zone import Zone
from berth.importers.nova_specs import Hardware, hardware_in
from schemas.inputs import InventoryChange
from schemas.model import Machine
from tests.adoption.test_adopt import from_openstack
from tests.adoption.test_nova import FLAVOR, hypervisor, server, service
from tests.allocator.bench import Bench, size
from tests.packing.support import berth
from tests.packing.test_importers import alibaba_files

SPECS = {"hw:cpu_policy": "dedicated", "hw:mem_page_size": "1GB"}


@pytest.mark.parametrize(
    ("specs", "expected"),
    [
        (SPECS, Hardware(1, True, True)),
        ("hw:numa_nodes='2', pci_passthrough:alias='a:1,b:2'", Hardware(2)),
        ({"hw:mem_page_size": "any"}, Hardware(1)),
        ({"resources:PCPU": "4"}, Hardware(1, True)),
        (None, Hardware()),
    ],
)
def test_a_flavors_extra_specs_are_read(specs, expected):
    assert hardware_in(specs) == expected


def adopted(folder, zone, count):
    listings = {
        "hypervisors": [hypervisor("a", used=(4 * count, 8192 * count))],
        "services": [service("a")],
        "flavors": [FLAVOR | {"Properties": SPECS}],
        "servers": [server(f"s{number}") for number in range(count)],
    }
    for name, rows in listings.items():
        (folder / name).write_text(json.dumps(rows))
    paths = {name: folder / name for name in listings}
    return from_openstack(zone, paths.pop("servers"), **paths)


def test_servers_get_seats_and_an_overfull_node_is_a_flaw(tmp_path):
    bench = Bench()
    nodes = (size(6, 8, huge_pages=16),) * 2
    machine = {"capacity": size(12, 16, huge_pages=32), "numa_nodes": nodes}
    bench.send(InventoryChange("put", machine=Machine("a", **machine)))
    report = adopted(tmp_path, bench.zone, 3)
    assert {vm.vm.size for vm in bench.zone.vms.values()} == {size(4, huge_pages=8)}
    assert all(vm.vm.needs.dedicated_cores for vm in bench.zone.vms.values())
    (flaw,) = (f for f in report.findings if f.kind != "vm_new")
    assert flaw.kind == "overfull" and "8 cores on node:" in flaw.detail


def test_huge_pages_count_as_memory_on_a_host_that_is_not_known_to_have_any(tmp_path):
    report = adopted(tmp_path, zone := Zone(), 1)
    assert [vm.vm.size for vm in zone.vms.values()] == [size(4, 8)]
    assert "overfull" not in {finding.kind for finding in report.findings}


def test_imported_pods_share_single_gpus(tmp_path):
    pods = "name,cpu_milli,memory_mib,num_gpu,gpu_milli\n" + "".join(
        f"p{n},1000,1024,1,600\n" for n in range(3)
    )
    nodes, pods = alibaba_files(tmp_path, "sn,cpu_milli,memory_mib,gpu\nn,8000,8192,2\n", pods)
    berth("import", "alibaba-gpu", "--nodes", nodes, "--pods", pods, "--out", tmp_path)
    files = "--machines", tmp_path / "machines.csv", "--vms", tmp_path / "vms.csv"
    berth("simulate", *files, "--out", tmp_path)
    with (tmp_path / "decisions.csv").open() as file:
        rows = [(row["outcome"], row["gpu_devices"]) for row in csv.DictReader(file)]
    assert rows == [("placed", "0"), ("placed", "1"), ("rejected", "")]
