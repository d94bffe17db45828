"""Each earmark is room in which a VM of its reservation could really run."""

from collections import Counter, defaultdict

from schemas.model import Group
from schemas.units import describe
from streams.audit.hosts import Domain
from streams.audit.promises.bookings import Bookings, Promised
from streams.audit.promises.firm import firm_on, left_by
from streams.audit.seats import fault_in_new_seat
from streams.audit.zone import Zone


def fault_on_machine(zone: Zone, bookings: Bookings, machine_id: str, now: float) -> str:
    """Room is fullest when a period starts, so those are the times to look at."""
    host, here = zone.hosts.get(machine_id), list(bookings.earmarks_on(machine_id))
    if host is None:
        return f"{here[0][0]} has room on {machine_id!r}, which is unknown" if here else ""
    for promised, vm in here:
        if objection := host.objection(vm.tenant, vm.vm.needs):
            return f"{promised} has room on {machine_id!r}, which {objection[1]}"
        if fault := fault_in_new_seat(host, vm):
            return f"{promised} has room for a VM that {fault[1]}"
    for time in sorted({max(promised.start, now) for promised, _ in here}):
        due = [(promised, vm) for promised, vm in here if promised.start <= time < promised.gone_by]
        free, free_parts = left_by(host, firm_on(zone, bookings, machine_id, time))
        for promised, vm in due:
            for name, _ in host.taken_by(vm.vm):
                if free[name] < 0:
                    lack = describe(name, -free[name])
                    return f"{promised} has room on {machine_id!r}, which lacks {lack} for it"
            for part in host.parts_taken_by(vm):
                if free_parts[part] < 0:
                    return f"{promised} has room on {part} of {machine_id!r}, which is overfull"
    return _in_notice(zone, bookings, machine_id, now)


def _in_notice(zone: Zone, bookings: Bookings, machine_id: str, now: float) -> str:
    host = zone.hosts[machine_id]
    due = [e for e in bookings.earmarks_on(machine_id) if e[0].notice_due(zone.settings) <= now]
    for time in sorted({max(promised.start, now) for promised, _ in due}):
        wanted = [(p, vm) for p, vm in due if p.start <= time < p.gone_by]
        running = (vm for vm in firm_on(zone, bookings, machine_id, time, True) if vm.generation)
        free, free_parts = left_by(host, [*running, *(vm for _, vm in wanted)])
        for promised, vm in wanted:
            in_all = (free[name] for name, _ in host.taken_by(vm.vm))
            if min([*in_all, *(free_parts[part] for part in host.parts_taken_by(vm)), 0]) < 0:
                return f"{promised} has room on {machine_id!r}, where spot VMs lack their notice"
    return ""


def fault_in_group(zone: Zone, bookings: Bookings, tenant: str, name: str, now: float) -> str:
    """Departures can leave a `spread` group uneven, so that rule is judged as VMs are placed."""
    holders = [bookings.all[key] for key in sorted(bookings.in_group.get((tenant, name), ()))]
    for time in sorted({max(promised.start, now) for promised in holders}):
        due = [promised for promised in holders if promised.start <= time < promised.gone_by]
        marked: defaultdict[Domain, Counter[str]] = defaultdict(Counter)
        for promised in due:
            group = _group_of(promised, name)
            for earmark in promised.earmarks.values():
                marked[zone.hosts[earmark.machine_id].domain(group.scope)][group.fault_domain] += 1
        members = zone.groups.get((tenant, name))
        if marked and _is_broken(group, marked, members.counts if members else {}):
            return f"{due[0]} has room in which its VMs would break the rule of group {name!r}"
    return ""


def _group_of(promised: Promised, name: str) -> Group:
    return next(group for group in promised.booking.reservation.groups if group.name == name)


def _is_broken(
    group: Group, marked: dict[Domain, Counter[str]], running: dict[Domain, Counter[str]]
) -> bool:
    if group.rule == "together":
        return not marked.keys() <= running.keys() if running else len(marked) > 1
    both = (counts + running.get(domain, Counter()) for domain, counts in marked.items())
    if group.rule == "apart":
        return any(counts.total() > 1 for counts in both)
    return group.rule == "domains" and any(len(counts) > 1 for counts in both)
