"""A zone as rows of a table, whose keys start with the cluster, and which of them have changed."""

from collections.abc import Iterable

import msgspec

from schemas.hosts import MachineStatus
from schemas.inputs import ConfigChange, InventoryChange
from schemas.ledger import Cleared, Remnant, Seated, Stranded, VmChange
from schemas.model import Machine, Quota, Resources, VmType
from schemas.settings import Setting, Settings
from streams.audit.commits import Entry, Note
from streams.audit.terms import as_read_from_format_1
from streams.audit.zone import Zone

Name = tuple[str, ...]
"""The kind of thing, then what identifies it."""

WHOLE_ZONE = ""
"""Stands where a key's cluster would. No cluster has this name."""

_Kept = Remnant | Cleared | MachineStatus | Stranded | Setting
_SINGLE_VALUES = (("policy",), ("settings",), ("format",))

key_for = msgspec.json.Encoder().encode
encode = msgspec.msgpack.Encoder().encode
_decode_key = msgspec.json.Decoder(tuple[str, ...]).decode
_decode_vm = msgspec.msgpack.Decoder(VmChange).decode
_decode_machine = msgspec.msgpack.Decoder(tuple[Machine, str]).decode


def zone_from(rows: Iterable[tuple[bytes, bytes]]) -> Zone:
    zone, vms = Zone(), []
    notes: list[Note] = []
    sizes: dict[Resources | None, Resources | None] = {}  # one object for each, to save memory
    for key, value in rows:
        kind = _decode_key(key)[1]
        if kind == "vm":
            change = _decode_vm(value)
            change.vm.size = sizes.setdefault(change.vm.size, change.vm.size)
            vms.append(change)
        elif kind == "machine":
            zone.put_machine(*_decode_machine(value))
        elif kind == "remnant":
            notes.append(msgspec.msgpack.decode(value, type=Remnant))
        elif kind == "status":
            notes.append(msgspec.msgpack.decode(value, type=MachineStatus))
        elif kind == "stranded":
            notes.append(msgspec.msgpack.decode(value, type=Stranded))
        elif kind == "format":
            zone.format = msgspec.msgpack.decode(value, type=int)
        elif kind == "settings":
            zone.settings = msgspec.msgpack.decode(value, type=Settings)
        elif kind == "type":
            vm_type = msgspec.msgpack.decode(value, type=VmType)
            zone.types[vm_type.name] = vm_type
        elif kind == "policy":
            zone.set_policy(msgspec.msgpack.decode(value, type=str))
        elif kind == "quota":
            zone.put_quota(msgspec.msgpack.decode(value, type=Quota))
    if zone.format == 1:
        for change in (*vms, *(note.copy for note in notes if isinstance(note, Remnant))):
            change.vm = as_read_from_format_1(change.vm)
    for change in vms:
        zone.change_vm(change)
    for note in notes:
        zone.take_note(note)
    return zone


class ChangedRows:
    def __init__(self, zone: Zone) -> None:
        self._zone = zone
        self._saved_under: dict[Name, str | None] = {}
        """For each thing that has changed, the cluster of its saved row, if it has one."""

    def note(self, entry: Entry) -> None:
        """Call it before the zone has the entry."""
        for _, change in entry.changes:
            self._touch(("vm", change.tenant, change.vm.vm_id))
            if self._zone.stranded and not change.previous_machine_id:
                self._touch(("stranded", change.tenant, change.vm.vm_id))
        for _, note in entry.notes:
            if isinstance(note, Seated):
                self._touch(("vm", note.tenant, note.vm_id))
            elif isinstance(note, _Kept):
                self._touch(_name_of(note))
        given = entry.verdict.input
        if type(given) is InventoryChange:
            machine_id = given.subject
            self._touch(("machine", machine_id))
            if given.op == "started" and given.vm:
                self._touch(("vm", given.vm.tenant, given.vm.vm_id))
            if given.op in ("put", "remove") and (host := self._zone.hosts.get(machine_id)):
                for key in host.vms:
                    self._touch(("vm", *key))
                for remnant in self._zone.remnants.on(machine_id):
                    self._touch(_name_of(remnant))
        elif type(given) is ConfigChange:
            self._touch(("policy",))
            self._touch(("settings",))
            self._touch(("type", given.vm_type.name if given.vm_type else given.name))
            self._touch(("quota", given.quota.tenant if given.quota else given.name))

    def replace_zone(self, zone: Zone) -> None:
        for name in _names(self._zone):
            self._touch(name)
        for name in _names(zone):
            self._saved_under.setdefault(name, None)
        self._zone = zone

    def take(self) -> dict[bytes, bytes | None]:
        rows: dict[bytes, bytes | None] = {}
        for name, saved_under in self._saved_under.items():
            if saved_under is not None:
                rows[key_for((saved_under, *name))] = None
            cluster, thing = self._find(name)
            if cluster is not None:
                rows[key_for((cluster, *name))] = encode(thing)
        self._saved_under = {}
        return rows

    def _touch(self, name: Name) -> None:
        if name not in self._saved_under:
            self._saved_under[name] = self._find(name)[0]

    def _find(self, name: Name) -> tuple[str | None, object]:
        zone, kind = self._zone, name[0]
        if kind == "vm":
            vm = zone.vms.get((name[1], name[2]))
            return (zone.hosts[vm.machine_id].cluster.name if vm else None), vm
        if kind == "machine":
            host = zone.hosts.get(name[1])
            return (host.cluster.name, (host.machine, host.state)) if host else (None, None)
        if kind == "remnant":
            remnant = zone.remnants.all.get((name[1], int(name[2])))
            return (zone.hosts[name[1]].cluster.name if remnant else None), remnant
        if kind == "stranded":
            stranded = zone.stranded.get((name[1], name[2]))
            return (WHOLE_ZONE if stranded else None), stranded
        if name in _SINGLE_VALUES:
            return WHOLE_ZONE, getattr(zone, kind)
        named = zone.types if kind == "type" else zone.quotas if kind == "quota" else zone.statuses
        return (WHOLE_ZONE if name[1] in named else None), named.get(name[1])


def _name_of(note: _Kept) -> Name:
    if isinstance(note, Setting):
        return ("settings",)
    if isinstance(note, Stranded):
        return "stranded", note.vm.tenant, note.vm.vm.vm_id
    if isinstance(note, MachineStatus):
        return "status", note.machine_id
    machine_id = note.copy.machine_id if isinstance(note, Remnant) else note.machine_id
    return "remnant", machine_id, str(note.generation)


def _names(zone: Zone) -> Iterable[Name]:
    yield from _SINGLE_VALUES
    yield from map(_name_of, zone.stranded.values())
    yield from map(_name_of, zone.remnants.all.values())
    yield from map(_name_of, zone.statuses.values())
    yield from (("machine", machine_id) for machine_id in zone.hosts)
    yield from (("vm", *key) for key in zone.vms)
    yield from (("type", name) for name in zone.types)
    yield from (("quota", tenant) for tenant in zone.quotas)
