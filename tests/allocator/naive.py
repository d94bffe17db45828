"""A slow, plain model of a zone, which judges each batch of events against the promises."""

from collections import Counter

from schemas.inputs import ConfigChange, Request
from schemas.ledger import Held, Verdict, VmChange
from schemas.model import Needs
from schemas.units import amounts_of

ROOM_CODES = {"enough_resources", "enabled", "reserved", "hardware_generation", "labels", "pinned"}
ROOM_CODES |= {"apart", "together", "domains", "spread", "no_machines"}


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
        self.seen = Counter()

    def take(self, events):
        rulings = []
        for event in events:
            if type(event) is VmChange:
                next(r for r in reversed(rulings) if type(r[0]) is Verdict).append(event)
            else:
                rulings.append([event])
        for head, *changes in rulings:
            if type(head) is Held:
                self.holds[head.tenant, head.request_id] = head.holds
            elif type(head) is Verdict:
                self._judge(head, changes)
        for key, request in self.waiting.items():
            assert not self._surely_fits(request, self._ahead_of(key)), "it waits, though it fits"
        fenced = {name for name, state in self.states.items() if state == "fenced"}
        assert not fenced & {vm.machine_id for vm in self.vms.values()}

    def used(self, machine_id, but=()):
        on_it = (v for k, v in self.vms.items() if v.machine_id == machine_id and k not in but)
        return sum((amounts(vm.vm.size) for vm in on_it), Counter())

    def _judge(self, verdict, changes):
        key, source = (verdict.tenant, verdict.request_id), verdict.input
        self.seen.update([verdict.outcome, verdict.code, *(change.cause for change in changes)])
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
            assert verdict.reason and not changes
            if verdict.op == "create" and verdict.code in ROOM_CODES:
                assert not self._surely_fits(source, ahead), "refused, though there was room"
        elif verdict.outcome == "applied" and not isinstance(source, Request | None):
            self._operate(source)
        elif verdict.outcome == "placed":
            placed = [change.vm.vm_id for change in changes if change.cause == "placed"]
            assert placed == [vm.vm_id for vm in source.vms], "placed in part"
            self._judge_victims(source, changes, ahead)
        usage_before = self._usage(verdict.tenant)
        for change in changes:
            self._change(change, ahead if verdict.outcome == "placed" else ())
        for name, machine in self.machines.items():
            assert self.used(name) <= usable(machine), f"{name} is over capacity"
        self._judge_groups()
        self._judge_quota(verdict.tenant, usage_before)

    def _operate(self, change):
        if isinstance(change, ConfigChange):
            if change.vm_type:
                self.types[change.vm_type.name] = change.vm_type
            elif change.quota:
                self.quotas[change.quota.tenant] = change.quota
            elif change.op == "remove_quota":
                del self.quotas[change.name]
        elif change.machine:
            self.machines[change.machine.machine_id] = change.machine
            self.states.setdefault(change.machine.machine_id, "enable")
        elif change.op == "remove":
            assert not self.used(change.machine_id)
            del self.machines[change.machine_id], self.states[change.machine_id]
        else:
            self.states[change.machine_id] = change.op

    def _change(self, change, ahead):
        key = change.tenant, change.vm.vm_id
        before = self.vms.pop(key, None)
        assert change.previous_machine_id == (before.machine_id if before else "")
        assert (before is None) == (change.cause == "placed")
        assert before is None or change.generation > before.generation
        if change.cause == "moved":
            assert self.states[before.machine_id] != "unreachable"
        if change.cause == "lost":
            assert self.states[before.machine_id] == "fenced"
        if change.cause in ("placed", "moved"):
            assert self._suits(change.tenant, change.vm.needs, change.machine_id)
            assert amounts(change.vm.size) <= +self._free(change.machine_id, ahead) or not ahead
        if change.machine_id:
            self.vms[key] = change

    def _judge_victims(self, request, changes, ahead):
        victims = [change for change in changes if change.cause == "preempted"]
        assert all(victim.priority < request.priority for victim in victims)
        assert not (victims and self._surely_fits(request, ahead)), "preempted, though it fitted"
        keys = {(victim.tenant, victim.vm.vm_id) for victim in victims}
        for victim in victims:
            home = victim.previous_machine_id
            came = [amounts(c.vm.size) for c in changes if c.machine_id == home]
            room = self._free(home, ahead, but=keys - {(victim.tenant, victim.vm.vm_id)})
            assert not sum(came, Counter()) <= +room, "preempted for nothing"

    def _judge_groups(self):
        groups = {}
        for vm in self.vms.values():
            for group in (group for group in vm.vm.groups if group.hard):
                where = self._domain(vm.machine_id, group.scope)
                groups.setdefault((vm.tenant, group.name, group.rule), []).append((where, group))
        for (_, _, rule), members in groups.items():
            domains = {where for where, _ in members}
            labelled = {(where, group.fault_domain) for where, group in members}
            wanted = {"apart": len(members), "together": 1, "domains": len(labelled)}
            assert len(domains) == wanted.get(rule, len(domains)), f"{rule} is broken"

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
            self.states[machine_id] == "enable"
            and machine.reserved_for in ("", tenant)
            and machine.hardware_generation >= needs.min_hardware_generation
            and set(needs.requires) <= set(machine.labels)
            and not set(needs.forbids) & set(machine.labels)
            and needs.machine_id in ("", machine_id)
        )

    def _surely_fits(self, request, holders):
        """Exact for one VM, and for several identical ones with no group rule; else False."""
        first = request.vms[0]
        size, needs = first.size, first.needs
        if first.type:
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
                free = self._free(name, holders)
                copies += max(0, min(free[r] // amount for r, amount in amounts_of(size)))
        return copies >= len(request.vms)

    def _group_allows(self, tenant, group, machine_id, size, needs):
        here = self._domain(machine_id, group.scope)
        peers = [
            (self._domain(vm.machine_id, group.scope), peer.fault_domain)
            for vm in self.vms.values()
            for peer in vm.vm.groups
            if (vm.tenant, peer.name) == (tenant, group.name) and group.hard
        ]
        counts = Counter(where for where, _ in peers)
        if group.rule == "spread":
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
