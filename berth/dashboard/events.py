"""The rows of a history: those of `berth replay history`, with what they leave out."""

from collections.abc import Iterator, Sequence
from itertools import chain

from msgspec.structs import replace

from berth.analysis.replay.rows import EventRow, event_rows
from schemas.inputs import ConfigChange, InventoryChange, Request
from schemas.ledger import Remnant
from schemas.model import Amount, Resources
from streams.audit.commits import Commit, Entry
from streams.audit.hosts import VmKey


def rows_of(commit: Commit, entry: Entry) -> Iterator[EventRow]:
    """A create that waits for its victims to stop changes only them, but its VMs get rows too."""
    if entry.changes and entry.verdict.outcome == "waiting":
        own = event_rows(commit, replace(entry, changes=[], notes=[]))
        return chain(own, event_rows(commit, entry))
    return event_rows(commit, entry)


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
