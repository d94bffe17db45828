"""What a zone was told is wrong with its fleet. It is no violation, but making it worse is."""

from collections import Counter

from msgspec import Struct

from schemas.inputs import InventoryChange
from schemas.ledger import Seated
from schemas.units import describe
from streams.audit.commits import Entry
from streams.audit.groups import breach_in
from streams.audit.hosts import Host
from streams.audit.zone import Members, Zone

STATES_FACTS = frozenset(("adopt", "put", "correct", "change"))


class Flaw(Struct, frozen=True):
    check: str
    """`capacity`, or the group's rule."""
    message: str


class Inherited:
    def __init__(self, zone: Zone) -> None:
        """A snapshot does not say how its flaws came about, so all of them count."""
        self._zone = zone
        self._machines = {name for name, host in zone.hosts.items() if excess_on(host)}
        self._groups = {key for key, members in zone.groups.items() if _breach(members)}

    def note_facts(self, entry: Entry) -> None:
        """Call it once the zone has the entry."""
        zone, facts = self._zone, [change for _, change in entry.changes]
        if entry.verdict.op not in STATES_FACTS:
            facts = []
        elif type(given := entry.verdict.input) is InventoryChange and given.subject in zone.hosts:
            self._machines.add(given.subject)
            facts = [zone.vms[key] for key in zone.hosts[given.subject].vms]
        for _, note in entry.notes:
            if type(note) is Seated and (vm := self._zone.vms.get((note.tenant, note.vm_id))):
                self._machines.add(vm.machine_id)
        for change in facts:
            self._groups.update((change.tenant, group.name) for group in change.vm.groups)

    def standing(self) -> list[Flaw]:
        """Those that have not been mended since."""
        zone, flaws = self._zone, []
        for name in sorted(self._machines & zone.hosts.keys()):
            if excess := excess_on(zone.hosts[name]):
                flaws.append(Flaw("capacity", f"machine {name!r} is at {excess}"))
        for tenant, name in sorted(self._groups & zone.groups.keys()):
            members = zone.groups[tenant, name]
            if breach := _breach(members):
                message = f"group {name!r} of tenant {tenant!r} {breach}"
                flaws.append(Flaw(members.group.rule, message))
        return flaws


def excess_on(host: Host, resource: str = "") -> str:
    """In words, for that resource or else the first that is overused."""
    for name in [resource] if resource else host.free:
        if host.free[name] < 0:
            usable = host.usable.get(name, 0)
            return f"{describe(name, usable - host.free[name])}; it offers {describe(name, usable)}"
    return "" if resource else host.parts.excess()


def _breach(members: Members) -> str:
    """Departures can leave a `spread` group uneven, so that is never a flaw."""
    counts: list[Counter[str]] = list(members.counts.values()) if members.group.hard else []
    return next(filter(None, (breach_in(members, here, 1) for here in counts)), "")
