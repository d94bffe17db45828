"""A cancel that is applied leaves none of the other request's VMs, running or stranded."""

from collections import defaultdict
from collections.abc import Iterable

from schemas.inputs import OPERATOR
from schemas.ledger import VmChange
from streams.audit.commits import Entry
from streams.audit.request_ids import RequestIds, RequestKey
from streams.audit.zone import Zone


class CancelChecks:
    def __init__(self, zone: Zone, ids: RequestIds) -> None:
        self._zone, self._ids = zone, ids
        self.is_indexed = False
        """From the first cancel on, since few zones need it."""
        self._made: defaultdict[RequestKey, list[str]] = defaultdict(list)
        self.forestalled: RequestKey | None = None
        """The last id that a cancel answered, because the zone knew of no such request."""

    def note(self, entry: Entry) -> None:
        self.index(change for _, change in entry.changes if change.cause == "placed")

    def survivor_of(self, key: RequestKey) -> VmChange | None:
        """An id may be used again once it is forgotten, and then means only its latest request."""
        zone = self._zone
        if not self.is_indexed:
            self.is_indexed = True
            self.index(vm for vm in zone.vms.values() if vm.cause != "adopted")
            self.index(note.vm for note in zone.stranded.values())
        placed_at = None if key == self.forestalled else self._ids.answered_at(key)
        adopted_at, self.forestalled = self._ids.answered_at((OPERATOR, key[1])), None
        for vm_id in self._made.get(key, ()):
            note = zone.stranded.get((key[0], vm_id))
            vm = note.vm if note else zone.vms.get((key[0], vm_id))
            is_its_own = vm and vm.request_id == key[1] and vm.created != adopted_at
            if vm and is_its_own and placed_at in (None, vm.created):
                return vm
        return None

    def index(self, vms: Iterable[VmChange]) -> None:
        for vm in vms:
            self._made[vm.tenant, vm.request_id].append(vm.vm.vm_id)
