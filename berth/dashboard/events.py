"""What the dashboard adds to the rows of `berth replay history`."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from berth.analysis.replay.rows import EventRow
from schemas.inputs import ConfigChange, InventoryChange, Request
from schemas.ledger import Remnant
from schemas.model import Amount, Resources
from streams.audit.commits import Entry
from streams.audit.hosts import VmKey


def named_resources(entry: Entry) -> dict[VmKey, tuple[Amount, ...]]:
    """What sizes have beyond the four usual resources. A machine's or a type's has an empty key."""
    return {key: size.custom for key, size in _sizes(entry) if size and size.custom}


def _sizes(entry: Entry) -> Iterator[tuple[VmKey, Resources | None]]:
    given = entry.verdict.input
    if type(given) is Request:
        for vm in given.vms:
            yield (given.tenant, vm.vm_id), vm.size
    elif type(given) is InventoryChange and given.machine:
        yield ("", ""), given.machine.capacity
    elif type(given) is ConfigChange and given.vm_type:
        yield ("", ""), given.vm_type.size
    for _, note in entry.notes:
        if type(note) is Remnant:
            yield (note.copy.tenant, note.copy.vm.vm_id), note.copy.vm.size
    for _, change in entry.changes:
        yield (change.tenant, change.vm.vm_id), change.vm.size


def at_fault(rows: Sequence[EventRow]) -> EventRow:
    """Of a rejection's rows, that of the VM which its reason names last.

    If it has several VMs and names none, as for a quota, the row is about no VM.
    """
    own = [row for row in rows if row.sequence == rows[0].sequence]
    named = max(own, key=lambda row: row.reason.rfind(repr(row.vm_id)))
    if len(own) == 1 or repr(named.vm_id) in named.reason:
        return named
    return replace(named, vm_id="", type="", cpu=None, memory_gib=None, disk_gib=None, gpu=None)
