import asyncio
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from schemas.codec import codec
from schemas.ledger import LedgerRecord
from schemas.reservations import Booking, Earmark, Reservation
from streams.observer.checkpoints import Checkpoints, NewerFormat
from streams.observer.watch import AT_RISK, CLUSTERS, TABLES, WINDOWS, ZoneWatch
from streams.observer.windows import KEPT_SECONDS
from tests.audit.histories import history
from tests.audit.script import TENANT, Script, vm
from tests.audit.test_fleet_checks import FLEET_FAULTS
from tests.audit.test_ledger_checks import FAULTS, zone
from tests.audit.test_safe_defaults import DEFAULTS_FAULTS
from tests.promises.support import WEEK, Promising

# The others need every request id and every waiting request, and are left to the audit.
AUDIT_ONLY = ("one_answer", "holds", "as_asked", "rejection", "position", "sequence: half")
AUDIT_ONLY += ("failover: Berth's request", "failover: its wait ends", "failover: not on its own")
ALL_FAULTS = FAULTS | FLEET_FAULTS | DEFAULTS_FAULTS


class Killed(Exception):
    pass


class Disk:
    """Tables whose writes land in any order until they are acknowledged, and then a kill."""

    def __init__(self, seed):
        self.random, self.writes_left = random.Random(seed), float("inf")
        self.tables = {name: DiskTable(self) for name in TABLES}

    def kill(self):
        for table in self.tables.values():
            for key, old in table.unacknowledged.items():
                if self.random.random() < 0.5:
                    dict.pop(table, key, None)
                    table.update({} if old is None else {key: old})
            table.unacknowledged = {}
        raise Killed


class DiskTable(dict):
    def __init__(self, disk):
        self.disk, self.unacknowledged = disk, {}

    def _before_write(self, key):
        self.disk.writes_left -= 1
        if self.disk.writes_left < 0:
            self.disk.kill()
        self.unacknowledged.setdefault(key, self.get(key))

    def __setitem__(self, key, value):
        self._before_write(key)
        super().__setitem__(key, value)

    def __delitem__(self, key):
        self._before_write(key)
        super().__delitem__(key)

    async def acknowledged(self):
        self.unacknowledged = {}


def read_all(watch, records):
    encode = codec(LedgerRecord).encode
    return [alert for at, record in enumerate(records) for alert in watch.read(at, encode(record))]


def picture(watch):
    zone = watch.zone
    return (
        replace(watch.progress, checksum=0),
        (zone.vms, zone.stranded, zone.format, zone.types, zone.quotas, zone.policy),
        (zone.settings, zone.statuses, zone.remnants.all, zone.remnants.moves),
        {
            name: (host.machine, host.state, host.vms, +Counter(host.free))
            for name, host in zone.hosts.items()
        },
        [
            replace(window, stranded={})  # a sum of floats, in the order that machines were loaded
            for cluster in ("", "c0", "c1", "c2")
            for window in watch.windows.series(cluster, 60, 0)
        ],
    )


@pytest.mark.parametrize("name", [name for name in ALL_FAULTS if not name.startswith(AUDIT_ONLY)])
def test_a_broken_placement_raises_an_alert(name):
    records = ALL_FAULTS[name](zone()).records
    alerts = read_all(ZoneWatch("z1"), records)
    assert name.split(":")[0] in [alert.check for alert in alerts]
    assert {(alert.zone, alert.offset) for alert in alerts} == {("z1", len(records) - 1)}


def test_it_goes_on_after_an_alert_and_after_an_unreadable_record():
    script = zone().create(vm("big", 8), "a").delete("big").create(vm("fine", 4), "a")
    watch = ZoneWatch("z1")
    assert [alert.check for alert in read_all(watch, script.records)] == ["capacity"]
    assert [alert.check for alert in watch.read(99, b"junk")] == ["unreadable"]
    script.create(vm("more"), "a")
    assert watch.read(100, codec(LedgerRecord).encode(script.records[-1]))[0].check == "capacity"
    assert watch.progress.alerts == 3


def test_a_record_read_twice_counts_once():
    records, once, twice = history(1)[0], ZoneWatch("z1"), ZoneWatch("z1")
    assert (
        read_all(once, records) == read_all(twice, records[:30]) == read_all(twice, records) == []
    )
    assert picture(once) == picture(twice)


@pytest.mark.parametrize("seed", range(6))
def test_a_kill_between_any_two_writes_loses_nothing(seed):
    records, disk, kills = history(seed)[0], Disk(seed), 0
    values = [codec(LedgerRecord).encode(record) for record in records]

    def restart():
        checkpoints = Checkpoints(disk.tables)
        return checkpoints, ZoneWatch("z1", checkpoints.rows(CLUSTERS), checkpoints.rows(WINDOWS))

    async def run():
        checkpoints, watch = restart()
        for offset in range(watch.progress.next_offset, len(values)):
            assert watch.read(offset, values[offset]) == []
            if watch.between_commits and (disk.random.random() < 0.4 or offset == len(values) - 1):
                await checkpoints.save(watch.take_changed())

    while True:
        disk.writes_left = disk.random.randrange(80)
        try:
            asyncio.run(run())
            break
        except Killed:
            kills += 1
    unbroken = ZoneWatch("z1")
    read_all(unbroken, records)
    assert kills > 3
    checkpoints, watch = restart()
    assert picture(watch) == picture(unbroken)
    disk.writes_left = float("inf")
    asyncio.run(checkpoints.save(watch.take_changed()))  # the last kill may have cut a sweep short
    alive = unbroken.zone.vms, unbroken.zone.remnants.all, unbroken.zone.statuses
    alive += (unbroken.zone.stranded,)
    assert len(disk.tables[CLUSTERS]) < sum(map(len, alive)) + 25


def test_tables_that_two_processes_wrote_at_once_are_rebuilt():
    records, watch = history(2)[0], ZoneWatch("z1")
    read_all(watch, records)
    rows = watch.take_changed()
    clusters = {key: value for key, value in rows[CLUSTERS].items() if value}
    assert picture(ZoneWatch("z1", clusters.items(), rows[WINDOWS].items())) == picture(watch)
    del clusters[next(key for key in clusters if b'"vm"' in key)]
    mixed = ZoneWatch("z1", clusters.items(), rows[WINDOWS].items())
    assert mixed.progress.next_offset == 0
    assert read_all(mixed, records) == []
    assert picture(mixed) == picture(watch)


def test_tables_of_format_1_are_read_on_with_no_false_alert():
    script, old = zone(version=1), ZoneWatch("z1")
    read_all(old, script.records)
    stored = old.zone.vms[TENANT, "old"].vm
    stored.on_failure, stored.migratable = "restart", True  # as that release wrote them
    rows = {key: row for key, row in old.take_changed()[CLUSTERS].items() if b"format" not in key}
    for step in (
        lambda s: s.upgraded().commit(),
        lambda s: s.inventory("fenced", "a").evacuate(old="b"),
    ):
        step(script)
        watch = ZoneWatch("z1", [(key, row) for key, row in rows.items() if row])
        assert watch.progress.next_offset and read_all(watch, script.records) == []
        rows |= watch.take_changed()[CLUSTERS]
    assert watch.zone.vms[TENANT, "old"].machine_id == "b"


def test_a_jump_raises_one_alert_and_the_windows_follow_the_clock_back():
    script, watch = Script(time=600).machine("a"), ZoneWatch("z1")
    script.later(10**6).create(vm("x"), "a").create(vm("y"), "a").later(-(10**6)).delete("x")
    values = [codec(LedgerRecord).encode(record) for record in script.records]
    alerts = [alert for at, value in enumerate(values) for alert in watch.read(at, value, 600)]
    assert [(alert.check, alert.offset) for alert in alerts] == [("time", 1), ("time", 3)]
    assert [(w.start, w.changes) for w in watch.windows.series("", 60, 0)] == [
        (600, {"released": 1})
    ]


def test_tables_of_a_newer_format_are_refused():
    tables = Disk(0).tables
    tables[CLUSTERS][b"mark"] = b"\x81\xa6format\x03"
    with pytest.raises(NewerFormat):
        Checkpoints(tables)


def test_windows_count_usage_rejections_and_conflicts():
    script = Script(time=600).machine("a", cluster="east").machine("b", cluster="west")
    script.create(vm("x", 2), "a", contested=True).create(vm("y", 4), "b").reject(vm("z", 9))
    script.later(60).delete("y").later(120).reject(vm("z"), code="quota")
    watch = ZoneWatch("z1")
    read_all(watch, script.records)
    first, second, third = watch.windows.series("", 60, 0)
    assert (first.start, second.start, third.start) == (600, 660, 780)
    assert (first.creates, first.conflicts, first.outcomes) == (3, 1, {"placed": 2, "rejected": 1})
    assert (first.usage.used, first.usage.usable) == ({"cpu": 6000}, {"cpu": 16000})
    assert (second.usage.vms, second.changes) == (1, {"released": 1})
    (joined,) = watch.windows.series("", 300, 0)
    assert (joined.rejections, joined.usage.vms) == ({"enough_resources": 1, "quota": 1}, 1)
    assert [window.usage.vms for window in watch.windows.series("west", 60, 0)] == [1, 0]
    assert [window.start for window in watch.windows.series("", 60, 700)] == [660, 780]


def test_old_windows_are_dropped_from_memory_and_from_the_table():
    script, watch = Script(time=600).machine("a").create(vm("x"), "a"), ZoneWatch("z1")
    read_all(watch, script.records)
    saved = watch.take_changed()[WINDOWS]
    read_all(watch, script.later(KEPT_SECONDS).delete("x").records)
    assert [window.start for window in watch.windows.series("", 60, 0)] == [600 + KEPT_SECONDS]
    changed = watch.take_changed()[WINDOWS]
    assert [changed[key] for key in saved] == [None, None]


def read_with_restarts(records):
    rows, alerts = {}, []
    for offset, record in enumerate(records):
        watch = ZoneWatch("z", [(key, value) for key, value in rows.items() if value])
        alerts += watch.read(offset, codec(LedgerRecord).encode(record))
        rows |= watch.take_changed()[CLUSTERS]
    return watch, alerts


def test_a_reservation_raises_an_alert_each_time_that_it_comes_to_be_at_risk():
    terms, script = Reservation("launch", 3), Script().machine("a")
    for state, missing in (("confirmed", 0), ("at_risk", 2), ("at_risk", 1), ("confirmed", 0)) * 2:
        booking = Booking(TENANT, terms, state, missing=missing, reason="a is fenced")
        script.commit(booking, Earmark(TENANT, "launch", 0, "a"))
    watch, alerts = read_with_restarts(script.records)
    assert [(alert.check, alert.offset) for alert in alerts] == [(AT_RISK, 2), (AT_RISK, 6)]
    assert "lacks room for 2 of its 3 VMs: a is fenced" in alerts[0].message
    assert watch.progress.alerts == 0


def test_the_life_of_a_reservation_raises_no_alert_whenever_the_observer_restarts():
    promising = Promising(a=8)
    promising.reserve("launch", 2)
    promising.create(vm("spot", 8), priority=-1, tenant="u")
    assert promising.draw("launch", "x").outcome == "placed"
    promising.at(WEEK + 1)
    assert promising.booking("launch").state == "ended"
    assert read_with_restarts(promising.ledger)[1] == []
