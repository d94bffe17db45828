"""The example dispatcher, on real Kafka and libvirt's test driver."""

import sqlite3
import subprocess
import sys
from pathlib import Path

import libvirt
import pytest

from berth import Needs, Vm, size
from examples.dispatcher import domains
from examples.dispatcher.book import Book
from tests.fleet.libvirt_site import Crash, Site, crash
from tests.fleet.support import applied, host, where
from tests.streams.live import eventually

pytestmark = pytest.mark.kafka


@pytest.fixture
def site(zone, tmp_path, monkeypatch):
    site = Site(zone.client, tmp_path, monkeypatch)
    yield site
    site.stop()


def vm(vm_id, cpu=1, memory=1, **terms):
    return Vm(vm_id, size(cpu, memory), **terms)


def test_each_generation_is_acted_on_once_through_crashes(site, zone, tmp_path, monkeypatch):
    site.add("A", 8, uri="test:///default")  # which comes with a guest called test
    client, odd = site.client, "</title><x>&'\x01"
    applied([client.set_setting("confirm_release", False)])  # so that an id is free at once
    client.create(vm("a"), vm("b"), vm(odd), vm("brief"))
    client.delete("brief")
    for owner, step in [(domains, "stamp"), (Book, "finish"), (Book, "forget_answers")]:
        site.restart()
        with monkeypatch.context() as patch, pytest.raises(Crash):
            patch.setattr(owner, step, crash)
            while True:
                site.dispatcher.step()
    with pytest.raises(sqlite3.OperationalError, match="locked"):
        Book(tmp_path / "book.sqlite")
    site.stop()
    (tmp_path / "book.sqlite").unlink()
    site.restart()
    site.until(A="test a b </title><x>&'?")
    assert site.starts == ["a", "b", "</title><x>&'?"]
    assert [getattr(event, "op", "") for event in zone.events()].count("started") == 3

    site.stop()
    client.delete("a", "b", odd)
    client.create(vm("a"))
    site.restart()
    site.until(A="test a")
    assert site.starts[3:] == ["a"]
    client.delete("a")
    site.until(A="test")


def test_a_vm_that_fails_to_start_or_to_move_runs_where_it_can(site):
    site.add("small", 8, memory_gib=1)
    site.client.create(vm("a", memory=2))
    site.add("large", 8)
    site.restart()
    site.until(large="a")
    site.client.move("a", "small")
    site.until(large="a")
    assert [(p.machine_id, p.cause) for p in site.client.vms()] == [("large", "returned")]
    assert (site.client.machine_statuses()[0].failed_starts, site.starts) == (2, ["a"])
    site.client.resize(vm("a", 3, 4))
    site.until(large="a")
    assert site.domain("large").info()[1:4] == [4 << 20, 4 << 20, 3]


def test_a_drain_moves_adopted_guests_too_and_never_runs_two_copies(site, monkeypatch):
    site.add("A", 8)
    old = "<name>old</name><memory>9000</memory><os><type>hvm</type></os>"
    site.hosts["A"].connection.defineXML(f"<domain type='test'>{old}</domain>").create()
    applied(site.client.adopt([host("A", 8, "old")]))
    site.client.create(vm("a"), vm("b"))
    site.add("B", 8)
    site.restart()
    site.until(A="old a b")

    site.client.change_machines("drain", "A")
    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(libvirt.virDomain, "create", crash)  # with the source off
        while True:
            site.step()
    site.restart()
    site.until(B="old a b")
    eventually(lambda: site.step() or site.defined() == {"B"})
    assert site.hosts["B"].connection.lookupByName("old").maxMemory() == 9000
    assert [(s.vms, s.leaving) for s in site.client.machine_statuses()] == [(0, 0)]

    # The test driver cannot migrate, so this stands in for one that can.
    def migrate(domain, destination, parameters, flags):
        assert flags & libvirt.VIR_MIGRATE_LIVE
        definition = domain.XMLDesc()
        domain.destroy()
        destination.defineXML(definition).createWithFlags(0)

    monkeypatch.setattr(libvirt.virDomain, "migrate3", migrate)
    site.client.change_machines("enable", "A")
    site.client.move("a")
    site.starts.clear()
    site.until(A="a", B="old b")
    assert (site.starts, site.client.vms()[0].cause) == ([], "moved")


def test_a_preempted_guest_has_its_notice_before_its_room_is_taken(site):
    site.add("A", 1)
    client, machine = site.client, site.hosts["A"]
    machine.guests_are_deaf = True
    applied([client.set_setting("notice_seconds", 2)])
    client.create(vm("spot"), priority=-1)
    site.restart()
    site.until(A="spot")
    with client.stop_orders() as orders:
        request_id = client.submit(vm("urgent"), priority=9)
        order = next(orders)
    site.until(A="urgent")
    assert machine.notices == 1
    assert client.wait(request_id).time >= order.stop_at > order.time


def test_a_fenced_machine_that_comes_back_stops_what_runs_elsewhere(site):
    site.add("A", 8)
    client = site.client
    client.create(vm("a"), vm("disk", on_failure="stay"), vm("pinned", needs=Needs(machine_id="A")))
    site.add("B", 8)
    site.restart()
    site.until(A="a disk pinned")
    site.hosts["A"].is_cut_off = True
    client.move("a")
    client.create(vm("late", needs=Needs(machine_id="A")))
    site.until(A="a disk pinned")  # it cannot know that the source is off
    client.change_machines("fenced", "A")
    site.until(A="a disk pinned", B="a")
    site.hosts["A"].is_cut_off = False
    client.change_machines("cordon", "A")
    site.until(A="disk", B="a")
    assert where(client) == {"a": "B", "disk": "A"} and "late" not in site.starts
    client.change_machines("enable", "A")
    site.until(A="disk late pinned", B="a")


def test_the_program_serves_until_it_is_told_to_end(zone, tmp_path):
    applied(zone.client.adopt([host("A", 8)]))
    command = [sys.executable, "-m", "examples.dispatcher", f"--state={tmp_path / 'book'}"]
    run = {"cwd": Path(__file__).parents[2], "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, "A=test:///default"], **run) as program:
        try:
            zone.client.create(vm("a"))
            eventually(lambda: any(getattr(e, "op", "") == "started" for e in zone.events()))
        finally:
            program.terminate()
        assert "(placed): started" in program.stderr.read()
    assert program.returncode == 0
