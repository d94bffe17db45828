import zipfile

import pytest

from berth.importers.rvtools import workbook as workbooks
from schemas.metadata import dict_of
from schemas.model import Resources
from schemas.units import GIB
from tests.allocator.bench import Bench
from tests.cli.support import berth
from tests.importing.support import Imported
from tests.importing.vsphere import HOSTS, VMS, host, sheets, vm, workbook


@pytest.fixture
def imported(tmp_path):
    def run(*options, **content):
        return Imported(tmp_path / "out", "rvtools", sheets(tmp_path / "in", **content), *options)

    return run


def without(rows, *titles):
    return [{title: cell for title, cell in row.items() if title not in titles} for row in rows]


def renamed(rows, titles):
    return [{titles.get(title, title): cell for title, cell in row.items()} for row in rows]


def test_adopt_shadow_and_compare_take_a_workbook_and_every_vm_is_accounted_for(tmp_path):
    result = Imported(tmp_path / "out", "rvtools", workbook(tmp_path / "export.xlsx"))
    result.check_all_three_take_it()
    assert result.states == {"esx1": "enabled", "esx2": "enabled", "esx3": "cordoned"}
    esx1 = result.machines["esx1"]
    assert esx1.capacity == Resources(16000, 262015 << 20)
    assert [node.cpu_millis for node in esx1.numa_nodes] == [8000, 8000]
    assert (esx1.cpu_overcommit_percent, esx1.memory_overcommit_percent) == (200, 100)
    assert result.vms["vm-2"].size == Resources(12000, 16 * GIB)
    assert dict_of(result.vms["vm-2"].metadata) == {"name": "=Büro;+1"}
    assert [name for name, each in result.vms.items() if each.stopped] == ["vm-4", "vm-5"]
    assert result.left_out.keys() == {"app-6", "app-7"} and len(result.vms) == 5
    assert "Templates, which hold no room: 1 (app-6)" in result.printed


def test_a_failover_leaves_a_vm_off_and_spares_a_host_in_maintenance_and_other_clusters(imported):
    zone, _ = imported(hosts=[host("esx0", "Test"), *HOSTS, host("esx4")]).adopted()
    Bench(zone=zone).inventory("fenced", "esx2")
    suspended = zone.vms["default/vm-5"]
    assert suspended.machine_id in ("esx1", "esx4") and suspended.vm.stopped


def spelt(true, false, mark):
    def cell(value):
        if isinstance(value, bool):
            return true if value else false
        return f"{value:,}".replace(",", mark) if isinstance(value, int) else value

    return cell


OWN_NAMES = {"VI SDK Server": "{}VISDKServer", "Datacenter": "{}Datacenter", "Cluster": "{}Cluster"}
OWN_HOSTS = {title: name.format("vHost") for title, name in OWN_NAMES.items()} | {
    **{"Host": "vHostName", "# CPU": "vHostNumCpu", "# Cores": "vHostNumCpuCores"},
    **{"# Memory": "vHostMemorySize", "in Maintenance Mode": "vHostinMaintenanceMode"},
}
OWN_VMS = {title: f"vInfo{title}" for title in ("Powerstate", "Template", "CPUs", "Memory", "Host")}
OWN_VMS |= {"VM": "vInfoVMName", "VM ID": "vInfoObjectID"}


@pytest.mark.parametrize(
    "form",
    [
        {"cell": spelt("TRUE", "FALSE", ","), "encoding": "utf-8-sig"},
        {"cell": spelt("WAHR", "FALSCH", "."), "delimiter": ";", "encoding": "cp1252"},
        {"cell": spelt("Vrai", "Faux", "\u00a0"), "delimiter": "\t", "encoding": "utf-16"},
        {"hosts": renamed(HOSTS, OWN_HOSTS), "vms": renamed(VMS, OWN_VMS)},
        {"hosts": without(HOSTS, "# Cores", "in Maintenance Mode", "VI SDK Server")},
    ],
)
def test_sheets_as_people_save_them_give_what_the_workbook_gives(imported, tmp_path, form):
    expected = Imported(tmp_path / "expected", "rvtools", workbook(tmp_path / "export.xlsx"))
    result = imported(**form)
    assert (result.machines, result.states) == (expected.machines, expected.states)
    assert (result.vms, result.left_out) == (expected.vms, expected.left_out)


def test_loose_sheets_are_known_by_name_or_by_header(tmp_path):
    folder = sheets(tmp_path / "in", vCPU=[{"VM": "app-1", "CPUs": 4}])
    (folder / "RVTools_tabvHost.csv").rename(folder / "esx.csv")
    result = Imported(tmp_path / "out", "rvtools", *folder.iterdir())
    assert (len(result.machines), len(result.vms)) == (3, 5)


def test_names_that_repeat_across_datacenters_and_vcenters_stay_apart(tmp_path):
    other = {"VI SDK Server": "vc2"}
    first = workbook(tmp_path / "a.xlsx", [host("esx1"), host("esx2", Datacenter="Oslo")], [vm(1)])
    second = sheets(tmp_path / "b", [host("esx1", **other)], [vm(1, **other)])
    result = Imported(tmp_path / "out", "rvtools", first, second)
    assert {name: machine.cluster for name, machine in result.machines.items()} == {
        "vc1/esx1": "vc1/Köln/Prod",
        "esx2": "Oslo/Prod",
        "vc2/esx1": "vc2/Köln/Prod",
    }
    assert result.shadowed() == {"vc1/vm-1": "vc1/esx1", "vc2/vm-1": "vc2/esx1"}


def test_vms_that_may_not_be_able_to_run_elsewhere_stay(imported):
    result = imported(
        hosts=[host("esx1", "A, B"), host("alone", None), host("lost")],
        vms=[
            vm(1, Path="[san] a/a.vmx"),
            vm(2, Path="[ssd 1] b/b.vmx"),
            vm(3, "alone"),
            vm(4, **{"Connection state": "orphaned"}),
            vm(5, **{"Cluster rule(s)": "VM Host", "Cluster rule name(s)": "licence"}),
            vm(6, **{"HA Restart Priority": "disabled"}),
            vm(7, "lost", **{"Connection state": "disconnected"}),
        ],
        vDatastore=[
            {"Name": "san", "# Hosts": 2, "Hosts": "esx1, lost"},
            {"Name": "ssd 1", "# Hosts": 1, "Hosts": "esx1"},
        ],
    )
    assert result.noted("stay on") == {f"app-{n}" for n in (2, 3, 4, 5)}
    assert [each.migratable for each in result.vms.values()] == [None, *[False] * 4, None, None]
    assert [each.on_failure for each in result.vms.values()] == [None, *["stay"] * 5, None]
    assert result.states["lost"] == "unreachable" and result.adopted()[1] == []


def test_drs_rules_become_groups(imported):
    rule = {"Cluster rule(s)": "Anti Affinity", "Cluster rule name(s)": "DCs, apart"}
    chosen = imported(vms=[vm(1, **rule), vm(2, "esx2", **rule)]).shadowed()
    assert sorted(chosen.values()) == ["esx1", "esx2"]


def test_options(imported):
    result = imported(
        *("--cpu-ratio", "1", "--memory-ratio", "1.25", "--reserve-memory", "8Gi"),
        *("--running-only", "--across-clusters", "--tenant", "it", "--zone", "z1"),
    )
    esx1 = result.machines["esx1"]
    assert (esx1.memory_overcommit_percent, esx1.reserve.memory_bytes) == (125, 8 * GIB)
    assert result.tenants == dict.fromkeys(("vm-1", "vm-2", "vm-3"), "it")
    assert {"app-4", "app-5"} < result.left_out.keys() and not result.vms["vm-1"].needs.requires
    assert result.noted("Overfull") == {"esx1"} and result.adopted()[1] == [("overfull", "esx1")]


def test_a_unit_settles_a_doubt_and_a_stray_vm_is_counted(imported):
    result = imported(vms=[vm(1, Memory="16 GiB"), vm(2, "other"), vm(3, None)])
    assert result.vms["vm-1"].size.memory_bytes == 16 * GIB
    assert list(result.left_out.values()) == [
        *("VMs on a host that vHost lacks", "VMs that are on, but name no host")
    ]


def test_a_host_that_counts_more_vms_than_are_listed_is_noted(imported):
    hosts = [host(name, **{"# VMs": 1, "# VMs total": 9}) for name in ("esx1", "esx2")]
    assert imported(hosts=hosts, vms=[vm(1)]).noted("vInfo lacks") == {"esx2"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"hosts": without(HOSTS, "# Cores", "Cores per CPU")}, "# CPU counts sockets"),
        ({"hosts": [host("esx1", **{"# CPU": 16})]}, "line 2: # Cores is 16, which does not fit"),
        ({"hosts": [host("esx1", **{"# Memory": 256})]}, "'256' does not look like MiB"),
        ({"hosts": [host("esx1", **{"# Memory": 256 * GIB})]}, "does not look like MiB"),
        ({"hosts": [host("esx1", **{"in Maintenance Mode": "soon"})]}, "true or false"),
        ({"hosts": [host("esx1"), host("ESX1")]}, "line 3: the host"),
        ({"hosts": [host("other")]}, "vHost lacks 'esx1' and every other"),
        ({"hosts": [host(None)]}, "Host is empty"),
        ({"vms": renamed(VMS, {"Memory": "Memory GB"})}, "lacks 'Memory'"),
        ({"vms": without(VMS, "Powerstate")}, "lacks 'Powerstate'"),
        ({"vms": [vm(1, Powerstate=None)]}, "Powerstate must be"),
        ({"vms": [vm(1, Memory=16), vm(2, Memory=8)]}, "'16' does not look like MiB"),
        ({"vms": [vm(1, Memory=None)]}, "Memory has no value"),
        ({"vms": [vm(1, CPUs=2.5)]}, "is no likely count"),
        ({"vms": [vm(1, Annotation=""), {}, vm(1)]}, "line 4: the VM 'vm-1' is also in"),
    ],
)
@pytest.mark.parametrize("save", [sheets, workbook])
def test_what_is_in_doubt_is_refused_and_nothing_is_written(tmp_path, save, content, cause):
    export = save(tmp_path / "export.xlsx", **{"vms": VMS[:3]} | content)
    assert cause in berth("import", "rvtools", export, "--out", tmp_path / "out", exits=2)
    assert not (tmp_path / "out").exists()


def test_a_workbook_that_is_damaged_or_too_large_is_refused(tmp_path, monkeypatch):
    path = workbook(tmp_path / "export.xlsx")
    command = ["import", "rvtools", path, "--out", tmp_path / "out"]
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("padding", bytes(2 << 20))
    monkeypatch.setattr(workbooks, "MAX_UNPACKED_BYTES", 1 << 20)
    assert "unpacks to more than the limit of 1 MiB" in berth(*command, exits=2)
    path.write_bytes(path.read_bytes()[:2000])
    assert "cannot be read as a workbook" in berth(*command, exits=2)


def test_no_file_is_replaced_unasked_and_no_input_ever(tmp_path):
    folder = sheets(tmp_path / "in")
    source = (folder / "RVTools_tabvInfo.csv").rename(folder / "vms.csv")
    command = ["import", "rvtools", source, folder / "RVTools_tabvHost.csv", "--out"]
    assert "another folder" in berth(*command, folder, "--force", exits=2)
    berth(*command, tmp_path / "out")
    assert "--force" in berth(*command, tmp_path / "out", exits=2)
    assert "5 VMs" in berth(*command, tmp_path / "out", "--force")
    assert "no sheet vHost" in berth(*command[:3], "--out", tmp_path / "other", exits=2)
