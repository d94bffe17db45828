"""What a zone holds and what would fit in it, worked out afresh at each question."""

from collections import Counter, defaultdict

from msgspec.structs import replace

from schemas.model import Needs
from tests.allocator.naive_parts import amounts, charged, copies, usable

RULES = ("apart", "together", "domains", "spread")


class NaiveRoom:
    def __init__(self):
        self.machines, self.states, self.types = {}, {}, {}
        self.vms, self.remnants, self.waiting, self.holds = {}, {}, {}, {}
        self.stranded, self.lends_until = {}, {}

    def sources(self):
        return [remnant.copy for remnant in self.remnants.values() if remnant.kind == "source"]

    def used(self, machine_id, but=()):
        vms = [vm for key, vm in self.vms.items() if key not in but]
        vms += [r.copy for key, r in self.remnants.items() if r.kind != "away" and key not in but]
        return sum((self.taken(vm) for vm in vms if vm.machine_id == machine_id), Counter())

    def taken(self, change):
        machine = self.machines[change.machine_id]
        return charged(machine, change.vm.size, change.vm.needs, change.seat)

    def _members(self, but=()):
        """Each hard group's (domain, fault domain, VM). A moving VM may be in two domains."""
        groups = defaultdict(set)
        running = [vm for key, vm in self.vms.items() if key not in but]
        for vms, rules in ((running, RULES), (self.sources(), ("apart", "domains"))):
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

    def _usage(self, tenant, but=()):
        vms = [vm for key, vm in self.vms.items() if key not in but]
        vms += [note.vm for note in self.stranded.values() if note.vm.cause == "stranded"]
        own = [vm for vm in vms if vm.tenant == tenant]
        return sum((amounts(vm.vm.size) for vm in own), Counter(vms=len(own)))

    def _not_lower(self, source):
        priority = getattr(source, "priority", 0)
        return [key for key, request in self.waiting.items() if request.priority >= priority]

    def _higher(self, vm):
        return [key for key, request in self.waiting.items() if request.priority > vm.priority]

    def _not_lending(self, holders, vms, now):
        hints = [vm.lifetime_seconds for vm in vms]
        if None in hints:
            return holders
        return [key for key in holders if now + max(hints) >= self.lends_until.get(key, 0)]

    def _sized(self, vm):
        return vm.size or self.types[vm.type].size

    def _ahead_of(self, key):
        queue = sorted(self.waiting, key=lambda other: -self.waiting[other].priority)
        return queue[: queue.index(key)]

    def _free(self, machine_id, holders, but=()):
        free = usable(self.machines[machine_id])
        free.subtract(self.used(machine_id, but))
        for hold in (hold for key in holders for hold in self.holds.get(key, ())):
            if hold.machine_id == machine_id:
                free.subtract(charged(self.machines[machine_id], hold.size, seat=hold.seat))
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
            and set(machine.taints) <= set(needs.tolerates)
            and needs.machine_id in ("", machine_id)
        )

    def _surely_fits(self, request, holders, but=(), failed_on=()):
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
        fitting = 0
        for name in self.machines.keys() - set(failed_on):
            if self._suits(request.tenant, needs, name) and all(
                self._group_allows(request.tenant, group, name, size, needs, but)
                for group in first.groups
            ):
                free = self._free(name, holders, but)
                fitting += copies(self.machines[name], free, size, needs)
        return fitting >= len(request.vms)

    def _group_allows(self, tenant, group, machine_id, size, needs, but):
        here = self._domain(machine_id, group.scope)
        peers = [member[:2] for member in self._members(but)[tenant, group.name, group.rule]]
        counts = Counter(where for where, _ in peers)
        if group.rule == "spread":
            needs = needs and replace(needs, machine_id="")  # a pin is no way round the rule
            able = [
                machine
                for name, machine in self.machines.items()
                if self._suits(tenant, needs, name)
                and copies(machine, usable(machine), size, needs)
            ]
            able = [m for m in able if size.gpu_millis or not m.capacity.gpu_millis] or able
            levels = (counts[self._domain(machine.machine_id, group.scope)] for machine in able)
            return counts[here] + 1 - min(levels, default=0) <= group.max_skew
        return {
            "apart": here not in counts,
            "together": set(counts) <= {here},
            "domains": all(label == group.fault_domain for where, label in peers if where == here),
        }[group.rule]
