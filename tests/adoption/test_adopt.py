"""The files in openstack/ are what python-openstackclient 10.5 printed for a mock of Nova.

services.json has the columns of that client's source.
"""

import json
from pathlib import Path

import pytest

from allocator.model.zone import Zone
from berth.adopt.adopting import adopt
from berth.adopt.from_csv import add_vms
from berth.adopt.listing import Listing, read_fleet
from berth.adopt.nova_hosts import HostNames
from berth.cli.fleet.adopt import add_openstack
from berth.files import InputError
from schemas.model import Group, VmType
from tests.allocator.bench import Bench, size, vm
from tests.cli.support import berth, files
from tests.defrag.test_planner import move
from tests.streams.live import LiveZone

SAMPLES = Path(__file__).parent / "openstack"
HYPERVISORS, FLAVORS = SAMPLES / "hypervisors-2.46.json", SAMPLES / "flavors.json"
SERVICES = SAMPLES / "services.json"
MACHINES = "machine_id,cpu,memory_gib\na,4,16\nb,4,16\n"
VMS = """vm_id,cpu,memory_gib,machine_id,group,constraint
v1,3,1,a,g,apart:machine
v2,3,1,a,g,apart:machine
v3,1,1,b,,
"""


def from_csv(folder, zone, machines=MACHINES, vms=VMS):
    files(folder, machines=machines, vms=vms)
    _, listing = read_fleet(folder / "machines.csv", zone.name)
    add_vms(listing, zone, folder / "vms.csv")
    return adopt(zone, listing, None)


def from_openstack(zone, *servers, **given):
    """`given` are options of `berth adopt`."""
    files = {"hypervisors": HYPERVISORS, "services": SERVICES, "flavors": FLAVORS}
    unset = dict.fromkeys(("cpu_ratio", "memory_ratio", "reserve_cpu", "reserve_memory", "disk"))
    others = {"server_groups": (), "tenant": "default", "shared_storage": False}
    add_openstack(listing := Listing(), zone, servers, **files | unset | others | given)
    return adopt(zone, listing, None)


def kinds(report):
    return sorted((finding.kind, finding.subject) for finding in report.findings)


def servers_with(folder, **columns):
    server = {"ID": "s1", "Status": "ACTIVE", "Host": "cmp1", "Flavor": "m1.large", "Image ID": ""}
    server |= columns
    (folder / "servers.json").write_text(json.dumps([server]))
    return folder / "servers.json"


def test_flaws_are_taken_as_they_are_and_reported(tmp_path):
    report = from_csv(tmp_path, zone := Zone())
    assert (report.machines_adopted, report.vms_adopted) == (2, 3)
    flaws = {f.kind: (f.subject, f.detail) for f in report.findings if "new" not in f.kind}
    assert flaws == {
        "overfull": ("a", "its VMs use 6 cores, and it offers 4"),
        "broken_group": ("default/g", "apart:machine, with 2 VMs in 1 machine"),
    }
    assert all(vm.vm.needs is None for vm in zone.vms.values()), "machine_id became a pin"


def test_drift_is_reported_and_only_what_is_new_is_taken(tmp_path):
    from_csv(
        tmp_path,
        zone := Zone(),
        vms="vm_id,cpu,memory_gib,machine_id\nv1,1,1,a\nv2,1,1,a\nv3,1,1,b\n",
    )
    report = from_csv(
        tmp_path,
        zone,
        "machine_id,cpu,memory_gib\na,8,16\nc,4,16\n",
        "vm_id,cpu,memory_gib,machine_id\nv1,2,1,a\nv2,1,1,c\nv4,1,1,c\nv5,1,1,typo\nv6,1,1,\n",
    )
    assert kinds(report) == [
        *(("left_out", "default/v6"), ("machine_changed", "a"), ("machine_gone", "b")),
        *(("machine_new", "c"), ("refused", "default/v5"), ("vm_elsewhere", "default/v2")),
        *(("vm_gone", "default/v3"), ("vm_new", "default/v4"), ("vm_new", "default/v5")),
        ("vm_resized", "default/v1"),
    ]
    now = {v.vm.vm_id: (v.machine_id, v.vm.size.cpu_millis) for v in zone.vms.values()}
    assert now == {"v1": ("a", 1000), "v2": ("a", 1000), "v3": ("b", 1000), "v4": ("c", 1000)}


@pytest.mark.parametrize("end", "ab")
def test_either_end_of_a_move_is_no_drift(tmp_path, end):
    bench = Bench()
    bench.machine("a", 4, 16), bench.machine("b", 4, 16)
    bench.create(vm("v"))
    assert not move(bench, "v", "b").code
    vms = f"vm_id,tenant,cpu,memory_gib,machine_id\nv,t,1,1,{end}\n"
    assert kinds(from_csv(tmp_path, bench.zone, vms=vms)) == []


def test_a_machine_may_have_more_vms_than_a_record_holds(tmp_path):
    vms = "vm_id,cpu,memory_gib,machine_id\n" + "".join(
        f"v{n},0.001,0.001,a\n" for n in range(1001)
    )
    assert from_csv(tmp_path, Zone(), vms=vms).vms_adopted == 1001


@pytest.mark.parametrize("catalog", [[], ["other"], ["db"]])
def test_a_vm_keeps_its_type_and_its_size_whatever_the_catalog_has(tmp_path, catalog):
    zone = Zone()
    zone.types = {name: VmType(name, size(1, 1), None, "stay", False) for name in catalog}
    from_csv(tmp_path, zone, vms="vm_id,type,cpu,memory_gib,machine_id\nv,db,2,3,a\n")
    adopted = zone.vms["default/v"].vm
    assert (adopted.type, adopted.size) == ("db", size(2, 3))
    terms = ("stay", False) if "db" in catalog else ("restart", True)
    assert (adopted.failure_action, adopted.may_move) == terms


def test_a_type_with_no_size_must_be_in_the_catalog(tmp_path):
    with pytest.raises(InputError, match="line 2: the catalog lacks the type 'db'"):
        from_csv(tmp_path, Zone(), vms="vm_id,type,machine_id\nv,db,a\n")


def test_other_zones_and_vms_that_have_ended_are_left_out(tmp_path):
    machines = "machine_id,zone,cpu,memory_gib\na,z1,4,16\nb,z2,4,16\n"
    vms = "vm_id,cpu,memory_gib,machine_id,start,end\nv1,1,1,a,0,5\nv2,1,1,a,5,9\nv3,1,1,b,0,\n"
    from_csv(tmp_path, zone := Zone("z1"), machines, vms)
    assert (list(zone.vms), list(zone.fleet.slot_of)) == (["default/v2"], ["a"])


@pytest.mark.parametrize("version", ["2.46", "2.100"])
def test_what_the_openstack_client_prints(version):
    servers, groups = (SAMPLES / f"{name}-{version}.json" for name in ("servers", "groups"))
    report = from_openstack(zone := Zone(), servers, server_groups=[groups], cpu_ratio="4")
    assert {key[-1]: (v.tenant, v.machine_id, v.vm.size) for key, v in zone.vms.items()} == {
        "1": ("p1", "cmp1.example.org", size(1, 2)),
        "2": ("p1", "cmp1.example.org", size(4, 8)),  # shut off, which holds its room
        "5": ("p1", "cmp3.example.org", size(4, 8)),
    }
    (members,) = zone.groups.members.values()
    assert members.group == Group("7c1d0a52-0000-4000-8000-00000000000a", "apart")
    assert zone.fleet.state_of("cmp3.example.org") == "unreachable"
    assert zone.fleet.machines.capacity[:, 0].tolist() == [32_000, 32 << 30]
    again = from_openstack(
        zone, servers, hypervisors=SAMPLES / "hypervisors-2.100.json", flavors=None
    )
    assert [kind for kind, _ in kinds(again)] == ["broken_group", "left_out", "left_out"]
    assert (report.vms_adopted, again.vms_adopted) == (3, 0)


@pytest.mark.parametrize(
    "columns, flavors",
    [
        ({"Flavor": "4"}, FLAVORS),
        ({"Flavor": "m1.large (4)"}, FLAVORS),
        ({"Flavor": {"id": "4"}}, FLAVORS),
        ({"Flavor": None, "Flavor Name": "", "Flavor ID": 4}, FLAVORS),
        ({"Flavor": {"original_name": "x", "vcpus": 4, "ram": 8192, "disk": 80}}, None),
        ({"Flavor": "of-the-catalog"}, None),
    ],
)
def test_each_form_of_a_flavor(tmp_path, columns, flavors):
    zone = Zone()
    zone.types["of-the-catalog"] = VmType("of-the-catalog", size(4, 8, disk=80))
    from_openstack(zone, servers_with(tmp_path, **columns), flavors=flavors)
    assert zone.vms["default/s1"].vm.size == size(4, 8)


@pytest.mark.parametrize("image, disk", [("ab12", 80), ("N/A (booted from volume)", 0), ("", 0)])
def test_a_root_disk_counts_on_a_machine_with_a_disk(tmp_path, image, disk):
    from_csv(
        tmp_path,
        zone := Zone(),
        "machine_id,cpu,memory_gib,disk_gib\ncmp1,8,32,500\n",
        "vm_id,type\n",
    )
    from_openstack(zone, servers_with(tmp_path, **{"Image ID": image}))
    assert zone.vms["default/s1"].vm.size == size(4, 8, disk=disk)
    assert "cmp1.example.org" not in zone.fleet.slot_of


def test_a_server_is_not_adopted_again_once_its_project_is_listed(tmp_path):
    from_openstack(zone := Zone(), servers_with(tmp_path))
    assert not kinds(from_openstack(zone, servers_with(tmp_path, **{"Project ID": "p1"})))
    unknown = from_openstack(zone, servers_with(tmp_path, Status="UNKNOWN", Host=None))
    assert kinds(unknown) == [("left_out", "default/s1")]


def test_a_short_name_matches_only_one_machine():
    names = HostNames(["a.east", "a.west", "b.east", "c", "10.0.0.1"])
    found = map(names.find, ["a", "a.east.org", "B", "b.west", "c.org", "10.0.0.2"])
    assert list(found) == ["a", "a.east", "b.east", "b.west", "c", "10.0.0.2"]


@pytest.mark.parametrize(
    "columns, hypervisors, cause",
    [
        ({"Flavor": "deleted"}, HYPERVISORS, "no size is known for the flavor 'deleted'"),
        ({"Flavor": ""}, HYPERVISORS, "2.46"),
        ({"Host": None}, HYPERVISORS, "administrator"),
        ({"Host": ["a"]}, HYPERVISORS, "entry 1: Host must be text"),
        ({}, SAMPLES / "hypervisors-2.100.json", "--os-compute-api-version 2.87"),
        ({}, FLAVORS, "lacks Hypervisor Hostname"),
        ({}, Path(__file__), "not JSON"),
    ],
)
def test_what_is_missing_is_named(tmp_path, columns, hypervisors, cause):
    with pytest.raises(InputError, match=cause):
        from_openstack(Zone(), servers_with(tmp_path, **columns), hypervisors=hypervisors)


@pytest.mark.kafka
def test_a_dry_run_and_a_repeat_send_nothing_and_the_audit_passes(kafka, prefix, tmp_path):
    where = (f"--bootstrap={kafka.bootstrap}", f"--prefix={prefix}", "--zone=z1")
    command = ("adopt", *where, *files(tmp_path, machines=MACHINES, vms=VMS))
    assert "Would adopt 2 machines and 3 VMs" in berth(*command, "--dry-run")
    with LiveZone(kafka.bootstrap, prefix, tmp_path) as zone:
        zone.start("agent", "reconciler")
        assert "Adopted 2 machines and 3 VMs" in berth(*command)
        again = berth(*command)
        assert "Adopted 0 machines and 0 VMs" in again and "a: its VMs use 6 cores" in again
        assert [getattr(e, "op", "") for e in zone.events()].count("adopt") == 2
        assert zone.client.create(vm("new")).vms[0].machine_id == "b"
        listed = ("--hypervisors", HYPERVISORS, "--servers", SAMPLES / "servers-2.100.json")
        listed += ("--flavors", FLAVORS, "--services", SERVICES)
        report = json.loads(berth("adopt", *where, *listed, "--json"))
        assert (report["machines_adopted"], report["vms_adopted"]) == (3, 3)
        berth("audit", *where)
