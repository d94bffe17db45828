"""The files here are small ones of the published schemas, not the traces themselves."""

import math
import sqlite3
from contextlib import closing

import pytest
from click.testing import CliRunner

from berth.analysis.trace import load_trace
from berth.cli.analysis.importing import import_trace
from berth.files import InputError
from berth.importers import import_alibaba_gpu, import_azure_packing
from schemas.units import GIB

# id, vmTypeId, machineId, core, memory, hdd, ssd, nic
TYPES = [
    (1, 10, 0, 0.5, 0.25, None, 0.1, 0.05),
    (2, 10, 1, 1 / 3, 0.2, 0.1, 0.1, 0.05),
    (3, 11, 1, 1.0, 0.9, 0, 0, 0),
    (4, 12, 2, 0.25, 0.75, 0, 0, 0),
]
# vmId, tenantId, vmTypeId, priority, starttime, endtime
VMS = [
    (1, 7, 10, 0, -3.5, None),
    (2, 7, 10, 1, 0.5, 2.5),
    (3, 8, 11, 0, 1.0, 1.25),
    (4, 9, 12, 0, 0.25, 90),
    (5, 7, 10, 0, 0.5, 2.5),
]
NODES = """sn,cpu_milli,memory_mib,gpu,model
n0,32000,262144,0,
n1,128000,786432,8,G3
n2,96000,786432,8,V100M32
n3,96000,786432,2,T4
"""
PODS = """\
name,cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec,qos,pod_phase,creation_time,deletion_time,scheduled_time
p0,88000,327680,8,1000,,Burstable,Succeeded,100,900,100
p1,4000,15258,1,220,nan,BE,Pending,200,300,
p2,16000,32768,1,1000,V100M16|V100M32,LS,Running,250,400,255
p3,500,512,0,0,,BE,Failed,260,,260
"""


def azure_file(folder, types=TYPES, vms=VMS):
    path = folder / "trace #1?.sqlite"
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("CREATE TABLE vmType (id, vmTypeId, machineId, core, memory, hdd, ssd, nic)")
        db.execute("CREATE TABLE vm (vmId, tenantId, vmTypeId, priority, starttime, endtime)")
        db.executemany("INSERT INTO vmType VALUES (?, ?, ?, ?, ?, ?, ?, ?)", types)
        db.executemany("INSERT INTO vm VALUES (?, ?, ?, ?, ?, ?)", vms)
    return path


def alibaba_files(folder, nodes=NODES, pods=PODS):
    (folder / "nodes.csv").write_text(nodes)
    (folder / "pods.csv").write_text(pods)
    return folder / "nodes.csv", folder / "pods.csv"


def imported(out, *arguments):
    result = CliRunner().invoke(import_trace, [*map(str, arguments), "--out", str(out)])
    assert result.exit_code == 0, result.exception
    return load_trace(out / "machines.csv", out / "vms.csv")


def test_azure_days_become_seconds_and_low_priority_stays_low(tmp_path):
    vms = imported(tmp_path / "out", "azure-packing", azure_file(tmp_path)).vms
    assert vms.vm_ids == ["v1", "v4", "v2", "v5", "v3"]
    assert vms.starts.tolist() == [0, 21600, 43200, 43200, 86400]
    assert vms.ends.tolist() == [math.inf, 90 * 86400, 216000, 216000, 108000]
    assert [profile.priority for profile in vms.profiles] == [0, 0, -1, 0, 0]


def test_azure_types_go_to_the_kind_that_runs_most_vms_and_the_fleet_holds_the_peak(tmp_path):
    trace = imported(tmp_path / "out", "azure-packing", azure_file(tmp_path), "--spare", 0)
    assert [machine.cluster for machine in trace.machines["azure"]] == ["kind1", "kind1", "kind2"]
    third = trace.vms.profiles[0]
    assert (third.size.cpu_millis, third.size.memory_bytes) == (33_333, 20 * GIB)
    assert {amount.name: amount.millis for amount in third.size.custom} == {
        "hdd": 10_000,
        "nic": 5000,
    }
    assert third.needs.requires == trace.machines["azure"][0].labels


def test_one_azure_kind_keeps_only_its_vms_at_its_sizes(tmp_path):
    trace = import_azure_packing(azure_file(tmp_path), kind=0)
    assert [profile.size.cpu_millis for profile in trace.vms.profiles] == [50_000] * 3
    with pytest.raises(InputError, match="machineId 9; the trace has 0, 1, 2"):
        import_azure_packing(tmp_path / "trace #1?.sqlite", kind=9)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ((6, 1, 99, 0, 0, 1), "vmTypeId 99 is not in the table vmType"),
        ((6, 1, 10, 5, 0, 1), "vmId 6: priority must be 0 or 1"),
        ((6, 1, 10, 0, 2, 1), "vmId 6: endtime 1 is before starttime 2"),
        ((6, 1, 10, 0, None, 1), "vmId 6: starttime must be a number"),
        ((5, 1, 10, 0, 0, 1), "vmId 5 occurs twice"),
    ],
)
def test_a_bad_azure_row_is_named(tmp_path, row, cause):
    with pytest.raises(InputError, match=cause):
        import_azure_packing(azure_file(tmp_path, vms=[*VMS, row]))


def test_a_file_that_is_no_azure_trace_is_refused(tmp_path):
    with pytest.raises(InputError, match="not an Azure packing trace"):
        import_azure_packing(alibaba_files(tmp_path)[1])


def test_alibaba_pods_keep_shares_of_gpus_and_their_choice_of_models(tmp_path):
    nodes, pods = alibaba_files(tmp_path)
    trace = imported(tmp_path / "out", "alibaba-gpu", "--nodes", nodes, "--pods", pods)
    machines, profiles = trace.machines["alibaba"], trace.vms.profiles
    assert [machine.capacity.gpu_millis for machine in machines] == [0, 8000, 8000, 2000]
    assert machines[0].capacity.memory_bytes == 256 * GIB
    assert [profile.size.gpu_millis for profile in profiles] == [8000, 220, 1000, 0]
    assert profiles[1].size.memory_bytes == 15258 << 20
    assert profiles[1].needs is None
    assert profiles[2].needs.forbids == ("gpu_model=G3", "gpu_model=T4")
    assert trace.vms.ends.tolist() == [900, 300, 400, math.inf]


def test_alibaba_pods_without_times_run_for_ever(tmp_path):
    pods = "name,cpu_milli,memory_mib,num_gpu,gpu_milli\np0,1000,1024,2,1000\n"
    vms = import_alibaba_gpu(*alibaba_files(tmp_path, pods=pods)).vms
    assert (vms.starts[0], vms.ends[0]) == (0, math.inf)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("p0,1,1,0,0,,BE,Failed,1,2,1", "line 6: name 'p0' is also on line 2"),
        ("p9,-1,1,0,0,,BE,Failed,1,2,1", "line 6: cpu_milli must be zero or more"),
        ("p9,1,1,0,0,,BE,Failed,5,2,1", "line 6: deletion_time is before"),
    ],
)
def test_a_bad_alibaba_row_is_named(tmp_path, row, cause):
    with pytest.raises(InputError, match=cause):
        import_alibaba_gpu(*alibaba_files(tmp_path, pods=f"{PODS}{row}\n"))


def test_an_import_replaces_no_file_unasked(tmp_path):
    (tmp_path / "vms.csv").write_text("mine")
    arguments = ["azure-packing", str(azure_file(tmp_path)), "--out", str(tmp_path)]
    assert "--force" in str(CliRunner().invoke(import_trace, arguments).exception)
    assert (tmp_path / "vms.csv").read_text() == "mine"
