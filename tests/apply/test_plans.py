"""What a folder means for a zone. There is no broker."""

import pytest

from allocator.model.quotas import limits_of
from allocator.model.zone import Zone
from allocator.policy import parse_policy, preset_text
from allocator.reconcile import Allocator
from berth import Machine, Needs, Reservation, Vm, size
from berth.apply.plan import Step
from berth.files import InputError
from berth.files.folder import Folder
from schemas.inputs import InventoryChange, Request, VmRef
from schemas.model import Device, Quota, VmType
from schemas.settings import Setting
from tests.apply.support import carry_out, plan_for

PLACE = {"region": "eu", "datacenter": "d1"}


@pytest.fixture
def zone():
    """Tenant t has a VM on the first node of m0."""
    hardware = {"numa_nodes": (size(4, 16),) * 2, "devices": (Device("gpu", 1, failed=True),)}
    steps = [
        *(
            Step("machine", f"m{n}", None, Machine(f"m{n}", size(8, 32, gpu=2), **PLACE | hardware))
            for n in range(6)
        ),
        *(Step("type", name, None, VmType(name, size(1, 1))) for name in ("old", "older")),
        Step("quota", "*", None, Quota("*", gpu_millis=0)),
        Step("quota", "bank", None, Quota("bank", vms=9, gpu_millis=1000)),
        Step("policy", "", None, f"seed = 3\n{preset_text()}"),
        Step("setting", "start_attempts", None, Setting("start_attempts", "5")),
    ]
    allocator = Allocator(carry_out(Zone("z"), steps))
    vm = Vm("db", size(4, 16), needs=Needs(machine_id="m0"))
    allocator.handle(Request("create", "r", "t", (vm,)))
    allocator.handle(InventoryChange("started", "i", "m0", vm=VmRef("t", "db", 0)))
    return allocator.zone


def subjects(plan):
    return [f"{step.action} {step.subject}" for step in plan.steps]


def test_what_a_file_lacks_goes_only_with_prune_and_a_missing_file_says_nothing(zone, folder):
    wanted = folder(types="vm_type\nold\n", policy=f"# Ours\n{preset_text()}", settings="")
    plan = plan_for(wanted, zone)
    assert not plan.differs
    assert plan.unlisted == {"setting": ["start_attempts"], "policy": ["seed"], "type": ["older"]}
    plan = plan_for(wanted, zone, prune=True)
    assert subjects(plan) == ["change setting start_attempts", "change policy", "remove type older"]
    assert plan.cautions == [
        "the setting start_attempts would go back to its default",
        "the policy would lose its seed",
    ]
    assert not plan_for(wanted, carry_out(zone, plan.steps), prune=True).differs


def test_a_new_policy_keeps_the_seed_that_it_does_not_name(zone, folder):
    (step,) = plan_for(folder(policy=preset_text("spread")), zone).steps
    assert parse_policy(step.after).seed == 3


def test_confirm_release_that_has_turned_true_by_itself_stays_so(zone, folder):
    assert zone.settings.confirm_release
    assert not plan_for(folder(settings='confirm_release = "auto"'), zone).differs
    assert plan_for(folder(settings="confirm_release = false"), zone).differs


def test_a_quota_keeps_the_limits_in_columns_that_the_file_lacks(zone, folder):
    steps = plan_for(folder(quotas="tenant,cpu,vms\nbank,8,\nshop,2,\n"), zone).steps
    assert [limits_of(step.after) for step in steps] == [
        {"cpu": 8000, "gpu": 1000},
        {"cpu": 2000, "gpu": 0},
    ]


def test_a_new_machine_is_where_its_cluster_is_and_a_failed_device_stays_so(zone, folder):
    plan = plan_for(folder(machines="machine_id,cpu,memory_gib,devices\nm0,8,32,\nn,1,1,\n"), zone)
    assert [step.after for step in plan.steps] == [Machine("n", size(1, 1), **PLACE)]
    assert plan.cautions == plan.refusals == []


NODES = "machine_id,memory_gib,numa_memory_gib\n"


@pytest.mark.parametrize(
    ("name", "text", "caution"),
    [
        ("machines", NODES + "m0,12,6+6", "m0 would be overfull, by 4 GiB of memory"),
        ("machines", NODES + "m0,32,15+17", "m0 would be overfull, by 1 GiB of memory on node 0"),
        ("machines", "machine_id,rack\nm0,r9", "m0 would change its place with VMs on it"),
        ("machines", "machine_id,taints\nm4,x\nm5,x", "2 of the 6 machines would be removed or"),
        ("machines", "machine_id,gpu\nm0,0\nm1,0\nm2,0\nm3,0", "would lose 8 of its 12 GPUs"),
        ("machines", "machine_id,failed_devices\nm3,", "the failed gpu:1 would take VMs again"),
        ("types", "vm_type,cpu\nold,0.5\nolder,0.5", "2 of the 2 types"),
        ("quotas", "tenant,cpu\n*,50\nbank,50", "2 of the 2 quotas"),
        ("quotas", "tenant,cpu\n*,3", "tenant t would be over its quota: it uses 4 of cpu"),
    ],
)
def test_a_plan_says_what_it_would_cost(zone, folder, name, text, caution):
    plan = plan_for(folder(**{name: text}), zone)
    assert caution in "\n".join(plan.cautions) and not plan.refusals


def test_a_small_change_asks_nothing(zone, folder):
    rows = "".join(f"m{n},r{n}\n" for n in range(1, 5))
    wanted = folder(machines=f"machine_id,rack\nm0,\n{rows}", quotas="tenant,cpu\n*,4\nbank,\n")
    plan = plan_for(wanted, zone, prune=True)
    assert subjects(plan)[-1] == "remove machine m5" and plan.cautions == plan.refusals == []


def test_a_plan_says_what_the_zone_would_refuse(zone, folder):
    plan = plan_for(folder(machines="machine_id,datacenter\nm1,d2\n"), zone, prune=True)
    assert plan.refusals == [
        "machine m1: the rest of its cluster is in the datacenter 'd1'",
        "machine m0: 'm0' holds 1 VMs; drain it first",
    ]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("settings", "[zone]\nx = 1", "settings.toml: 'zone' is a table"),
        ("settings", "notice-seconds = 1\nnotice_seconds = 2", "notice_seconds is given twice"),
        ("settings", "notice_seconds = 2min", "settings.toml: .* line 1"),
        ("settings", "notice_seconds = nan", "notice_seconds must be a number"),
        ("policy", 'preferences = [{ rule = "nonesuch" }]', "policy.toml: rule 'nonesuch'"),
        ("policy", "#" * 70_000, "policy.toml: policy is longer than"),
        ("z__machines", "machine_id,zone\nm1,a\n", "it is for z, but has machines in 'a'"),
        ("a b__types", "vm_type\n", "a zone's name is"),
        ("quota", "tenant\n", "only quotas.csv would be read"),
        ("vms", "", "has any of machines.csv"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_folder_is_refused_with_the_cause(folder, name, text, cause):
    with pytest.raises(InputError, match=cause):
        plan_for(folder(**{name: text}), Zone("z"))


def test_files_that_go_unread_are_named(folder, caplog):
    top = folder(types="vm_type\n", vms="", z__quotas="tenant\n")
    (top / "README.md").touch()
    (top / "zones" / "z").rename(top / "z")
    Folder(top)
    assert [message.removeprefix(f"{top}/") for message in caplog.messages] == [
        "vms.csv is ignored",
        "z is ignored: a zone's own files go in zones/NAME",
    ]


@pytest.mark.parametrize(
    ("rows", "missing"), [("a,8,8\n", 2), ("a,8,8\nb,4,8\n", 1), ("a,8,8\nb,4,8\nc,4,8\n", 0)]
)
def test_a_reservation_that_would_lose_its_room_is_a_caution(folder, rows, missing):
    steps = [Step("machine", name, None, Machine(name, size(8, 8))) for name in "ab"]
    allocator = Allocator(carry_out(Zone("z"), steps))
    terms = Reservation("launch", 4, 9, 99, size(4, 1))
    allocator.handle(Request("reserve", "r", "t", reservation=terms))
    allocator.take_batch()
    plan = plan_for(folder(machines="machine_id,cpu,memory_gib\n" + rows), allocator.zone, True)
    caution = f"the reservation t/launch would be at risk, with no room for {missing} of its VMs"
    assert plan.cautions == [caution] * bool(missing)
