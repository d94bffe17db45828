"""An input that names one generation of a VM takes effect if that is current, and only then."""

from schemas.inputs import InventoryChange, VmRef
from schemas.ledger import Cleared
from schemas.model import OUT_OF_TOUCH
from streams.audit.commits import Entry
from streams.audit.remnants import is_answered_by
from streams.audit.terms import stays_after_failed_start
from streams.audit.zone import Zone


def fault_in_reply(zone: Zone, entry: Entry, given: InventoryChange, vm: VmRef) -> str:
    """Call it before the zone has the entry."""
    everyone = [vm, *(companion.vm for companion in given.companions)]
    verdict, current = entry.verdict, all(_is_current(zone, given, each) for each in everyone)
    if verdict.outcome != "applied":
        host = zone.hosts.get(given.machine_id)
        is_heard = host is not None and host.state not in OUT_OF_TOUCH
        wrongly = verdict.code == "stale" and current and is_heard
        return "is rejected as stale, but is current" if wrongly else ""
    if not current:
        return "is applied, but is stale"
    named = {(each.tenant, each.vm_id) for each in everyone}
    if any((c.tenant, c.vm.vm_id) not in named for _, c in entry.changes):
        return "changes another VM"
    if given.op == "stopped":
        took_effect = any(type(note) is Cleared for _, note in entry.notes)
    elif given.op == "started":
        took_effect = bool(entry.changes) or (vm.tenant, vm.vm_id) not in zone.remnants.moves
    elif given.op == "start_failed" and not entry.changes:
        running = zone.vms[vm.tenant, vm.vm_id]
        took_effect = running.cause != "moving" and stays_after_failed_start(running, zone.format)
    else:
        took_effect = bool(entry.changes)
    return "" if took_effect else "is applied, but has no effect"


def _is_current(zone: Zone, given: InventoryChange, vm: VmRef) -> bool:
    key = vm.tenant, vm.vm_id
    if given.op == "stopped":
        remnants = zone.remnants
        return any(
            is_answered_by(remnants.all[left], given) for left in remnants.by_vm.get(key, ())
        )
    running = zone.vms.get(key)
    if running is None or vm.generation not in (0, running.generation):
        return False
    if given.op in ("move", "cancel_move"):
        return True
    hosts = [running.machine_id]
    if given.op == "start_failed" and (source := zone.remnants.moves.get(key)):
        hosts.append(source.copy.machine_id)
    return given.machine_id in hosts
