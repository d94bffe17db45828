"""Drives a roll. Each turn looks at the zone afresh and takes one step, so any may be the last."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import msgspec

from berth.roll import control, steps
from berth.roll.drain_watch import UNTOLD, Stillness, left_on, unconfirmed_on
from berth.roll.order import Order, Unit, Units
from berth.roll.room import LACK_OF_ROOM, Move, moves_for_room
from berth.roll.site import Site
from berth.roll.steps import Host, Note, counted, rolls_in
from berth.roll.upgraders import Upgrader
from schemas.hosts import Left
from schemas.keys import key_of

# The zone may need a few commits to look again at VMs that it could not move.
_SETTLING_SECONDS = 2.0
_FIRST_REMINDER_SECONDS, _REMINDER_SECONDS = 10.0, 60.0
_TRIES_FOR_ROOM = 8
_FIXED = ("not_migratable", "pinned")
_TO_EMPTY = (steps.DRAINING, steps.FAILED)
_OUT = (*_TO_EMPTY, steps.UPGRADING, steps.UPGRADED)


class Stop(msgspec.Struct):
    machine_id: str
    why: str
    advice: str = ""
    can_resume: bool = True


_INTERRUPTED = Stop("", "it was interrupted")


class Outcome(msgspec.Struct):
    upgraded: list[str] = []
    """By this process, in order."""
    skipped: list[str] = []
    left: dict[str, list[Left]] = {}
    """The VMs for which machines were skipped, or the roll has stopped."""
    stop: Stop | None = None


class Roller:
    def __init__(
        self,
        site: Site,
        name: str,
        note: Note,
        upgrader: Upgrader,
        patience: float,
        tell: Callable[[str], None],
    ) -> None:
        self._site, self._zone, self._name = site, site.zone, name
        self._run, self._terms = note.run, note.terms
        self._upgrader, self._patience, self._tell = upgrader, patience, tell
        self._order, self._stillness = Order(site.zone), Stillness(site.zone)
        self.outcome = Outcome()
        self.is_interrupted = False
        self._hosts: dict[str, Host] = {}
        self._ended: dict[str, str] = {}
        """What the upgrader has reported, until that is recorded."""
        self._drained_at: dict[str, int] = {}
        """The `state_sequence` with which each upgrade began."""
        self._is_one_by_one = False
        self._making_way: list[Move] = []
        self._tries: Counter[tuple[str, int]] = Counter()
        """To make room for a machine's VMs, by how many were left."""
        self._reminded_at = -float("inf")

    def run(self) -> Outcome:
        """Before it stops, commands that run may end, and their machines return to service."""
        while True:
            self._look()
            if self._record_endings() or self._bring_back():
                continue
            is_finished = len(self._at(steps.DONE)) == len(self._hosts)
            if is_finished and self.outcome.stop is _INTERRUPTED:
                self.outcome.stop = None
            if self.outcome.stop:
                if not self._upgrader.is_busy:
                    self._record_stop(self.outcome.stop)
                    return self.outcome
            elif is_finished:
                control.release(self._site, self._hosts)
                return self.outcome
            elif self._start_upgrades() or self._take_out_more() or self._mind_drains():
                continue
            self._site.wait()

    def _stop(self, stop: Stop) -> None:
        if self.outcome.stop is None:
            self.outcome.stop = stop
            if self._upgrader.is_busy:
                self._tell("The roll stops, once the commands that run have ended.")

    def _look(self) -> None:
        before, hosts = self._hosts, rolls_in(self._zone).get(self._name, [])
        self._hosts = {host.machine_id: host for host in hosts if host.note.run == self._run}
        gone = before.keys() - self._hosts.keys() - set(self.outcome.skipped)
        other = next((host.note for host in hosts if host.note.run != self._run), None)
        if other and other.run != steps.ABANDONED:
            runner = other.runner or "another program"
            self._stop(Stop("", f"{runner} has taken it over", can_resume=False))
        elif other or (not hosts and (gone or not before)):
            self._stop(Stop("", "it has been abandoned", can_resume=False))
        else:
            for name in sorted(gone):
                self.outcome.skipped.append(name)
                self._tell(f"{name}: taken out of the roll")
        for host in self._hosts.values():
            if trouble := self._trouble_with(host):
                advice = "Enable it once it is sound, or name it to `berth maintenance skip`."
                self._stop(Stop(host.machine_id, trouble, advice))
        if self.is_interrupted:
            self._stop(_INTERRUPTED)

    def _trouble_with(self, host: Host) -> str:
        status = host.status
        expected = "draining" if host.step in _OUT else "enabled"
        if status.state != expected and (host.step, status.state) != (steps.UPGRADED, "enabled"):
            return f"someone else has made it {status.state}, at the step {host.step}"
        began = self._drained_at.get(host.machine_id, status.state_sequence)
        if status.state == "draining" and began != status.state_sequence:
            return "someone else has set its state during its upgrade"
        if host.step == steps.DONE and status.avoided_until is not None:
            return f"since its upgrade, {status.failed_starts} starts in a row have failed on it"
        return ""

    def _at(self, *wanted: str) -> list[Host]:
        return [host for host in self._hosts.values() if host.step in wanted]

    def _units(self, hosts: Iterable[Host]) -> Units:
        fleet, units = self._zone.fleet, Units()
        for host in hosts:
            machine = fleet.records[fleet.slot_of[host.machine_id]]
            in_rack = self._terms.by_rack and machine.rack
            key = (machine.cluster, machine.rack) if in_rack else (host.machine_id,)
            units.setdefault(key, []).append(host)
        return units

    def _record_endings(self) -> bool:
        self._ended |= self._upgrader.poll()
        hosts = [host for host in self._at(steps.UPGRADING) if host.machine_id in self._ended]
        self._ended = {host.machine_id: self._ended[host.machine_id] for host in hosts}
        if not hosts:
            return False
        for name, failure in self._ended.items():
            if failure:
                self._tell(f"{name}: {failure}")
                advice = (
                    "It stays drained. The command will run on it again, unless you name it to "
                    "`berth maintenance done` or `skip`."
                )
                self._stop(Stop(name, failure, advice))
        whys = (self._ended[host.machine_id] for host in hosts)
        self._site.write(
            [
                host.to(steps.FAILED if why else steps.UPGRADED, why=why)
                for host, why in zip(hosts, whys, strict=True)
            ]
        )
        return True

    def _bring_back(self) -> bool:
        hosts = [host for host in self._at(steps.UPGRADED) if not self._trouble_with(host)]
        if drained := [host.machine_id for host in hosts if host.status.state == "draining"]:
            self._site.change("enable", drained)
        elif hosts:
            self._site.write([host.to(steps.DONE) for host in hosts])
            for count, host in enumerate(hosts, len(self._at(steps.DONE)) + 1):
                self.outcome.upgraded.append(host.machine_id)
                self._tell(f"{host.machine_id}: done, {count:,} of {len(self._hosts):,}")
        return bool(hosts)

    def _take_out_more(self) -> bool:
        out, waiting = self._out_and_waiting()
        emptying = self._units(self._at(*_TO_EMPTY)).values()
        self._is_one_by_one = self._is_one_by_one and bool(emptying)
        if rest := self._rest_of_racks(out, waiting):
            chosen = rest
        elif self._is_one_by_one or any(self._is_stuck(unit) for unit in emptying):
            return False
        else:
            most = self._terms.at_once - len(out)
            units = self._order.next(list(waiting.values()), list(out.values()), most)
            chosen = [host for unit in units for host in unit]
        if chosen:
            self._drain(chosen)
        return bool(chosen)

    def _out_and_waiting(self) -> tuple[Units, Units]:
        return self._units(self._at(*_OUT)), self._units(self._at(steps.WAITING))

    def _rest_of_racks(self, out: Units, waiting: Units) -> list[Host]:
        """A crash can leave a rack drained in part."""
        if not self._terms.by_rack or len(out) > self._terms.at_once:
            return []
        return [host for key in out for host in waiting.get(key, ())]

    def _drain(self, hosts: Sequence[Host]) -> None:
        self._site.write([host.to(steps.DRAINING) for host in hosts])
        names = [
            host.machine_id
            for host in self._again(hosts, steps.DRAINING)
            if host.status.state == "enabled"
        ]
        for name in names:
            count = self._zone.residents.count(self._zone.fleet.slot_of[name])
            self._tell(f"{name}: draining {counted(count, 'VM')}")
        self._site.change("drain", names)
        # One that was skipped in that moment has nobody else to return it to service.
        statuses = map(self._zone.statuses.of, names)
        self._site.change(
            "enable", [s.machine_id for s in statuses if s.state == "draining" and not s.roll]
        )

    def _again(self, hosts: Sequence[Host], step: str) -> list[Host]:
        """As they stand now, those that have come to the step and are still this process's."""
        found = control.hosts_among(self._zone, [host.machine_id for host in hosts])
        return [host for host in found if (host.step, host.note.run) == (step, self._run)]

    def _is_clear(self, unit: Unit, causes: Sequence[str]) -> bool:
        """Whether all that is left on its machines is VMs that the operator lets stay."""
        allowed = set(causes).intersection(self._terms.may_stay)
        lefts = (left_on(self._zone, host) for host in unit)
        return all(left is not None and all(vm.code in allowed for vm in left) for left in lefts)

    def _is_stuck(self, unit: Unit) -> bool:
        is_at_rest = all(left_on(self._zone, host) is not None for host in unit)
        return is_at_rest and not self._is_clear(unit, _FIXED)

    def _start_upgrades(self) -> bool:
        running = self._at(steps.UPGRADING)
        if (
            self._rest_of_racks(*self._out_and_waiting())
            or len(self._units(running)) >= self._terms.at_once
        ):
            return False
        down = self._groups_on(running)
        for unit in self._units(self._at(*_TO_EMPTY)).values():
            if self._is_clear(unit, _FIXED) and down.isdisjoint(self._groups_on(unit)):
                self._upgrade(unit)
                return True
        return False

    def _groups_on(self, hosts: Iterable[Host]) -> set[tuple[str, str]]:
        """Members that stay on their machines should not all be down at once."""
        vms = (vm for host in hosts for vm in self._zone.residents_of(host.machine_id))
        return {(vm.tenant, g.name) for vm in vms for g in vm.vm.groups if g.rule != "together"}

    def _upgrade(self, unit: Unit) -> None:
        self._site.write([host.to(steps.UPGRADING, why="") for host in unit])
        hosts, fleet = self._again(unit, steps.UPGRADING), self._zone.fleet
        # The zone has gone on while that was written.
        is_drained = all(host.status.state == "draining" for host in hosts)
        if not (is_drained and self._is_clear(hosts, steps.MAY_STAY)):
            before = {host.machine_id: host.step for host in unit}
            self._site.write([host.to(before[host.machine_id]) for host in hosts])
            return
        for host in hosts:
            name, staying = host.machine_id, self._zone.residents_of(host.machine_id)
            self._drained_at[name] = host.status.state_sequence
            kept = f", with {counted(len(staying), 'VM')} on it" if staying else ""
            self._tell(f"{name}: upgrading{kept}")
            self._upgrader.start(fleet.records[fleet.slot_of[name]], staying)

    def _mind_drains(self) -> bool:
        hosts, now = self._at(*_TO_EMPTY), self._site.now()
        sources = self._zone.remnants.sources
        self._making_way = [m for m in self._making_way if m.key in sources]
        names = {host.machine_id for host in hosts if left_on(self._zone, host) is None}
        names |= {move.vm.machine_id for move in self._making_way}
        self._stillness.look(names | {host.machine_id for host in hosts}, now)
        for name in sorted(names):
            self._mind_silence(name, now - self._stillness.of(name), now)
        units = list(self._units(hosts).values())
        # Any other machine that is out may yet bring room back.
        if names or not units or len(hosts) < len(self._at(*_OUT)):
            return False
        if now - self._stillness.since < _SETTLING_SECONDS or not all(map(self._is_stuck, units)):
            return False
        self._resolve(units)
        return True

    def _mind_silence(self, name: str, seconds: float, now: float) -> None:
        is_due = seconds >= _FIRST_REMINDER_SECONDS and now - self._reminded_at >= _REMINDER_SECONDS
        if not (is_due or seconds >= self._patience):
            return
        owed = ", ".join(list(unconfirmed_on(self._zone, name))[:3])
        why = f"no host has confirmed {owed}" if owed else "other moves have kept its own waiting"
        advice = "Does a dispatcher run? `berth moves list` has the moves in flight."
        if seconds >= self._patience:
            self._stop(Stop(name, f"for {seconds:,.0f} s, {why}", advice))
        else:
            self._tell(f"{name}: for {seconds:,.0f} s, {why}. {advice}")
            self._reminded_at = now

    def _resolve(self, stuck: list[Unit]) -> None:
        """Nothing else is out of service, and nothing moves."""
        unit = min(stuck, key=lambda unit: all(host.step == steps.DRAINING for host in unit))
        others = [h for each in stuck if each is not unit for h in each if h.step == steps.DRAINING]
        if others:  # each may need the other's room
            self._site.change("enable", [host.machine_id for host in others])
            self._site.write([host.to(steps.WAITING) for host in others])
            for host in others:
                self._tell(f"{host.machine_id}: put off, since another cannot be emptied either")
            self._is_one_by_one = True
        elif self._is_clear(unit, steps.MAY_STAY):
            self._upgrade(unit)
        else:
            hosts = [host for host in unit if not self._is_clear([host], steps.MAY_STAY)]
            if not self._make_room(hosts):
                self._give_up_on(hosts)

    def _in_the_way(self, host: Host) -> list[Left]:
        return [vm for vm in left_on(self._zone, host) or () if vm.code not in self._terms.may_stay]

    def _make_room(self, hosts: list[Host]) -> bool:
        """The drain then takes it by itself. Limits on moves may call for several tries."""
        stuck = []
        for host in hosts:
            left = self._in_the_way(host)
            self._tries[host.machine_id, len(left)] += 1
            is_worth_it = self._tries[host.machine_id, len(left)] <= _TRIES_FOR_ROOM
            if is_worth_it and all(vm.code in (*LACK_OF_ROOM, UNTOLD) for vm in left):
                stuck.append([self._zone.vms[key_of(vm.tenant, vm.vm_id)] for vm in left])
        self._making_way = moves_for_room(self._zone, stuck, self._hosts) if stuck else []
        if self._making_way:
            count = counted(len(self._making_way), "other VM")
            self._tell(f"Moving {count}, to make room for those that are left.")
            self._site.move(self._making_way)
            self._stillness.since = self._site.now()
        return bool(self._making_way)

    def _give_up_on(self, hosts: list[Host]) -> None:
        for host in hosts:
            left = self.outcome.left[host.machine_id] = self._in_the_way(host)
            why = f"{len(left):,} cannot move, such as {left[0].vm_id!r}: {left[0].reason}"
            if self._terms.skips_stuck:
                self.outcome.skipped.append(host.machine_id)
                self._tell(f"{host.machine_id}: skipped: {why}")
            else:
                advice = "It drains on. Mend the cause, or name it to `berth maintenance skip`."
                self._stop(Stop(host.machine_id, why, advice))
        if self._terms.skips_stuck:
            control.release(self._site, [host.machine_id for host in hosts])

    def _record_stop(self, stop: Stop) -> None:
        whys = {stop.machine_id: stop.why}
        while self._hosts and stop.can_resume:
            hosts = self._hosts.items()
            self._site.write([h.to(h.step, run="", why=whys.get(m, h.note.why)) for m, h in hosts])
            found = control.hosts_among(self._zone, self._hosts)
            self._hosts = {host.machine_id: host for host in found if host.note.run == self._run}
