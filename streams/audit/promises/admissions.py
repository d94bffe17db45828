"""What is let in leaves the zone its failover headroom.

A zone that has used its headroom up may still admit VMs, but only on machines that could not
restart the VMs which lack it. So to admit one on a machine is to vouch for the newcomer and its
like, and for every VM that this machine could restart.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from heapq import nlargest
from itertools import combinations
from math import comb

from msgspec.structs import replace

from schemas.ledger import VmChange
from streams.audit.hosts import Domain, Host, amounts
from streams.audit.promises.bookings import Bookings
from streams.audit.promises.firm import firm_on
from streams.audit.promises.restarts import Restarts
from streams.audit.terms import headroom_of, is_spot, on_failure
from streams.audit.zone import Zone

_MOST_FAILURES_TRIED = 250
"""If the zone can fail in more ways, only the likeliest to strand a VM are tried."""


def is_protected(zone: Zone, vm: VmChange) -> bool:
    """An earmark, which has no generation, needs new room whatever its VM may come to ask."""
    is_pinned = vm.vm.needs and vm.vm.needs.machine_id
    restarts = not vm.generation or on_failure(vm.vm, zone.format) in ("restart", "wait")
    return restarts and not (is_pinned or is_spot(vm, zone.settings))


def _could_restart(zone: Zone, bookings: Bookings, host: Host, vm: VmChange) -> bool:
    """Room apart. In doubt, no."""
    if host.objection(vm.tenant, vm.vm.needs) or not host.fits_when_empty(vm.vm):
        return False
    for group in (group for group in vm.vm.groups if group.hard):
        members, domain = zone.groups.get((vm.tenant, group.name)), host.domain(group.scope)
        if (
            members is None
            or group.rule == "spread"
            or (vm.tenant, group.name) in bookings.in_group
        ):
            return False
        here = members.counts.get(domain, Counter())
        if not {
            "apart": not here,
            "domains": here.keys() <= {group.fault_domain},
            "together": here and len(members.counts) == 1,
        }[group.rule] or any(key[0] == vm.tenant for key in zone.remnants.moving_members):
            return False
    return True


def is_vouched_by(zone: Zone, bookings: Bookings, host: Host, vm: VmChange) -> bool:
    """By an admission on that machine. A VM that could run nowhere else does not close its own."""
    own = host.machine.machine_id
    others = (other for name, other in zone.hosts.items() if name != own)
    return _could_restart(zone, bookings, host, vm) and (
        vm.machine_id != own or any(_could_restart(zone, bookings, other, vm) for other in others)
    )


def _terms_of(vm: VmChange) -> object:
    return vm.tenant, vm.priority, replace(vm.vm, vm_id="", metadata=())


class Admission:
    """The zone as it stands once a VM, or the room for one, has been let in."""

    def __init__(self, zone: Zone, bookings: Bookings, newcomer: VmChange, time: float) -> None:
        self._zone, self._bookings, self._newcomer = zone, bookings, newcomer
        self._host = zone.hosts[newcomer.machine_id]
        firm = {name: list(firm_on(zone, bookings, name, time)) for name in zone.hosts}
        self.restarts = Restarts(zone, firm)
        self._verdicts: dict[object, bool] = {}
        self._vouched_for = {
            name: [vm for vm in vms if self._is_vouched_for(vm)]
            for name, vms in firm.items()
            if zone.hosts[name].state != "fenced"
        }

    def fault(self) -> str:
        for scope, count in headroom_of(self._zone.settings).items():
            units: defaultdict[Domain, list[str]] = defaultdict(list)
            for name in self._vouched_for:
                units[self._zone.hosts[name].domain(scope)].append(name)
            for failure in self._failures(units, scope, min(count, len(units))):
                failed = {name for unit in failure for name in units[unit]}
                vms = [vm for name in sorted(failed) for vm in self._vouched_for[name]]
                if self.restarts.are_impossible(failed, vms):
                    names = ", ".join(repr("/".join(unit)) for unit in failure)
                    return f"the zone could no longer restart the VMs of the {scope} {names}"
        return ""

    def _is_vouched_for(self, vm: VmChange) -> bool:
        zone, host = self._zone, self._host
        if not is_protected(zone, vm):
            return False
        if vm.vm.size == self._newcomer.vm.size and _terms_of(vm) == _terms_of(self._newcomer):
            return True
        is_there = vm.machine_id == self._newcomer.machine_id
        kind = vm.tenant, vm.vm.size, vm.vm.needs, vm.vm.groups, is_there
        if kind not in self._verdicts:
            self._verdicts[kind] = is_vouched_by(zone, self._bookings, host, vm)
        return self._verdicts[kind]

    def _failures(
        self, units: Mapping[Domain, Sequence[str]], scope: str, count: int
    ) -> Iterator[Sequence[Domain]]:
        if comb(len(units), count) <= _MOST_FAILURES_TRIED:
            yield from combinations(sorted(units), count)
            return
        own, losses = self._host.domain(scope), {u: self._loss_of(units[u]) for u in units}
        failures: dict[frozenset[Domain], None] = {}
        for measure in sorted({measure for loss in losses.values() for measure in loss}):
            worst = nlargest(count, units, key=lambda unit: losses[unit][measure])
            others = [unit for unit in worst if unit != own][: count - 1]
            failures |= dict.fromkeys((frozenset(worst), frozenset((own, *others))))
        yield from map(sorted, failures)

    def _loss_of(self, machine_ids: Sequence[str]) -> Counter[tuple[str, str]]:
        """Measures of how hard it is to do without these machines, for each resource."""
        loss: Counter[tuple[str, str]] = Counter()
        newcomer = self._newcomer
        for name in machine_ids:
            measures = ["all"]
            if not self._zone.hosts[name].objection(newcomer.tenant, newcomer.vm.needs):
                measures.append("suitable")
            lost = +self.restarts.free.get(name, Counter())
            for vm in self._vouched_for[name]:
                for resource, amount in amounts(vm.vm.size):
                    lost[resource] += amount
                    loss["largest VM", resource] = max(loss["largest VM", resource], amount)
            for resource, amount in lost.items():
                for measure in measures:
                    loss[measure, resource] += amount
        return loss
