import pytest

from berth.analysis.trace import load_trace
from berth.files import InputError, read_vms, write_vms
from schemas.inputs import Request, VmRef
from schemas.validation import MAX_SECONDS, MAX_VMS, check

ONE_ZONE = "machine_id,cpu,memory_gib\nm1,8,32\n"
TWO_ZONES = "machine_id,region,zone,cpu,memory_gib\nm1,eu,z1,8,32\nm1,eu,z2,8,32\nm2,eu,z2,8,32\n"
WIDE = "time,machine_id,change,vm_id,tenant,start,end\n"
TYPES = "vm_type,cpu,memory_gib\nsmall,1,1\n"


def with_header(changes):
    return changes if changes.startswith("time") else f"time,machine_id,change\n{changes}"


@pytest.fixture
def load(save):
    def load_rows(columns, *rows, machines=ONE_ZONE, changes=None, types=None, **options):
        vms = "\n".join([f"cpu,memory_gib,vm_id,{columns}", *(f"1,1,{row}" for row in rows)])
        return load_trace(
            save(machines, "machines.csv"),
            save(vms, "vms.csv"),
            changes and save(with_header(changes), "changes.csv"),
            types=types and save(types, "types.csv"),
            **options,
        )

    return load_rows


def story(trace):
    def subject(record):
        if isinstance(record, Request):
            return "+".join(vm.vm_id for vm in record.vms)
        return record.machine_id

    return [f"{step.time:g} {step.record.op} {subject(step.record)}" for step in trace.steps()]


def test_at_equal_times_come_ends_changes_starts_and_then_ends_of_those_just_started(load):
    rows = ("brief,10,10", "z,10,", "old,,10", "a,10,20", "older,-5,10")
    trace = load("start,end", *rows, changes="15,m1,enable\n10,m1,drain\n10,m1,cordon")
    assert story(trace) == [
        *("-5 create older", "0 create old", "10 delete old", "10 delete older"),
        *("10 drain m1", "10 cordon m1", "10 create brief", "10 create z", "10 create a"),
        *("10 delete brief", "15 enable m1", "20 delete a"),
    ]
    assert (len(trace), trace.vm_count, trace.first_start, trace.last_start) == (12, 5, -5, 10)


def test_a_tenants_rows_with_one_request_id_are_one_create(load):
    trace = load("tenant,request_id,end", "a,t,r,5", "b,u,r,", "c,,,", "d,t,r,7")
    assert story(trace) == ["0 create a+d", "0 create b", "0 create c", "5 delete a", "7 delete d"]
    assert [step.record.tenant for step in trace.steps()] == ["t", "u", "default", "t", "t"]


def test_made_up_request_ids_are_valid_and_never_collide(load):
    long_ids = (f"{'x' * 254}{last},,1" for last in "yz")
    trace = load(
        "request_id,end", "a,,1", "b,create:a,1", "c,delete:a,1", "d,create2:a,", *long_ids
    )
    requests = [step.record for step in trace.steps()]
    for request in requests:
        check(request)
    assert len({request.request_id for request in requests}) == len(requests) == 11


def test_the_end_is_hidden_unless_lifetimes_are_known(load):
    def lifetimes(**options):
        steps = load("start,end,lifetime_seconds", "a,5,65,", "b,5,,9", **options).steps()
        return [s.record.vms[0].lifetime_seconds for s in steps if s.record.op == "create"]

    assert lifetimes() == [None, 9]
    assert lifetimes(lifetimes_known=True) == [60, MAX_SECONDS]


def test_equal_sizes_share_one_object(save):
    vms = save("vm_id,cpu,memory_gib,priority\na,1,1,0\nb,1000m,1024Mi,3\n", "vms.csv")
    first, second = load_trace(save(ONE_ZONE), vms).steps()
    assert first.record.vms[0].size is second.record.vms[0].size


def test_a_region_may_stand_in_for_a_zone(load):
    trace = load("zone,region,end", "a,z1,eu,", "b,,eu,1", machines=TWO_ZONES, changes="2,m2,drain")
    places = [(step.zone, step.region) for step in trace.steps()]
    assert places == [("z1", ""), ("", "eu"), ("", "eu"), ("z2", "")]


def test_a_type_may_stand_in_for_a_size(save):
    files = save(ONE_ZONE, "machines.csv"), save("vm_id,type\na,small\n", "vms.csv")
    trace = load_trace(*files, types=save(TYPES))
    [vm] = next(trace.steps()).record.vms
    assert (vm.type, vm.size, [known.name for known in trace.types]) == ("small", None, ["small"])
    with pytest.raises(InputError, match="line 2: type 'small' needs a catalog"):
        load_trace(*files)


def test_a_change_may_be_about_a_vm_and_finds_its_tenant_and_zone(load):
    changes = WIDE + "1,m1,start_failed,a,,,\n2,,move,a,t,,\n3,m2,move,b,,,"
    trace = load("tenant,zone,region", "a,t,z2,", "b,,,eu", machines=TWO_ZONES, changes=changes)
    assert [(c.zone, c.record.machine_id, c.record.vm) for c in trace.changes] == [
        ("z2", "m1", VmRef("t", "a", 0)),
        ("z2", "", VmRef("t", "a", 0)),
        ("z2", "m2", VmRef("default", "b", 0)),
    ]


def test_maintenance_rows_add_up_in_order_of_time_until_one_clears_them(load):
    rows = ("2,m1,maintenance,,,1h,2h", "1,m1,maintenance,,,,9", "10,m1,maintenance,,,20,30")
    trace = load("start", changes=WIDE + "\n".join([*rows, "11,m1,maintenance,,,,"]))
    assert [[(w.start, w.end) for w in step.record.windows] for step in trace.steps()] == [
        [(1, 9)],
        [(1, 9), (3600, 7200)],
        [(3600, 7200), (20, 30)],
        [],
    ]


def test_a_vm_says_what_a_failure_or_a_drain_may_do_to_it(load, tmp_path):
    trace = load("on_failure,migratable,stopped", "a,,,", "b,Stay,no,yes", "c,restart,yes,no")
    write_vms(tmp_path / "again.csv", trace.vms)
    assert read_vms(tmp_path / "again.csv").profiles == trace.vms.profiles
    vms = [step.record.vms[0] for step in trace.steps()]
    assert [(vm.on_failure, vm.migratable, vm.stopped) for vm in vms] == [
        (None, None, False),
        ("stay", False, True),
        ("restart", True, False),
    ]


def test_a_file_with_no_vms_has_no_steps(load):
    assert story(load("start")) == []


@pytest.mark.parametrize(
    ("table", "options", "cause"),
    [
        (["start,end", "a,5,4"], {}, "vms.csv, line 2: end 4 is before start 5"),
        (["start", "a,nan"], {}, "line 2: start must be a number"),
        (["start", "a," + "9" * 400], {}, "line 2: start is too large"),
        (["tenant", "a,t", "a,u"], {}, "line 3: vm_id 'a' is also on line 2"),
        (["tenant", "a,t", " ,t"], {}, "line 3: vm_id is empty"),
        (["tenant", "a," + "é" * 128], {}, "line 2: tenant is longer than 255 bytes"),
        (["priorty", "a,1"], {}, "line 1: .*did you mean 'priority'"),
        (["priority", "a,1.5"], {}, "line 2: priority must be a whole number"),
        (["request_id,start", "a,r,0", "b,r,1"], {}, "line 3: .*different start on line 2"),
        (["request_id,priority", "a,r,0", "b,r,1"], {}, "line 3: .*different priority"),
        (["request_id", *(f"v{n},r" for n in range(MAX_VMS + 1))], {}, "more than 1000 VMs"),
        (["group", "a,web"], {}, "line 2: constraint of group 'web' must be RULE:SCOPE"),
        (["constraint", "a,apart:rack"], {}, "line 2: .*needs a group"),
        (["group,constraint", "a,g,apart:row"], {}, "line 2: the scope .* not 'row'"),
        (["group,constraint", "a,g,domains:rack"], {}, "line 2: fault_domain is empty"),
        (["zone", "a,"], {"machines": TWO_ZONES}, "line 2: .*needs a zone or region"),
        (["zone", "a,z9"], {"machines": TWO_ZONES}, "line 2: no machine is in zone 'z9'"),
        (["region", "a,us"], {"machines": TWO_ZONES}, "line 2: no machine is in region 'us'"),
        (["type", "a,smal"], {"types": TYPES}, "line 2: .*did you mean 'small'"),
        (["type,gpu", "a,small,1"], {"types": TYPES}, "line 2: the size differs"),
        (["start"], {"changes": "1,m9,drain"}, "changes.csv, line 2: machine_id 'm9' is not in"),
        (["start"], {"changes": "1,m1,burn"}, "line 2: change must be one of"),
        (["start"], {"changes": "1,m1,drain", "machines": TWO_ZONES}, "line 2: .*several zones"),
        (["on_failure", "a,reboot"], {}, "line 2: on_failure must be one of restart, "),
        (["start", "a,0"], {"changes": "1,m1,move"}, "line 2: move needs a vm_id"),
        (["start", "a,0"], {"changes": WIDE + "1,m1,move,b,,,"}, "'b' is not in the file of VMs"),
        (["start", "a,1"], {"changes": WIDE + "1,m1,move,a,,,"}, "after the start of 'a'"),
        (["start", "a,0"], {"changes": WIDE + "1,m1,move,a,u,,"}, "belongs to .* 'default'"),
        (["start", "a,0"], {"changes": WIDE + "1,,start_failed,a,,,"}, "machine_id is empty"),
        (["start", "a,0"], {"changes": WIDE + "1,m1,drain,a,,,"}, "takes no vm_id"),
        (["start"], {"changes": WIDE + "1,m1,cordon,,,5,9"}, "are for maintenance"),
        (["start"], {"changes": WIDE + "1,m1,maintenance,,,5,"}, "needs an end"),
        (["start"], {"changes": WIDE + "9,m1,maintenance,,,2,5"}, "must be after the start and"),
    ],
)
def test_a_workload_that_cannot_be_played_is_refused(load, table, options, cause):
    with pytest.raises(InputError, match=cause):
        load(*table, **options)
