"""Rolls on a zone in memory, whose hosts answer at once unless a test says otherwise."""

import os
import pty
import select
from itertools import count

import pytest

from allocator.policy import preset_text
from benchmarks.roll import requests
from berth.roll import control
from berth.roll.rehearsal import CopiedSite, rehearse_roll
from berth.roll.roller import Roller
from berth.roll.steps import Note, RollError, Terms, rolls_in
from berth.roll.upgraders import ByHand
from schemas.inputs import InventoryChange, VmRef
from schemas.model import Group, Machine, Vm
from tests.allocator.bench import Bench, size, vm


class Crash(Exception):
    pass


class Site(CopiedSite):
    """It is the upgrader too. An upgrade takes a second, and `during` may fail it."""

    def __init__(self, bench):
        super().__init__(bench.zone)
        self.running, self.started, self.out_at_once, self.told = {}, [], [], []
        self.records_left, self.during = float("inf"), lambda name: ""

    def play(self, records):
        for record in records:
            self.records_left -= 1
            if self.records_left < 0:
                self.records_left, self.running = float("inf"), {}
                raise Crash
            assert record.op != "enable" or record.machine_id not in self.running
            if self.records_left < float("inf"):
                super().play([record])
        if self.records_left == float("inf"):
            super().play(records)
        self.out_at_once.append({n for n, state in self.states().items() if state == "draining"})

    def wait(self):
        super().wait()
        assert self.seconds < 5000

    @property
    def is_busy(self):
        return bool(self.running)

    def start(self, machine, staying):
        name = machine.machine_id
        assert self.states()[name] == "draining" and not self.zone.remnants.on(name)
        self.started.append((name, [each.vm.vm_id for each in self.zone.residents_of(name)]))
        self.running[name] = self.seconds

    def poll(self):
        ended = [name for name, began in self.running.items() if began < self.seconds]
        self.running = {name: at for name, at in self.running.items() if name not in ended}
        return {name: self.during(name) or "" for name in ended}

    def states(self):
        return {name: self.zone.fleet.state_of(name) for name in self.zone.fleet.slot_of}

    def roll(self, names=None, **terms):
        note = Note(Terms(**terms), "first")
        chosen = control.select(self.zone, "r", names or list(self.states()), note.terms)
        control.begin(self, "r", chosen.machine_ids, note)
        return Roller(self, "r", note, self, 100, self.told.append).run()

    def resume(self, **terms):
        note = Note(Terms(**terms), f"after {len(self.out_at_once)}")
        control.take_over(self, "r", note, lambda hosts: None)
        return Roller(self, "r", note, self, 100, self.told.append).run()

    def is_as_before(self):
        return set(self.states().values()) == {"enabled"} and not rolls_in(self.zone)


def cluster(**residents):
    """Machines of 8 cores, each in the rack that its name begins with."""
    bench = Bench()
    for name in residents:
        bench.machine(name, disk=10, rack=name[0])
    for name, vms in residents.items():
        bench.inventory("cordon", *residents)
        bench.inventory("enable", name)
        for each in vms:
            assert bench.create(vm(each, 2) if isinstance(each, str) else each).outcome == "placed"
    bench.inventory("enable", *residents)
    return bench


def small():
    return Site(cluster(a1="pq", a2="r", b1="st", b2="uvw"))


@pytest.mark.parametrize("policy", ["pack", "spread"])
@pytest.mark.parametrize(("terms", "most_out"), [(Terms(6), 6), (Terms(1, by_rack=True), 4)])
def test_each_vm_moves_about_once(policy, terms, most_out):
    bench = Bench()
    for n in range(40):
        bench.machine(f"m{n:02}", 64, 256, rack=f"r{n // 4}")
    bench.config("put_policy", policy=preset_text(policy))
    asked = requests()
    while bench.zone.cpu_allocated < 0.7 * 40 * 64_000:
        bench.create(*next(asked))
    bench.config("put_policy", policy=preset_text())
    site = Site(bench)
    assert site.roll(at_once=terms.at_once, by_rack=terms.by_rack).stop is None
    assert sorted(site.started) == [(name, []) for name in sorted(site.states())]
    assert len(site.departures) <= 1.2 * len(bench.zone.vms)
    assert max(map(len, site.out_at_once)) == most_out and site.is_as_before()


@pytest.mark.parametrize("terms", [{"at_once": 2}, {"by_rack": True}])
def test_it_goes_on_after_a_crash_at_any_record(terms):
    for records in count():
        site = small()
        site.records_left = records
        try:
            site.roll(**terms)
            break
        except Crash:
            pass
        try:
            outcome = site.resume(**terms)
        except RollError:  # before it had begun
            assert not site.started
            outcome = site.roll(**terms)
        assert outcome.stop is None and site.is_as_before(), records
        assert {name for name, vms in site.started if not vms} == set(site.states())
        assert len(site.started) <= 6 and max(map(len, site.out_at_once)) <= 2
    assert records > 30


def test_a_failure_starts_nothing_more_and_lets_the_others_finish():
    site = Site(cluster(a1="", a2="", a3="p"))
    site.during = lambda name: "broke" * (name == "a1")
    outcome = site.roll(at_once=2)
    assert (outcome.stop.machine_id, outcome.upgraded) == ("a1", ["a2"])
    assert site.states() == {"a1": "draining", "a2": "enabled", "a3": "enabled"}
    site.during = lambda name: ""
    assert sorted(site.resume().upgraded) == ["a1", "a3"] and site.is_as_before()


@pytest.mark.parametrize("op", ["fenced", "unreachable", "cordon", "drain"])
@pytest.mark.parametrize("victim", ["a1", "a2", "a3"], ids=["done", "upgrading", "waiting"])
def test_it_stops_for_a_machine_that_someone_else_changes_and_leaves_it_so(op, victim):
    site = Site(cluster(a1="", a2="", a3="", a4=""))
    site.during = lambda name: name == "a2" and site.change(op, [victim])
    outcome = site.roll()
    assert outcome.stop.machine_id == victim and "someone else" in outcome.stop.why
    assert site.states()[victim].startswith(op) and len(site.started) == 2
    if (op, victim) != ("drain", "a2"):  # that one is as the roll had left it
        assert site.resume().stop.machine_id == victim
        control.release(site, [victim])
    assert site.resume().stop is None and site.started[-1][0] == "a4"


def test_it_stops_when_starts_fail_on_an_upgraded_machine():
    bench = cluster(a1="", a2="p", a3="qr")
    bench.settings(failures_to_avoid=1)
    site = Site(bench)
    failure = InventoryChange("start_failed", machine_id="a1", vm=VmRef("t", "p", 0))
    site.during = lambda name: name == "a2" and site.play([failure])
    assert "have failed on it" in site.roll().stop.why and len(site.started) == 2


@pytest.mark.parametrize("owed", ["the move of t/p to a2", "the stop of t/p"])
def test_no_machine_is_upgraded_before_its_host_has_confirmed(owed, monkeypatch):
    bench = cluster(a1="p", a2="")
    if "stop" in owed:
        bench.settings(confirm_release=True)
        bench.request("delete", Vm("p"))
    monkeypatch.setattr("allocator.questions.draining._answers_owed", lambda zone: [])
    site = Site(bench)
    assert owed in site.roll(["a1"], may_stay=("pinned",)).stop.why and not site.started
    assert any("dispatcher" in line for line in site.told)


def test_machines_that_are_out_of_service_or_held_by_a_vm_are_left_out():
    bench = cluster(a1="", a2="p", a3=[vm("db", disk=1)], a4="q")
    bench.inventory("cordon", "a2")
    site = Site(bench)
    assert site.roll().upgraded == ["a1", "a4"]
    assert site.states()["a2"] == "cordoned" and bench.where()["p"] == "a2"


def test_vms_stay_only_for_the_causes_chosen_and_a_group_is_not_down_all_at_once():
    apart = Group("db", "apart")
    site = Site(
        cluster(a1=[vm("x", 1, 1, apart, disk=1)], a2=[vm("y", 1, 1, apart, disk=1)], a3="")
    )
    site.during = lambda name: "both" * bool({"a1", "a2"} & site.running.keys() and name != "a3")
    assert site.roll(at_once=3, may_stay=("not_migratable",)).stop is None
    assert sorted(site.started) == [("a1", ["x"]), ("a2", ["y"]), ("a3", [])]


@pytest.mark.parametrize(
    ("terms", "upgraded"),
    [({}, []), ({"skips_stuck": True}, []), ({"may_stay": ("apart",)}, ["a1", "a2"])],
)
def test_a_stuck_drain_stops_it_unless_the_operator_has_chosen(terms, upgraded):
    apart = Group("web", "apart")
    site = Site(cluster(a1=[vm("x", 1, 1, apart)], a2=["p", vm("y", 1, 1, apart)]))
    outcome = site.roll(**terms)
    assert outcome.upgraded == [name for name, _ in site.started] == upgraded
    assert outcome.skipped == ["a1", "a2"] * ("skips_stuck" in terms)
    assert site.is_as_before() if terms else outcome.left["a1"][0].code == "apart"


def test_machines_that_need_each_others_room_take_turns():
    bench = cluster(a1=[vm("x", 4)], a2=[vm("y", 4)])
    bench.machine("elsewhere", 64, taints=("lab",))
    site = Site(bench)
    assert site.roll(["a1", "a2"], at_once=2).upgraded == ["a1", "a2"]
    assert any("put off" in line for line in site.told) and site.is_as_before()


def test_it_makes_room_that_is_in_pieces():
    small_ones = [[vm(f"{name}{n}") for n in range(6)] for name in "pqr"]
    site = Site(cluster(a1=[vm("large", 5)], **{f"b{n}": v for n, v in enumerate(small_ones)}))
    assert site.roll().stop is None and site.is_as_before()
    assert any("to make room" in line for line in site.told)


def test_a_rehearsal_finds_every_machine_that_cannot_be_emptied():
    bench = cluster(a1=[vm("x", 8)], a2=[vm("y", 8)], a3="p", a4=[vm("z", machine_id="a4")])
    bench.machine("a3", 7, disk=10, rack="a")
    selection = control.select(bench.zone, "r", ["a1", "a2", "a3", "a4"], Terms())
    plan = rehearse_roll(bench.zone, "r", selection, Terms())
    codes = {name: left[0].code for name, left in plan.left.items()}
    assert codes == {"a1": "enough_resources", "a2": "enough_resources", "a4": "pinned"}
    assert plan.order == ["a3"]


def test_abandoning_enables_only_what_no_upgrade_has_touched():
    site = Site(cluster(a1="", a2=[vm("x", 8)], a3=[vm("y", 8)]))
    site.during = lambda name: "broke"
    site.roll()
    site.write([host.to("draining") for host in control.hosts_among(site.zone, ["a2"])])
    site.change("drain", ["a2"])
    control.abandon(site, "r")
    assert site.states() == {"a1": "draining", "a2": "enabled", "a3": "enabled"}


def test_a_roll_that_is_abandoned_or_taken_over_meanwhile_enables_nothing():
    def take_over(name):
        control.take_over(site, "r", Note(run="other", runner="kim@b"), lambda hosts: None)

    def abandon(name):
        control.abandon(site, "r")

    for event, words in ((take_over, "kim@b has taken it over"), (abandon, "abandoned")):
        site = small()
        site.during = event
        assert words in site.roll().stop.why
        assert len(site.started) == 1 and site.states()["a2"] == "draining"


def test_an_interrupt_lets_the_upgrade_end_and_starts_no_other():
    site, note = small(), Note(run="first")
    control.begin(site, "r", list(site.states()), note)
    roller = Roller(site, "r", note, site, 100, site.told.append)
    site.during = lambda name: setattr(roller, "is_interrupted", True)
    outcome = roller.run()
    assert (outcome.upgraded, outcome.stop.why) == (["a2"], "it was interrupted")
    assert set(site.states().values()) == {"enabled"}


def test_a_word_on_a_terminal_must_name_its_machine_or_rack():
    keyboard, terminal = pty.openpty()
    by_hand = ByHand(terminal, (told := []).append)
    for name, rack in (("m 1", "r1"), ("m2", "r2"), ("m3", "r2")):
        by_hand.start(Machine(name, size(1), rack=rack), [])

    def typed(line):
        os.write(keyboard, line.encode() + b"\n")
        select.select([terminal], [], [])
        return sorted(by_hand.poll())

    assert [typed(line) for line in ("", "yes", "m 1", "r2")] == [[], [], ["m 1"], ["m2", "m3"]]
    assert "'yes'" in told[-1]
    os.close(keyboard)
    os.close(terminal)
