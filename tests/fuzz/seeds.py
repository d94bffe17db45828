"""Sound inputs, from which the fuzzer starts."""

from schemas.inputs import Adoptee, ConfigChange, InventoryChange, Request, VmRef
from schemas.jobs import JobRequest, JobSpec, StageSpec, TaskSpec
from schemas.ledger import Held, LedgerRecord, Position, Verdict, VmChange
from schemas.model import Amount, Group, Machine, Needs, Quota, Resources, Vm, VmType, Window
from schemas.reservations import Reservation

_SIZE = Resources(1000, 2**30, custom=(Amount("fpga", 5),))
_VM = Vm("v", _SIZE, "", Needs(("ssd",), image="é"), (Group("g", "spread", "rack"),), 1.5, "wait")
_CREATE = Request("create", "r", "t", (_VM, Vm("w", type="small")), -1, 2.5)
_MACHINE = Machine("m", _SIZE, labels=("ssd",), reserve=Resources(1))
_PLACED = VmChange("placed", "t", _VM, "m", "", "r", 0, 1, 1.7e9)
_EVENTS = (Verdict("t", "r", "create", "placed", _CREATE), _PLACED, Held("t", "r", ()))

RECORDS = (
    _CREATE,
    Request("reserve", "r", reservation=Reservation("a", 2, None, 2e9, _SIZE, ends_vms=True)),
    Request("create", "r", vms=(Vm("v", reservation="a"),)),
    Request("route", "r", zones=("a", "b")),
    InventoryChange("adopt", "r", machine=_MACHINE, adoptees=(Adoptee("t", _VM),)),
    InventoryChange("maintenance", "r", "m", windows=(Window(1.0, 2.0),)),
    InventoryChange("started", "r", "m", vm=VmRef("t", "v", 1)),
    ConfigChange("put_type", "r", vm_type=VmType("small", _SIZE)),
    ConfigChange("put_quota", "r", quota=Quota("t", 5)),
    ConfigChange("put_setting", "r", "start_attempts", value="2"),
    LedgerRecord(0, 1.7e9, _EVENTS, (Position("requests", 0, 0),)),
    JobRequest("j", JobSpec("j", (StageSpec("s", tasks=(TaskSpec(command=("true",)),)),))),
)

POLICY = """
seed = 7  # a.b
request_id_seconds = 1.5e3
cluster_preferences = [{ rule = "emptier", buckets = 3 }]
[[validators]]
rule = '''x'''
options.a."b.c".d = \"\"\"\\"\"\"\"
"""

TABLES = {
    "machines": "machine_id,cluster,rack,cpu,memory_gib,labels,resource:fpga,cpu_overcommit\n"
    "m1,c,r,8,32,ssd;big,2,1.5\nm2,c,r,8,32,,,\n",
    "types": "vm_type,cpu,memory_gib,on_failure\nsmall,1,0.5,stay\n",
    "vms": "vm_id,tenant,request_id,type,cpu,memory_gib,start,end,priority,group,constraint\n"
    'v1,t,r,,2,4,0,60,-1,g,apart:rack\nv2,t,r,,2,4,0,,-1,g,apart:rack\n"v3",u,,small,,,5,never,,,\n',
    "changes": "time,change,machine_id,vm_id,start,end\n"
    "1,cordon,m1,,,\n2,move,m2,v1,,\n3,maintenance,m2,,10,20\n",
    "edits": "vm_id,time,edit,cpu,memory_gib,allow_move\nv1,9,resize,4,8,true\nv2,9,cancel,,,\n",
    "reservations": "reservation_id,tenant,type,cpu,memory_gib,count,time,start,end,ends_vms\n"
    "a,t,,2,4,3,0,10,1h,yes\nb,u,small,,,1,,,2031-03-01,\n",
    "quotas": "tenant;vms;cpu;memory_gib\nt;5;1,5;none\n*;1;2;3\n",
}

JOB = """
guaranteed_cpu = 4
[[stages]]
name = "a"
tasks = 2
seconds = 0.5
command = ["echo", "{index}"]
[[stages]]
name = "b"
memory_gib = 0.25
after = ["a"]
"""

_USAGE = {"machines_in_use": 2, "packing_density": 0.5}
_MOVE = {"tenant": "t", "vm_id": "v", "generation": 1, "source": "a", "destination": "b"}
_TASKS = [
    {"id": "a_1", "outputFiles": ["f"]},
    {"id": "b_1", "parents": ["a_1"], "inputFiles": ["f"]},
]
_RUNS = [{"id": "a_1", "runtimeInSeconds": 1.5, "coreCount": 2, "memoryInBytes": 1e9}]
_WORKFLOW = {
    "specification": {"tasks": _TASKS, "files": [{"id": "f", "sizeInBytes": 10}]},
    "execution": {"tasks": _RUNS},
}
_FLAVOR = {"ID": "1", "Name": "small", "VCPUs": 1, "RAM": 512, "Disk": 1, "Swap": ""}

DOCUMENTS = (
    {"schemaVersion": "1.5", "workflow": _WORKFLOW},
    {"zone": "z", "vms": 1, "before": _USAGE, "after": _USAGE, "fewest_machines": 1}
    | {"moves": [_MOVE | {"serves": "a"}], "emptied": ["a"], "goal_met": True},
    [{"Hypervisor Hostname": "h", "State": "up", "vCPUs": 8, "Memory MB": 1024}],
    [{"Host": "h", "Binary": "nova-compute", "Status": "enabled", "State": "up"}],
    [{"ID": "s", "Status": "ACTIVE", "Host": "h", "Project ID": "p", "Flavor": _FLAVOR}],
    [_FLAVOR],
    [{"ID": "g", "Policy": "soft-affinity", "Members": ["s"]}],
)
"""One for each reader, in the order of `targets.DOCUMENT_READERS`."""
