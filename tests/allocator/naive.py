"""A slow, plain model of a zone, which judges each batch of events against the promises."""

from collections import Counter, defaultdict

from msgspec.structs import replace

from schemas.hosts import MachineStatus
from schemas.inputs import STATE_AFTER, ConfigChange, Request
from schemas.ledger import Cleared, Held, Remnant, Verdict, VmChange
from schemas.model import Needs
from schemas.settings import Settings, with_setting
from schemas.units import amounts_of
from tests.allocator.naive_hosts import NaiveHosts

ROOM_CODES = {"enough_resources", "enabled", "reserved", "hardware_generation", "labels", "pinned"}
RULES = ("apart", "together", "domains", "spread")
ROOM_CODES |= {*RULES, "no_machines", "stop_unconfirmed"}
FLAGS = ("failover_held", "avoided_until", "maintenance_due")


def amounts(size):
    return Counter(dict(amounts_of(size))) if size else Counter()


def usable(machine):
    left = amounts(machine.capacity) - amounts(machine.reserve)
    left["cpu"] = left["cpu"] * machine.cpu_overcommit_percent // 100
    return left


class NaiveZone:
    def __init__(self):
        self.machines, self.states, self.types, self.quotas = {}, {}, {}, {}
        self.vms, self.waiting, self.holds, self.answers = {}, {}, {}, Counter()
        self.remnants, self.statuses, self.settings = {}, {}, Settings()
        self.hosts, self.seen, self.now = NaiveHosts(self), Counter(), 0.0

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

    def judge_rest(self):
        """Call it when the allocator has no work left."""
        for key, request in self.waiting.items():
            if not any(self.hosts.may_run((request.tenant, vm.vm_id)) for vm in request.vms):
                assert not self._surely_fits(request, self._ahead_of(key)), f"{key} waits, but fits"
        for key, vm in list(self.vms.items()):
            ends = [vm.machine_id, *([vm.previous_machine_id] if vm.cause == "moving" else [])]
            if not any(
                name in self.statuses and self.statuses[name].failover_held for name in ends
            ):
                stays = vm.vm.on_failure == "stay" and vm.cause != "moving"
                assert stays or "fenced" not in map(self.states.get, ends), f"{key} is left dead"
            if self.states[vm.machine_id] == "draining" and not self.sources():
                self._judge_left(key, vm)

    def sources(self):
        return [remnant.copy for remnant in self.remnants.values() if remnant.kind == "source"]

    def used(self, machine_id, but=()):
        vms = [vm for key, vm in self.vms.items() if key not in but]
        vms += [r.copy for key, r in self.remnants.items() if r.kind != "away" and key not in but]
        return sum((amounts(vm.vm.size) for vm in vms if vm.machine_id == machine_id), Counter())

    def _judge_left(self, key, vm):
        left = {(one.tenant, one.vm_id): one.code for one in self.statuses[vm.machine_id].left}
        assert key in left, f"the drain neither moves {key} nor says why"
        assert (left[key] == "not_migratable") == (not vm.vm.migratable)
        self.seen[f"left {left[key]}"] += 1
        if vm.vm.migratable and not (left[key] == "move_failed" and vm.cause == "returned"):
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
        ahead = self._ahead_of(key) if key in self.waiting else self._not_lower(source)
        if verdict.outcome == "waiting":
            self.waiting[key] = source
        elif verdict.request_id:
            self.answers[key] += 1
            assert self.answers[key] == 1, "answered twice"
            self.waiting.pop(key, None)
            self.holds.pop(key, None)
        if verdict.outcome in ("rejected", "waiting"):
            assert verdict.reason and (not changes or verdict.code == "preempting")
            if verdict.op == "create" and verdict.code in ROOM_CODES:
                assert not self._surely_fits(source, ahead), "refused, though there was room"
        elif verdict.outcome == "applied" and not isinstance(source, Request | None):
            self._operate(source)
        elif verdict.outcome == "placed":
            placed = [change.vm.vm_id for change in changes if change.cause == "placed"]
            assert placed == [vm.vm_id for vm in source.vms], "placed in part"
        if victims := [change for change in changes if change.cause == "preempted"]:
            self._judge_victims(source, victims, changes, ahead)
        usage_before, broken_before = self._usage(verdict.tenant), self._broken_groups()
        for event in events:
            if type(event) is VmChange:
                self._change(verdict, event, ahead if verdict.outcome == "placed" else ())
            else:
                self._follow(event)
        if changes and not {"adopted", "returned"} & {change.cause for change in changes}:
            assert self._broken_groups() <= broken_before, "a group is broken"
        self._judge_quota(verdict.tenant, usage_before)

    def _follow(self, event):
        if type(event) is Held:
            self.holds[event.tenant, event.request_id] = event.holds
        elif type(event) is Remnant:
            self.remnants[event.copy.machine_id, event.generation] = event
            self.seen[event.kind] += 1
        elif type(event) is Cleared:
            del self.remnants[event.machine_id, event.generation]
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
            before = self.machines.get(change.subject, change.machine)
            assert usable(before) & self.used(change.subject) <= usable(change.machine), "shrunk"
            self.machines[change.subject] = change.machine
            self.states.setdefault(change.subject, change.state)
        elif change.op == "remove":
            assert not self.used(change.machine_id)
            del self.machines[change.machine_id], self.states[change.machine_id]
        elif change.op in STATE_AFTER:
            self.states[change.machine_id] = STATE_AFTER[change.op]
        self.hosts.operate(change)

    def _change(self, verdict, change, ahead):
        key, home = (change.tenant, change.vm.vm_id), change.machine_id
        before = self.vms.pop(key, None)
        assert (before is None) == (change.cause in ("placed", "adopted"))
        assert before is None or change.generation > before.generation
        self.hosts.obey(verdict, change, before)
        if home and change.cause not in ("adopted", "returned"):
            stays = before is not None and before.machine_id == home
            assert stays or self._suits(change.tenant, change.vm.needs, home)
            free, asked = self._free(home, ahead), amounts(change.vm.size)
            grown = asked - amounts(before.vm.size) if stays else asked
            assert all(asked[name] <= free[name] for name in grown), f"{home} is over capacity"
        if home:
            self.vms[key] = change
        if change.cause == "adopted" and not self.used(home) <= usable(self.machines[home]):
            self.seen["overfull"] += 1

    def _judge_victims(self, request, victims, changes, ahead):
        assert all(victim.priority < request.priority for victim in victims)
        overdue = self.now - self.settings.stop_timeout_seconds
        freeing = [
            k for k, r in self.remnants.items() if r.kind == "stopping" and r.stop_at > overdue
        ]
        assert not self._surely_fits(request, ahead, but=freeing), "preempted, though it would fit"
        keys = {(victim.tenant, victim.vm.vm_id) for victim in victims}
        for victim in victims if len(changes) > len(victims) else ():
            home = victim.previous_machine_id
            came = [amounts(c.vm.size) for c in changes if c.machine_id == home]
            room = self._free(home, ahead, but=keys - {(victim.tenant, victim.vm.vm_id)})
            assert not sum(came, Counter()) <= +room, "preempted for nothing"

    def _members(self):
        """Each hard group's (domain, fault domain, VM). A moving VM may be in two domains."""
        groups = defaultdict(set)
        for vms, rules in ((self.vms.values(), RULES), (self.sources(), ("apart", "domains"))):
            for vm in vms:
                for group in (g for g in vm.vm.groups if g.hard and g.rule in rules):
                    where = self._domain(vm.machine_id, group.scope)
                    member = where, group.fault_domain, vm.vm.vm_id
                    groups[vm.tenant, group.name, group.rule].add(member)
        return groups

    def _broken_groups(self):
        broken = set()
        for key, members in self._members().items():
            domains = {where for where, _, _ in members}
            labelled = {(where, label) for where, label, _ in members}
            wanted = {"apart": len(members), "together": 1, "domains": len(labelled)}
            if len(domains) != wanted.get(key[2], len(domains)):
                broken.add(key)
        return broken

    def _judge_quota(self, tenant, before):
        if quota := self.quotas.get(tenant, self.quotas.get("*")):
            after = self._usage(tenant)
            for name, limit in (("vms", quota.vms), ("cpu", quota.cpu_millis)):
                assert limit is None or after[name] <= max(limit, before[name]), "over quota"

    def _usage(self, tenant):
        own = [vm for vm in self.vms.values() if vm.tenant == tenant]
        return sum((amounts(vm.vm.size) for vm in own), Counter(vms=len(own)))

    def _not_lower(self, source):
        priority = getattr(source, "priority", 0)
        return [key for key, request in self.waiting.items() if request.priority >= priority]

    def _ahead_of(self, key):
        queue = sorted(self.waiting, key=lambda other: -self.waiting[other].priority)
        return queue[: queue.index(key)]

    def _free(self, machine_id, holders, but=()):
        free = usable(self.machines[machine_id])
        free.subtract(self.used(machine_id, but))
        for hold in (hold for key in holders for hold in self.holds.get(key, ())):
            if hold.machine_id == machine_id:
                free.subtract(amounts(hold.size))
        return free

    def _domain(self, machine_id, scope):
        machine = self.machines[machine_id]
        rack = (machine.cluster, machine.rack or machine_id)
        return {"machine": machine_id, "rack": rack}.get(scope) or getattr(machine, scope)

    def _suits(self, tenant, needs, machine_id):
        machine, needs = self.machines[machine_id], needs or Needs()
        return (
            self.states[machine_id] == "enabled"
            and machine.reserved_for in ("", tenant)
            and machine.hardware_generation >= needs.min_hardware_generation
            and set(needs.requires) <= set(machine.labels)
            and not set(needs.forbids) & set(machine.labels)
            and needs.machine_id in ("", machine_id)
        )

    def _surely_fits(self, request, holders, but=()):
        """Exact for one VM, and for several identical ones with no group rule; else False."""
        first = request.vms[0]
        size, needs = first.size, first.needs
        if size is None:
            size, needs = self.types[first.type].size, self.types[first.type].needs
        same = all(
            (v.size, v.type, v.needs) == (first.size, first.type, first.needs) for v in request.vms
        )
        if not same or (len(request.vms) > 1 and any(vm.groups for vm in request.vms)):
            return False
        copies = 0
        for name in self.machines:
            if self._suits(request.tenant, needs, name) and all(
                self._group_allows(request.tenant, group, name, size, needs)
                for group in first.groups
            ):
                free = self._free(name, holders, but)
                copies += max(0, min(free[r] // amount for r, amount in amounts_of(size)))
        return copies >= len(request.vms)

    def _group_allows(self, tenant, group, machine_id, size, needs):
        here = self._domain(machine_id, group.scope)
        peers = [member[:2] for member in self._members()[tenant, group.name, group.rule]]
        counts = Counter(where for where, _ in peers)
        if group.rule == "spread":
            needs = needs and replace(needs, machine_id="")  # a pin is no way round the rule
            able = [
                counts[self._domain(name, group.scope)]
                for name, machine in self.machines.items()
                if self._suits(tenant, needs, name) and amounts(size) <= usable(machine)
            ]
            return counts[here] + 1 - min(able, default=0) <= group.max_skew
        return {
            "apart": here not in counts,
            "together": set(counts) <= {here},
            "domains": all(label == group.fault_domain for where, label in peers if where == here),
        }[group.rule]
