"""A slow, plain model of a zone, which judges each batch of events against the promises."""

from collections import Counter

from msgspec.structs import replace

from schemas.hosts import MachineStatus
from schemas.inputs import STATE_AFTER, ConfigChange, Request
from schemas.ledger import Cleared, Fault, Held, Remnant, Seated, Stranded, Verdict, VmChange
from schemas.model import OUT_OF_TOUCH
from schemas.settings import Setting, Settings, with_setting
from tests.allocator.naive_hosts import NaiveHosts
from tests.allocator.naive_owners import NaiveOwners, is_migratable, on_failure
from tests.allocator.naive_parts import amounts, judge_seat, usable
from tests.allocator.naive_room import RULES, NaiveRoom

ROOM_CODES = {"enough_resources", "enabled", "reserved", "hardware_generation", "labels", "pinned"}
ROOM_CODES |= {*RULES, "no_machines", "stop_unconfirmed", "taints", "numa_nodes", "devices"}
ROOM_CODES |= {"dedicated_cores"}
FLAGS = ("failover_held", "avoided_until", "maintenance_due", "empty")
FACTS = {"adopted", "corrected", "returned"}


def is_spread(request):
    return any(group.rule == "spread" for group in request.vms[0].groups)


class NaiveZone(NaiveRoom):
    def __init__(self):
        super().__init__()
        self.quotas, self.statuses, self.settings, self.now = {}, {}, Settings(), 0.0
        self.hosts, self.answers, self.seen = NaiveHosts(self), Counter(), Counter()
        self.owners, self._consolidated = NaiveOwners(self), []

    def take(self, events, now):
        self.now = now
        rulings = []
        for event in events:
            if type(event) is Verdict:
                rulings.append([event])
            elif rulings:
                rulings[-1].append(event)
            else:
                self._follow(event)
        for ruling in rulings:
            self._judge(*ruling)
        empty = {name for name, status in self.statuses.items() if status.empty}
        assert not any(map(self.used, empty)), "a machine in use is published as empty"

    def judge_rest(self):
        """Call it when the allocator has no work left."""
        for key, request in self.waiting.items():
            if not any(self.hosts.may_run((request.tenant, vm.vm_id)) for vm in request.vms):
                ahead = self._not_lending(self._ahead_of(key), request.vms, self.now)
                assert not self._would_fit(request, ahead), f"{key} waits, but fits"
                if not (self.settings.confirm_release or request.vms[1:] or is_spread(request)):
                    spot = self._evictable_for(request.priority)
                    assert not self._would_fit(request, ahead, spot), f"{key} may evict, but waits"
        waits = {(request.tenant, request.vms[0].vm_id) for request in self.waiting.values()}
        assert self.stranded.keys() <= waits, "a stranded VM is forgotten"
        for key, vm in list(self.vms.items()):
            is_copied = vm.vm.size.disk_bytes and on_failure(vm.vm) == "stay"
            ends = [vm.machine_id, *([vm.previous_machine_id] if vm.cause == "moving" else [])]
            if is_copied and "fenced" in map(self.states.get, ends[1:]):
                self.seen["left in flight"] += 1
                del ends[1]
            if not any(
                name in self.statuses and self.statuses[name].failover_held for name in ends
            ):
                stays = on_failure(vm.vm) == "stay" and vm.cause != "moving"
                self.seen["disk stays"] += stays and self._is_down_by_default(vm)
                assert stays or "fenced" not in map(self.states.get, ends), f"{key} is left dead"
            if self.states[vm.machine_id] == "draining" and not self.sources():
                self._judge_left(key, vm)

    def _is_down_by_default(self, vm):
        return vm.vm.on_failure is None and self.states[vm.machine_id] == "fenced"

    def _evictable_for(self, priority):
        ceiling = min(priority, self.settings.evictable_below)
        in_touch = {name for name, state in self.states.items() if state not in OUT_OF_TOUCH}
        return {k for k, v in self.vms.items() if v.priority < ceiling and v.machine_id in in_touch}

    def _would_fit(self, request, ahead, but=()):
        """A stranded VM keeps off the machines on which it has failed, and may have to pause."""
        note = self.stranded.get((request.tenant, request.vms[0].vm_id))
        failed_on = note.vm.failed_on if note and note.request_id == request.request_id else ()
        is_paused = len(failed_on) >= self.settings.start_attempts
        if is_paused or self._is_over_quota(request):
            return False
        return self._surely_fits(request, ahead, but, failed_on)

    def _is_over_quota(self, request, but=()):
        quota = self.quotas.get(request.tenant, self.quotas.get("*"))
        note = self.stranded.get((request.tenant, request.vms[0].vm_id))
        if quota is None or (note and note.vm.cause == "stranded"):
            return False
        asked = sum((amounts(self._sized(v)) for v in request.vms), Counter(vms=len(request.vms)))
        after = self._usage(request.tenant, but) + asked
        limits = (("vms", quota.vms), ("cpu", quota.cpu_millis))
        return any(limit is not None and after[name] > limit for name, limit in limits)

    def _judge_left(self, key, vm):
        left = {(one.tenant, one.vm_id): one.code for one in self.statuses[vm.machine_id].left}
        assert key in left, f"the drain neither moves {key} nor says why"
        assert (left[key] == "not_migratable") == (not is_migratable(vm.vm))
        self.seen[f"left {left[key]}"] += 1
        if is_migratable(vm.vm) and not (left[key] == "move_failed" and vm.cause == "returned"):
            alone = Request("create", "", vm.tenant, (vm.vm,), vm.priority)
            del self.vms[key]
            assert not self._surely_fits(alone, self._not_lower(vm)), f"{key} could move"
            self.vms[key] = vm

    def _judge(self, verdict, *events):
        key, source = (verdict.tenant, verdict.request_id), verdict.input
        changes = [event for event in events if type(event) is VmChange]
        self.seen.update([verdict.outcome, verdict.code])
        self.seen.update(f"{verdict.op} {change.cause}" for change in changes)
        assert verdict.code != "internal_error", verdict.reason
        self.owners.hear(verdict, changes)
        ahead = self._ahead_of(key) if key in self.waiting else self._not_lower(source)
        if verdict.op == "create" and isinstance(source, Request):
            strictly, ahead = ahead, self._not_lending(ahead, source.vms, self.now)
            homes = {c.machine_id for c in changes if c.cause == "placed"}
            lenders = (hold for key in {*strictly} - {*ahead} for hold in self.holds.get(key, ()))
            self.seen["room lent"] += any(hold.machine_id in homes for hold in lenders)
        if verdict.outcome == "waiting":
            if key not in self.waiting and source.wait_seconds:
                self.lends_until[key] = self.now + source.wait_seconds
            self.waiting[key] = source
        elif verdict.request_id:
            self.answers[key] += 1
            assert self.answers[key] == 1, "answered twice"
            self.waiting.pop(key, None)
            self.holds.pop(key, None)
        if verdict.outcome in ("rejected", "waiting"):
            allowed = "preempted" if verdict.code == "preempting" else "lost"
            assert verdict.reason and {change.cause for change in changes} <= {allowed}
            if verdict.op == "create" and verdict.code in ROOM_CODES:
                assert not self._would_fit(source, ahead), "refused, though there was room"
        elif verdict.outcome == "applied" and not isinstance(source, Request | None):
            self._operate(source)
        elif verdict.outcome == "placed":
            placed = [change.vm.vm_id for change in changes if change.cause == "placed"]
            assert placed == [vm.vm_id for vm in source.vms], "placed in part"
        for turn, change in enumerate(changes if verdict.op == "evacuate" else ()):
            # A failover that is planned as a whole leaves only these without a machine.
            is_pinned = change.vm.needs and change.vm.needs.machine_id
            if change.cause == "stranded" and not (is_pinned or "for hosts" in change.reason):
                ahead_of_it = [c.priority for c in changes[:turn] if c.cause != "preempted"]
                assert min(ahead_of_it, default=2**31) >= change.priority, "failed over out of turn"
        victims = [change for change in changes if change.cause == "preempted"]
        if victims and verdict.op != "evacuate":
            self._judge_victims(source, victims, changes, ahead)
        usage_before, broken_before = self._usage(verdict.tenant), self._broken_groups()
        for event in events:
            if type(event) is VmChange:
                if event in victims and verdict.op == "evacuate":
                    self._judge_failovers_victim(changes[changes.index(event) :])
                self._change(verdict, event, ahead if verdict.outcome == "placed" else ())
            else:
                self._follow(event)
        is_told = bool(FACTS & {change.cause for change in changes})
        if changes and not (is_told or (verdict.op == "change" and source.change.as_flaw)):
            assert self._broken_groups() <= broken_before, "a group is broken"
        self._judge_quota(verdict.tenant, usage_before)
        if verdict.op == "consolidate":
            self._consolidated += [self.now] * len(changes)
            in_the_hour = sum(time > self.now - 3600 for time in self._consolidated)
            assert in_the_hour <= self.settings.consolidate_moves_per_hour, "too many moves"
            self.seen["group moved whole"] += len(changes) > 1

    def _follow(self, event):
        assert type(event) is not Fault, event.cause
        if type(event) is Held:
            self.holds[event.tenant, event.request_id] = event.holds
            if event.until is not None:
                self.lends_until.pop((event.tenant, event.request_id), None)
        elif type(event) is Remnant:
            self.remnants[event.copy.machine_id, event.generation] = event
            self.seen[event.kind] += 1
        elif type(event) is Cleared:
            del self.remnants[event.machine_id, event.generation]
        elif type(event) is Stranded:
            key = event.vm.tenant, event.vm.vm.vm_id
            self.seen["failures forgotten"] += self.stranded[key].retry_at is not None
            self.stranded[key] = event
        elif type(event) is Seated:
            key = event.tenant, event.vm_id
            self.vms[key] = replace(self.vms[key], seat=event.seat)
            self.seen["seated later"] += 1
        elif type(event) is Setting:
            self.settings = with_setting(self.settings, event.name, event.value)
            self.seen["hosts heard"] += 1
        elif type(event) is MachineStatus:
            self.statuses[event.machine_id] = event
            self.seen.update(flag for flag in FLAGS if getattr(event, flag))

    def _operate(self, change):
        if isinstance(change, ConfigChange):
            if change.vm_type:
                self.types[change.vm_type.name] = change.vm_type
            elif change.quota:
                self.quotas[change.quota.tenant] = change.quota
            elif change.op == "remove_quota":
                del self.quotas[change.name]
            elif change.op == "put_setting":
                self.settings = with_setting(self.settings, change.name, change.value)
        elif change.op == "put" or (change.machine and change.subject not in self.machines):
            self.machines[change.subject] = change.machine
            self.seen["shrunk"] += not self.used(change.subject) <= usable(change.machine)
            self.states.setdefault(change.subject, change.state)
        elif change.op == "remove":
            assert not self.used(change.machine_id)
            del self.machines[change.machine_id], self.states[change.machine_id]
        elif change.op in STATE_AFTER:
            self.states[change.machine_id] = STATE_AFTER[change.op]
        self.hosts.operate(change)

    def _change(self, verdict, change, ahead):
        key, home = (change.tenant, change.vm.vm_id), change.machine_id
        before, stranded = self.vms.pop(key, None), self.stranded.pop(key, None)
        if stranded:
            is_home = home == stranded.vm.previous_machine_id
            self.seen[
                f"{stranded.vm.cause}, {verdict.op} {'back home' if is_home else change.cause}"
            ] += 1
        else:
            assert (before is None) == (change.cause in ("placed", "adopted"))
        if change.cause == "stranded" or (change.cause == "preempted" and change.vm.requeue):
            self.stranded[key] = Stranded("", change)
        self.owners.allow(verdict, change, before, stranded)
        assert before is None or change.generation > before.generation
        self.hosts.obey(verdict, change, before, stranded)
        if home and change.cause not in FACTS:
            stays = before is not None and before.machine_id == home
            assert stays or self._suits(change.tenant, change.vm.needs, home)
            free, asked = self._free(home, ahead), self.taken(change)
            grown = asked - self.taken(before) if stays else asked
            if not stays:
                is_alone = verdict.op == "create" and len(verdict.input.vms) == 1
                is_plain = is_alone and not (self.holds or stranded)
                judge_seat(self.machines[home], free if is_plain else None, change)
            assert all(asked[name] <= free[name] for name in grown), f"{home} is over capacity"
        if home:
            self.vms[key] = change
        if change.cause == "adopted" and not self.used(home) <= usable(self.machines[home]):
            self.seen["overfull"] += 1

    def _judge_failovers_victim(self, changes):
        """The first of the changes is the victim's."""
        key = changes[0].tenant, changes[0].vm.vm_id
        heir = next(change for change in changes if change.cause != "preempted")
        assert heir.cause == "restarted" and key in self._evictable_for(heir.priority)
        alone = Request("create", "", heir.tenant, (heir.vm,), heir.priority)
        is_needless = not heir.vm.groups and self._surely_fits(alone, self._higher(heir))
        assert not is_needless, "preempted, though it would fit"

    def _judge_victims(self, request, victims, changes, ahead):
        keys = {(victim.tenant, victim.vm.vm_id) for victim in victims}
        assert keys <= self._evictable_for(request.priority)
        self.seen["stranded, preempting"] += request.actor == "berth"
        overdue = self.now - self.settings.stop_timeout_seconds
        freeing = [
            k for k, r in self.remnants.items() if r.kind == "stopping" and r.stop_at > overdue
        ]
        assert not self._would_fit(request, ahead, but=freeing), "preempted, though it would fit"
        for victim in victims if len(changes) > len(victims) else ():
            home = victim.previous_machine_id
            came = [self.taken(c) for c in changes if c.machine_id == home]
            room = self._free(home, ahead, but=keys - {(victim.tenant, victim.vm.vm_id)})
            if not sum(came, Counter()) <= +room:
                continue
            assert victim.tenant == request.tenant, "preempted for nothing"
            if self._is_over_quota(request, but=keys - {(victim.tenant, victim.vm.vm_id)}):
                self.seen["preempted for a quota"] += 1
            else:
                joined = {group.name for vm in request.vms for group in vm.groups if group.hard}
                assert joined & {group.name for group in victim.vm.groups}, "preempted for nothing"
                self.seen["preempted for a group"] += 1

    def _judge_quota(self, tenant, before):
        if quota := self.quotas.get(tenant, self.quotas.get("*")):
            after = self._usage(tenant)
            for name, limit in (("vms", quota.vms), ("cpu", quota.cpu_millis)):
                assert limit is None or after[name] <= max(limit, before[name]), "over quota"
