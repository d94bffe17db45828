"""What the example dispatcher does to guests and their disks, for a zone in this process.

libvirt's test driver has no KVM and no migration, so those have stand-ins.
"""

import threading
from itertools import count
from xml.etree import ElementTree

import libvirt
import pytest

from berth import Adoptee, Adoption, Vm, pairs_of
from examples.dispatcher import guests
from examples.dispatcher import host as host_module
from examples.dispatcher.attachments import is_at_fault
from examples.dispatcher.host import Host
from schemas.inputs import Change, InventoryChange
from schemas.outputs import Placement
from tests.allocator.bench import vm
from tests.fleet.libvirt_site import Crash, crash
from tests.fleet.stand_ins import DiskSite, Stream, Zone

CEPH_DISK = """<disk type='network' device='disk'><source protocol='rbd' name='volumes/v1'/>
    <target dev='vdb' bus='virtio'/></disk>"""
NFS_VOLUME = """<disk type='file' device='disk'><source file='/nfs/v2'/>
    <target dev='vdc' bus='virtio'/><serial>v2</serial></disk>"""
LOCAL_DISK = """<disk type='file' device='disk'><source file='/pool/old'/>
    <target dev='vda' bus='virtio'/></disk>"""
UEFI = "<loader readonly='yes' type='pflash'>/code</loader><nvram>/vars</nvram>"


@pytest.fixture
def site(tmp_path, monkeypatch):
    site = DiskSite(tmp_path, monkeypatch)
    yield site
    site.stop()


def refuse(*_):
    raise libvirt.libvirtError("it is broken")


def test_a_stopped_guest_is_defined_and_never_started(site):
    zone = site.zone
    site.adopt(CEPH_DISK, stopped=True)
    site.until()
    assert [answer.op for answer in zone.answers] == ["started"]
    site.fence("A")
    site.until()
    assert "volumes/v1" in site.domain("B").XMLDesc()
    site.revive("A")
    site.until()
    assert site.defined() == {"B"}
    zone.move("old", "A")
    site.until()
    assert (site.defined(), zone.moving()) == ({"A"}, {})
    zone.inventory("cordon", "B")
    site.fence("A")
    site.until()
    site.revive("A")
    site.until()
    assert (site.defined(), zone.where(), site.starts) == ({"A"}, {"old": "A"}, [])


def test_an_adopted_guest_that_was_never_seen_is_not_replaced_by_an_empty_one(site, caplog):
    site.adopt(CEPH_DISK)
    site.fence("A")
    site.until()
    assert site.defined() == {"A"} and "never seen on 'A'" in caplog.text
    site.revive("A")
    site.until(B="old")
    assert "volumes/v1" in site.domain("B").XMLDesc() and site.defined() == {"B"}


def test_a_guest_that_is_deleted_and_adopted_again_is_left_as_it_is(site):
    zone = site.zone
    site.adopt(LOCAL_DISK, disk=10)
    zone.move("old", "B")
    site.until(B="old")
    zone.delete("old")
    zone.about("stopped", "old", "B")
    zone.send(Adoption("B", [Adoptee("t", vm("old", 2, disk=10))]).record())
    site.until(B="old")
    assert (site.starts, site.read("B"), site.book.volumes_given_up()) == (["old"], "data", [])


def test_a_guest_that_is_found_elsewhere_is_left_as_it_is_and_deleted_there(site):
    site.zone.create(vm("web", 2, machine_id="A"))
    site.until(A="web")
    by_hand = site.domain("A")
    there = site.hosts["B"].connection.defineXML(by_hand.XMLDesc())
    by_hand.destroy()
    by_hand.undefine()
    there.create()
    before, starts = there.info(), site.starts[:]
    found = (Adoptee("t", vm("web", 4)),)
    assert not site.zone.send(InventoryChange("correct", machine_id="B", adoptees=found)).code
    site.until(B="web")
    assert (there.info()[:4], site.starts, site.zone.orders) == (before[:4], starts, [])
    site.zone.delete("web")
    site.until()
    assert site.defined() == set()


def test_a_deleted_guest_goes_with_its_managed_save_and_snapshots(site):
    domain = site.adopt(os=UEFI)
    domain.snapshotCreateXML("<domainsnapshot/>")
    domain.managedSave()
    site.until()
    site.zone.delete("old")
    site.until()
    assert (site.defined(), site.zone.free_cores("A")) == (set(), 8)


def test_qemu_is_told_to_keep_the_nvram_only_of_a_vm_that_lives_on(site, monkeypatch):
    undefine, told = libvirt.virDomain.undefineFlags, []
    nvram = libvirt.VIR_DOMAIN_UNDEFINE_NVRAM, libvirt.VIR_DOMAIN_UNDEFINE_KEEP_NVRAM

    def as_qemu(domain, flags):
        assert flags & libvirt.VIR_DOMAIN_UNDEFINE_CHECKPOINTS_METADATA
        told.append(flags & sum(nvram))
        undefine(domain, flags & 3)

    monkeypatch.setattr(libvirt.virConnect, "getType", lambda _: "QEMU")
    monkeypatch.setattr(libvirt.virDomain, "undefineFlags", as_qemu)
    site.adopt(os=UEFI)
    site.until(A="old")
    site.fence("A")
    site.until(B="old")
    site.revive("A")
    site.until(B="old")
    site.zone.delete("old")
    site.until()
    assert told == [nvram[1], nvram[0]]


@pytest.mark.parametrize("offered, chosen", [(["qemu", "kvm"], "kvm"), (["qemu"], "qemu")])
def test_guests_use_kvm_where_the_host_has_it(site, monkeypatch, offered, chosen):
    types = "".join(f"<domain type='{name}'/>" for name in offered)
    capabilities = f"<capabilities><guest><arch>{types}</arch></guest></capabilities>"
    monkeypatch.setattr(libvirt.virConnect, "getType", lambda _: "QEMU")
    monkeypatch.setattr(libvirt.virConnect, "getCapabilities", lambda _: capabilities)
    assert site.hosts["A"].domain_type == chosen


def test_a_disk_goes_with_each_move_and_is_deleted_with_its_vm(site):
    site.database()
    site.zone.move("db", "B")
    site.until(B="db")
    assert (site.read("B"), site.volumes()) == ("data", [("B", "data")])
    site.write("B", "more")
    site.zone.settings(confirm_moves=False)
    site.zone.move("db", "A")
    site.until(A="db")
    assert (site.read("A"), site.volumes()) == ("more", [("A", "more")])
    site.zone.delete("db")
    site.until()
    assert site.volumes() == []


def test_a_live_move_copies_just_the_local_disks_and_holds_up_nothing_else(site, monkeypatch):
    may_end, asked = threading.Event(), []

    def migrate(domain, destination, parameters, flags):
        asked.append((parameters["migrate_disks"], flags & libvirt.VIR_MIGRATE_NON_SHARED_DISK))
        may_end.wait()
        domain.destroy()
        destination.defineXML(parameters["destination_xml"]).createWithFlags(0)

    monkeypatch.setattr(libvirt.virDomain, "migrate3", migrate)
    site.adopt(LOCAL_DISK + CEPH_DISK + NFS_VOLUME, disk=10)
    site.zone.move("old", "B")
    site.zone.create(vm("other", machine_id="A"))
    site.dispatcher.step()
    assert site.running() == {"A": {"old", "other"}}
    may_end.set()
    site.until(A="other", B="old")
    assert asked == [(["vda"], libvirt.VIR_MIGRATE_NON_SHARED_DISK)]
    moved = site.domain("B").XMLDesc()
    assert "/nfs/v2" in moved and "/pool/old" not in moved and site.starts == ["other"]
    assert ("A", "data") in site.volumes(), "it deleted a disk that it had not made"


@pytest.mark.parametrize("owner, call", [(libvirt.virStorageVol, "upload"), (Host, "check_memory")])
def test_a_move_that_fails_leaves_the_vm_with_its_disk(site, monkeypatch, owner, call):
    site.database()
    works, calls = getattr(owner, call), count(1)
    failing = 1 if call == "upload" else 2  # the second check is the one before the start
    monkeypatch.setattr(owner, call, lambda *a: (refuse if next(calls) == failing else works)(*a))
    site.zone.move("db", "B")
    site.until(A="db")
    assert (site.zone.changes[-1].cause, site.zone.answers[1].reason) == (
        "returned",
        "it is broken",
    )
    assert (site.read("A"), site.volumes(), site.defined()) == ("data", [("A", "data")], {"A"})


def test_a_copy_that_a_crash_cut_short_is_made_again(site, monkeypatch):
    site.database()
    site.zone.move("db", "B")
    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(Stream, "recvAll", crash)
        site.step()
    site.restart()
    site.until(B="db")
    assert (site.read("B"), site.volumes()) == ("data", [("B", "data")])


@pytest.mark.parametrize("mishap", ["cancel", "fence"])
def test_a_vm_that_is_returned_after_it_arrived_finds_its_disk(site, monkeypatch, mishap):
    site.database()
    site.zone.move("db", "B")
    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(Zone, "answer", crash)
        site.step()
    site.write("B", "more")
    site.fence("B") if mishap == "fence" else site.zone.about("cancel_move", "db")
    site.until(A="db")
    expected = [("A", "data"), ("B", "more")] if mishap == "fence" else [("A", "more")]
    assert (site.read("A"), site.volumes()) == (expected[0][1], expected)


def test_a_vm_whose_source_dies_in_a_move_waits_for_its_disk(site):
    site.database()
    site.zone.move("db", "B")
    site.fence("A")
    site.until()
    assert site.volumes() == [("A", "data")]
    site.revive("A")
    site.until(**{(home := site.zone.where()["db"]): "db"})
    assert site.read(home) == "data"


@pytest.mark.parametrize("on_failure", ["stay", "restart"])
def test_a_vm_comes_back_on_its_own_machine_with_its_disk(site, on_failure):
    site.database(on_failure=on_failure)
    site.zone.inventory("cordon", "B")
    site.fence("A")
    site.until()
    site.revive("A", "cordon")
    site.step()
    site.revive("A")
    site.until(A="db")
    assert (site.read("A"), site.volumes()) == ("data", [("A", "data")])


def test_the_disk_that_a_failover_left_is_kept_until_the_vm_is_deleted(site):
    site.database(on_failure="restart")
    site.fence("A")
    site.until(B="db")
    site.revive("A")
    site.until(B="db")
    assert (site.volumes(), site.defined()) == ([("A", "data"), ("B", "")], {"B"})
    site.zone.delete("db")
    site.until()
    assert site.volumes() == []


def test_a_stranded_vm_that_is_deleted_leaves_nothing(site):
    site.database(on_failure="restart")
    site.zone.inventory("cordon", "B")
    site.fence("A")
    site.until()
    site.zone.delete("db")
    site.until()
    site.revive("A")
    site.until()
    assert (site.defined(), site.volumes(), site.zone.free_cores("A")) == (set(), [], 8)


def test_a_cold_move_that_would_lose_state_is_called_off(site):
    site.adopt(os=UEFI).snapshotCreateXML("<domainsnapshot/>")
    site.zone.move("old", "B")
    site.until(A="old")
    assert site.zone.answers[0].reason == "a cold move would lose its snapshots and NVRAM"
    assert (site.zone.where(), site.starts) == ({"old": "A"}, [])


def test_the_first_victim_has_its_notice_though_its_order_comes_late(site):
    zone = site.zone
    zone.settings(notice_seconds=3600)
    site.hosts["A"].guests_are_deaf = True
    zone.create(vm("spot", 8, disk=10, machine_id="A"), priority=-1)
    site.until(A="spot")
    zone.create(vm("urgent", machine_id="A"))
    zone.stops.lag = 2
    site.until(A="spot")
    assert (site.hosts["A"].notices, len(site.volumes())) == (1, 1)
    site.domain("A").destroy()
    site.until(A="urgent")
    assert site.volumes() == []


def test_a_delete_is_answered_whichever_topic_shows_it_first(site):
    site.database()
    site.zone.delete("db")
    site.zone.stops.lag = 1
    site.until()
    assert (site.zone.answers[-1].op, site.zone.free_cores("A")) == ("stopped", 8)


def test_a_host_that_does_not_answer_holds_up_no_other(site, monkeypatch):
    is_back, keepalives, connect = threading.Event(), [], libvirt.open
    monkeypatch.setattr(host_module, "_RECONNECT_SECONDS", 0)
    monkeypatch.setattr(libvirt, "open", lambda uri: is_back.wait() and connect(uri))
    monkeypatch.setattr(libvirt.virConnect, "setKeepAlive", lambda _, *a: keepalives.append(a))
    site.hosts["A"] = Host(site.connections["A"].getURI())
    site.zone.create(vm("a", machine_id="A"), vm("b", machine_id="B"))
    site.until(B="b")
    is_back.set()
    site.hosts["A"]._opening.result()
    site.step()
    assert [answer.vm_id for answer in site.zone.answers] == ["b", "a"]
    assert len(keepalives) == 1 and min(keepalives[0]) > 0


def change(site, op, **metadata):
    terms = Change(pairs_of(metadata)) if metadata else None
    assert not site.zone.request(op, Vm("web"), change=terms).code


def test_a_stop_gives_the_guest_time_and_holds_up_no_other(site, monkeypatch):
    site.zone.create(vm("web", machine_id="A"))
    site.until(A="web")
    site.hosts["A"].guests_are_deaf = True
    change(site, "stop")
    site.zone.create(vm("other", machine_id="B"))
    site.until(A="web", B="other")
    assert not site.zone.zone.vms["t/web"].confirmed and site.hosts["A"].notices == 1
    monkeypatch.setattr(guests, "SHUTDOWN_SECONDS", 0)
    site.restart()
    site.until(B="other")
    assert site.zone.zone.vms["t/web"].confirmed
    change(site, "start")
    site.until(A="web", B="other")


def test_metadata_gives_a_guest_only_its_tenants_volumes_and_networks(site):
    def sources():
        devices = ElementTree.fromstring(site.domain("A").XMLDesc())
        return [each.get("volume") or each.get("network") for each in devices.iter("source")]

    site.hosts["A"].networks = ["public"]
    site.zone.create(vm("web", machine_id="A"))
    change(site, "change", network="dmz, public", volumes="root")
    site.until(A="web")
    assert sources() == ["t.root", "t.dmz", "public"]
    change(site, "change", volumes="root,data", network="")
    site.until(A="web")
    assert site.starts == ["web"]
    change(site, "stop")
    site.until()
    change(site, "start")
    site.until(A="web")
    assert sources() == ["t.root", "t.data"]
    change(site, "stop")
    site.until()
    change(site, "change", volumes="bank.root")
    change(site, "start")
    site.until()
    assert "names of letters" in site.zone.answers[-1].reason
    assert site.zone.answers[-1].vm_at_fault
    assert not site.zone.zone.statuses.of("A").failed_starts


@pytest.mark.parametrize(
    ("failure", "is_the_vms"),
    [
        ("Network not found: no network with matching name 't.dmz'", True),
        ("Storage volume not found: no storage vol with matching name 't.root'", True),
        ("Network not found: no network with matching name 'public'", False),
        ("Storage pool not found: no storage pool with matching name 'volumes'", False),
    ],
)
def test_only_what_the_tenant_lacks_is_the_vms_fault(failure, is_the_vms):
    metadata = pairs_of({"network": "dmz,public", "volumes": "root"})
    placement = Placement("t", "web", "A", "", "placed", 1, metadata=metadata)
    assert is_at_fault(placement, failure) == is_the_vms
