"""The state that each VM is shown in."""

import pytest

from allocator.model.zone import Unsaved
from schemas.inputs import Adoptee, InventoryChange
from schemas.model import Pair
from schemas.snapshots import Checkpoint
from state.image import take_unsaved
from state.layout import items_in
from streams.views import vms
from streams.views.vm_rows import GONE_SECONDS, VmRows
from streams.views.vms import FIRST_ANSWER_SECONDS, NO_HOSTS
from tests.allocator.bench import vm
from tests.audit.histories import history
from tests.vms.support import Watched, database, tagged


def test_a_vm_goes_from_waiting_to_gone():
    zone, states = Watched(a=1), []
    for step in (
        lambda: zone.create(vm("v", 2), wait_seconds=60),
        lambda: zone.machine("b"),
        lambda: zone.about("started", "v", "b"),
        lambda: zone.act("change", "v", metadata=(Pair("k", "v"),)),
        lambda: zone.act("stop", "v"),
        lambda: zone.act("start", "v"),
        lambda: zone.machine("c") and zone.about("move", "v"),
        zone.confirm_moves,
        lambda: zone.inventory("fenced", "b", "c"),
        lambda: zone.delete("v"),
    ):
        step()
        states.append(zone.state("v"))
    assert " ".join(states) == (
        "waiting starting running running stopped starting moving running stranded gone"
    )
    assert (zone.show("v").cause, zone.show("v").metadata) == ("released", {"k": "v"})
    zone.at(GONE_SECONDS + 1)
    zone.machine("d")
    assert zone.show("v") is None


def test_a_vm_that_is_gone_has_its_cause():
    zone = Watched(a=2)
    zone.create(vm("spot"), priority=-1)
    zone.create(vm("lose", on_failure="lose"), vm("stay", on_failure="stay"))
    zone.create(vm("late", 9), wait_seconds=5)
    zone.create(vm("unwanted", 9), wait_seconds=50)
    zone.delete("unwanted")
    zone.at(6)
    zone.inventory("fenced", "a")
    causes = {each.vm_id: each.cause for each in zone.page(states=["gone"]).vms}
    assert causes == {
        "spot": "preempted",
        "lose": "lost",
        "late": "rejected",
        "unwanted": "cancelled",
    }
    assert "was fenced" in zone.show("lose").reason
    assert (zone.state("stay"), zone.show("stay").reason) == ("stranded", "its machine is fenced")
    zone.inventory("enable", "a")
    assert zone.state("stay") == "starting"


def test_a_rejected_namesake_or_a_stale_answer_changes_no_state():
    zone = Watched(a=2)
    zone.create(vm("v"))
    assert zone.create(vm("v"), wait_seconds=9).code == "vm_exists"
    assert zone.about("started", "v", "a", generation=1).code == "stale"
    assert zone.state("v") == "starting"


def test_a_vm_is_not_starting_for_ever_where_no_host_has_answered():
    zone = Watched(a=8)
    zone.create(vm("v"), vm("w"))
    zone.at(FIRST_ANSWER_SECONDS + 1)
    shown = zone.show("v")
    assert (shown.state, shown.confirmed, shown.reason) == ("running", False, NO_HOSTS)
    assert zone.listed(states=["running"]) == ["v", "w"]
    zone.about("started", "w", "a")
    assert (zone.state("v"), zone.show("v").reason) == ("starting", "")


def test_an_adopted_vm_runs_and_says_when_it_fails_to_start_by_its_disk():
    zone = Watched()
    zone.machine("a", disk=10)
    zone.send(InventoryChange("adopt", machine_id="a", adoptees=(Adoptee("t", vm("v", disk=1)),)))
    assert zone.state("v") == "running"
    zone.about("start_failed", "v", "a")
    assert zone.state("v") == "starting" and "could not start" in zone.show("v").reason


def test_pages_hold_each_of_the_tenants_matching_vms_once():
    zone = Watched(a=64)
    for tenant in ("s", "t", "t/u"):
        zone.create(*(tagged(f"v/{n}", team="ab"[n % 2], b="a") for n in range(7)), tenant=tenant)
    zone.delete("v/2")
    found, after = [], ""
    while after is not None:
        page = zone.page(after=after, limit=2, team="a", b="a")
        found, after = found + [(each.tenant, each.vm_id) for each in page.vms], page.next
    assert found == [("t", "v/0"), ("t", "v/4"), ("t", "v/6")]
    assert {each.tenant for each in zone.page(after="s/").vms} == {"t"}
    assert len(zone.listed(None, zone.page(None, limit=15).next)) == 5
    assert zone.listed(cause="placed") == zone.listed(machine="b") == []
    with pytest.raises(ValueError, match="no state 'placed'"):
        zone.page(states=["placed"])


@pytest.mark.parametrize("seed", range(3))
def test_an_index_from_a_snapshot_shows_what_one_from_the_ledger_does(seed):
    records, end = history(seed, changes=15)
    zone, followed, loaded = type(end)(), database(), database()
    zone.unsaved = Unsaved()
    for record in records:
        zone.begin(record.time)
        zone.apply_all(record.events)
        VmRows(followed, "z").apply([record])
    items = list(items_in(entry for entry in take_unsaved(zone).items() if entry[1]))
    VmRows(loaded, "z").load(Checkpoint(time=zone.now, settings=zone.settings, format=2), items)

    def shown(sql):
        page = vms.page(sql, 0, None, "", 9999, (), {}, "").vms
        return [(v.tenant, v.vm_id, v.state, v.machine_id, v.generation, v.metadata) for v in page]

    assert shown(followed) == shown(loaded)
    assert len(shown(loaded)) == len(end.vms) + len(end.waitlist.by_vm) > 10
