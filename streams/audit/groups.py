"""The hard group rules, judged once all of a verdict's changes are in."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from schemas.ledger import VmChange
from schemas.model import Group
from streams.audit.commits import Entry
from streams.audit.findings import Report
from streams.audit.hosts import Domain, Host
from streams.audit.zone import Members, Zone


class GroupChecks:
    """Blames only arrivals: departures can leave a `spread` group uneven, which is no fault."""

    def __init__(self, zone: Zone, report: Report) -> None:
        self._zone, self._report = zone, report
        self._domains_before: dict[tuple[str, str], int] = {}
        self.arrivals: list[tuple[int, VmChange, Sequence[Group]]] = []

    def note_arrival(self, sequence: int, change: VmChange, groups: Sequence[Group]) -> None:
        """Call it before the zone has the change. One that stays arrives in the groups it joins."""
        self.arrivals.append((sequence, change, groups))
        for group in groups:
            members = self._zone.groups.get((change.tenant, group.name))
            domains = len(members.counts) if members else 0
            self._domains_before.setdefault((change.tenant, group.name), domains)

    def judge(self, entry: Entry) -> None:
        newcomers: defaultdict[tuple[Members, Domain], list[VmChange]] = defaultdict(list)
        last: dict[tuple[Members, Domain], int] = {}
        terms = getattr(entry.verdict.input, "change", None)
        for sequence, change, groups in self.arrivals:
            if self._zone.vms.get((change.tenant, change.vm.vm_id)) is not change:
                continue
            for group in groups:
                members = self._zone.groups[change.tenant, group.name]
                if _terms(group) != _terms(members.group):
                    message = f"VM {change.vm.vm_id!r} joins group {group.name!r} on other terms"
                    self._report("group_conflict", sequence, message)
                elif group.hard and not (terms and terms.as_flaw):
                    place = members, self._zone.hosts[change.machine_id].domain(group.scope)
                    newcomers[place].append(change)
                    last[place] = sequence
        for place, changes in newcomers.items():
            if fault := self._fault(entry, *place, changes):
                group, change = place[0].group, changes[-1]
                self._report(
                    group.rule,
                    last[place],
                    f"with VM {change.vm.vm_id!r} on machine {change.machine_id!r}, "
                    f"group {group.name!r} of tenant {change.tenant!r} {fault}",
                )
        self.arrivals.clear()
        self._domains_before.clear()

    def _fault(
        self, entry: Entry, members: Members, domain: Domain, changes: list[VmChange]
    ) -> str:
        group, here, tenant = members.group, members.counts[domain], changes[0].tenant
        if group.rule in ("apart", "domains") and self._zone.remnants.moving_members:
            here = here + self._leaving(tenant, group, domain)
        breach = breach_in(members, here, max(1, self._domains_before[tenant, group.name]))
        if breach and not (
            group.rule == "together" and self._replaces(entry, tenant, group, domain)
        ):
            return breach
        floor = here.total() - group.max_skew
        if group.rule == "spread" and floor > 0 and not self._zone.has_own_validators:
            # The ledger does not show which newcomer came last, so any one of them may excuse it.
            kinds = {(change.vm.size, change.vm.needs): change for change in changes}
            left = self._departures(entry, changes[0], group)
            if all(self._had_emptier(members, left, change, floor) for change in kinds.values()):
                return (
                    f"has {here.total()} members in one {group.scope} and under {floor} in another"
                )
        return ""

    def _replaces(self, entry: Entry, tenant: str, group: Group, domain: Domain) -> bool:
        """Whether a member was preempted there, so that an inherited split is no wider."""
        return any(
            (change.cause, change.tenant) == ("preempted", tenant)
            and any(joined.name == group.name for joined in change.vm.groups)
            and (host := self._zone.hosts.get(change.previous_machine_id)) is not None
            and host.domain(group.scope) == domain
            for _, change in entry.changes
        )

    def _leaving(self, tenant: str, group: Group, domain: Domain) -> Counter[str]:
        """The fault domains of the members that are on their way out of the domain."""
        zone, leaving = self._zone, Counter[str]()
        for key in zone.remnants.moving_members.get((tenant, group.name), ()):
            copy = zone.remnants.moves[key].copy
            source, destination = (
                zone.hosts[end.machine_id].domain(group.scope)
                for end in (copy, zone.vms.get(key, copy))
            )
            if source == domain != destination:
                leaving.update(g.fault_domain for g in copy.vm.groups if g.name == group.name)
        return leaving

    def _departures(self, entry: Entry, first: VmChange, group: Group) -> Counter[Domain]:
        """Of the members that were still in place when the first newcomer was chosen."""
        hosts = self._zone.hosts
        return Counter(
            hosts[change.previous_machine_id].domain(group.scope)
            for _, change in (entry.changes if entry.verdict.op == "evacuate" else ())
            if change.generation > first.generation
            and change.previous_machine_id in hosts
            and change.tenant == first.tenant
            and any(joined.name == group.name for joined in change.vm.groups)
        )

    def _had_emptier(
        self, members: Members, left: Counter[Domain], change: VmChange, floor: int
    ) -> bool:
        """Whether a domain that counts for this VM has fewer members than the floor."""
        needs = change.vm.needs and replace(change.vm.needs, machine_id="")  # a pin excuses nothing
        size, hosts = change.vm.size, self._zone.hosts.values()

        def could_take(host: Host) -> bool:
            return not host.objection(change.tenant, needs) and host.fits_when_empty(change.vm)

        has_one_with_gpus = False
        for host in hosts:
            domain = host.domain(members.group.scope)
            there = members.counts.get(domain)
            if (there.total() if there else 0) + left.get(domain, 0) < floor and could_take(host):
                if "gpu" not in host.usable or (size and size.gpu_millis):
                    return True
                has_one_with_gpus = True
        # For a VM that needs no GPU, machines with GPUs count only if no others do.
        return has_one_with_gpus and not any(could_take(h) for h in hosts if "gpu" not in h.usable)


def breach_in(members: Members, here: Counter[str], most_domains: int) -> str:
    """How the group breaks its rule, given its fault domains in one domain. Not for `spread`."""
    group = members.group
    if group.rule == "apart" and here.total() > 1:
        return f"has {here.total()} members in one {group.scope}"
    if group.rule == "domains" and len(here) > 1:
        return f"has the fault domains {sorted(here)} in one {group.scope}"
    if group.rule == "together" and len(members.counts) > most_domains:
        return f"is in {len(members.counts)} {group.scope}s"
    return ""


def _terms(group: Group) -> tuple[str, str, bool, int]:
    return group.rule, group.scope, group.hard, group.max_skew
