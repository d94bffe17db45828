"""What Nova's listings leave out, cut short or get wrong."""

import json
from itertools import count

import pytest

from allocator.model.zone import Zone
from berth.files import InputError
from tests.adoption.test_adopt import from_openstack, kinds
from tests.allocator.bench import Bench, size, vm

FLAVOR = {"ID": "f1", "Name": "large", "VCPUs": 4, "RAM": 8192, "Disk": 80, "Ephemeral": 0}
BY_NAME = {"Flavor ID": None, "Flavor": "large"}


def server(name="s1", host="a", **columns):
    usual = {"ID": name, "Status": "ACTIVE", "Host": host, "Flavor ID": "f1", "Project ID": "t"}
    return usual | {"Image ID": "N/A (booted from volume)", "Power State": 1} | columns


def hypervisor(name, used=None, **columns):
    """`used` is in cores, and in MiB beyond Nova's usual reserve."""
    usual = {"Hypervisor Hostname": name, "State": "up", "vCPUs": 16, "Memory MB": 65536}
    counts = {"vCPUs Used": used[0], "Memory MB Used": used[1] + 512} if used else {}
    return usual | counts | columns


def service(host, status="enabled"):
    return {"Binary": "nova-compute", "Host": host, "Status": status, "State": "up"}


@pytest.fixture
def adopt(tmp_path):
    """Adopts into `adopt.zone`. An option that is a list is written to a file."""
    numbers = count()

    def written(rows):
        (path := tmp_path / f"{next(numbers)}.json").write_text(json.dumps(rows))
        return path

    def adopt(*servers, groups=(), **given):
        usual = {"hypervisors": [*map(hypervisor, "ab")], "services": [*map(service, "ab")]}
        given = usual | {"flavors": [FLAVOR]} | given
        given = {name: written(v) if isinstance(v, list) else v for name, v in given.items()}
        parts = [*map(written, groups)]
        return from_openstack(adopt.zone, *map(written, servers), server_groups=parts, **given)

    adopt.zone = Zone()
    return adopt


def refusals(report):
    return {f.subject: f.detail for f in report.findings if f.kind == "refused"}


@pytest.mark.parametrize(
    "status, power, is_stopped",
    [
        *((status, 1, True) for status in ("SHUTOFF", "SUSPENDED", "PAUSED", "SHELVED")),
        *(("SOFT_DELETED", 4, True), ("VERIFY_RESIZE", "Shutdown", True), ("ERROR", 0, True)),
        *(("ERROR", "Running", False), ("ACTIVE", 1, False), ("BUILD", 0, False)),
    ],
)
def test_a_server_that_is_off_stays_off_through_a_failover(adopt, status, power, is_stopped):
    adopt([server(Status=status, **{"Power State": power})])
    Bench(zone=adopt.zone).inventory("fenced", "a")
    moved = adopt.zone.vms["t/s1"]
    assert (moved.machine_id, moved.vm.stopped) == ("b", is_stopped)


def test_a_server_that_was_switched_off_since_is_drift(adopt):
    adopt([server()])
    assert kinds(adopt([server(Status="SHUTOFF")])) == [("vm_switched", "t/s1")]


@pytest.mark.parametrize(
    "image, flavor, options, gib",
    [
        ("ab12", {}, {}, 80),
        ("ab12", {"Disk": 0}, {}, 1),
        ("ab12", {}, {"disk": "2Ti"}, 80),
        ("ab12", {"Ephemeral": 10}, {"shared_storage": True}, 0),
        ("", {}, {}, 0),
        ("", {"Ephemeral": 10, "Swap": 1024}, {}, 11),
    ],
)
def test_only_a_server_with_a_local_disk_stays_with_it(adopt, image, flavor, options, gib):
    listing = [server(**{"Image ID": image})]
    report = adopt(listing, flavors=[FLAVOR | flavor], **options)
    assert (("disk_unknown", "a") in kinds(report)) == bool(gib and not options)
    assert not kinds(adopt(listing, flavors=[FLAVOR | flavor], **options))
    Bench(zone=adopt.zone).inventory("fenced", "a")
    adopted = adopt.zone.vms["t/s1"]
    assert (adopted.vm.size, adopted.machine_id) == (size(4, 8, disk=gib), "a" if gib else "b")


def test_a_disabled_host_takes_no_vm(adopt):
    adopt([server()], services=[service("a", "disabled"), service("b.example.org")])
    assert Bench(zone=adopt.zone).create(vm("new")).vms[0].machine_id == "b"
    report = adopt([server()], services=[service("a"), service("b", "disabled")])
    assert [f.detail for f in report.findings if f.kind == "machine_changed"] == [
        "cordoned in the zone, listed as enabled",
        "enabled in the zone, listed as disabled",
    ]


def test_a_host_that_may_be_disabled_is_cordoned(adopt):
    assert ("status_unknown", "b") in kinds(adopt([server()], services=None))
    assert {adopt.zone.fleet.state_of(name) for name in "ab"} == {"cordoned"}


def test_a_listing_that_nova_may_have_cut_stops_the_command(adopt):
    page = [{"ID": f"g{n}", "Policy": "affinity", "Members": []} for n in range(1000)]
    for parts in ([page], [page, page]):  # a client may ignore --offset
        with pytest.raises(InputError, match="just 1,000 groups, which is where Nova cuts"):
            adopt([server()], groups=parts)
    with pytest.raises(InputError, match="just 1,000 servers"):
        adopt([server(f"s{n}") for n in range(1000)])
    adopt([server()], groups=[page, [{"ID": "last", "Policy": "affinity", "Members": ["s1"]}]])
    assert adopt.zone.vms["t/s1"].vm.groups[0].name == "last"


def test_a_new_flavor_under_an_old_name_does_not_size_old_servers(adopt):
    with pytest.raises(InputError, match="no size is known for the flavor 'f0'"):
        adopt([server(**{"Flavor ID": "f0", "Flavor Name": "large"})])


@pytest.mark.parametrize(
    "columns, used, cause",
    [
        (BY_NAME, None, "only the name of their flavor"),
        (BY_NAME, (2, 4096), "Nova counts 2 cores in use, and the listed servers have 4"),
        ({}, (4, 16384), "--reserve-memory"),
        ({}, (8, 8192), "soft-deleted"),
    ],
)
def test_a_host_whose_servers_may_be_wrong_is_left_out(adopt, columns, used, cause):
    listing = [server(**columns), server("s2", "b", **BY_NAME)]
    report = adopt(listing, hypervisors=[hypervisor("a", used), hypervisor("b", (4, 8192))])
    assert cause in refusals(report)["a"]
    assert (list(adopt.zone.fleet.slot_of), list(adopt.zone.vms)) == (["b"], ["t/s2"])


def test_soft_deleted_servers_and_the_reserve_account_for_what_nova_counts(adopt):
    hosts = [hypervisor("a", (10, 16384 + 3584)), hypervisor("b", (9, 0), State="down")]
    parts = [server()], [server("s2", Status="SOFT_DELETED")]
    assert not refusals(adopt(*parts, hypervisors=hosts, reserve_cpu="2", reserve_memory="4Gi"))
    assert Bench(zone=adopt.zone).free_cores("a") == 6


def test_a_host_with_only_dedicated_cores_is_called_that(adopt):
    with pytest.raises(InputError, match=r"0 vCPUs.*dedicated cores.*--machines") as error:
        adopt([server()], hypervisors=[hypervisor("a", (4, 8192), vCPUs=0)])
    assert "2.87" not in str(error.value) and "Memory" not in str(error.value)
