"""Sends what a listing has and the zone lacks, and if asked, where its VMs really are."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from allocator.flaws.tracker import flaws_of
from allocator.model.zone import Zone
from allocator.reconcile import Allocator
from berth.adopt.drift import drift
from berth.adopt.listing import Finding, Listing
from berth.client.hosts import Adoption
from schemas.inputs import OPERATOR, Adoptee, InventoryChange
from schemas.keys import key_of
from schemas.model import Vm
from schemas.outputs import Decision
from schemas.validation import MAX_VMS, check

Send = Callable[[Sequence[InventoryChange]], list[Decision]]


class Report(Struct):
    zone: str
    dry_run: bool
    machines_adopted: int
    vms_adopted: int
    findings: list[Finding]
    vms_corrected: int = 0
    has_drifted: bool = False
    """The zone differed from a listing that it had adopted before."""


def adopt(zone: Zone, listing: Listing, send: Send | None, corrects: bool = False) -> Report:
    """`zone` is a copy, on which the adoption is rehearsed. With no `send`, that is all."""
    findings, had = drift(zone, listing), set(zone.fleet.slot_of)
    report = Report(zone.name, send is None, 0, 0, findings)
    report.has_drifted = _has_drifted(zone, listing, findings)
    adoptions, refused = _new_in(listing, zone, corrects)
    records = [adoption.record() for adoption in adoptions]
    records += _corrections(listing, zone, findings) if corrects else ()
    decisions = _rehearse(zone, records)
    if send and records:
        decisions = send(records)
    added = set[str]()
    for record, decision in zip(records, decisions, strict=True):
        if decision.code:
            fate = "new VMs are not adopted" if record.op == "adopt" else "VMs are not corrected"
            why = f"{decision.reason}; its {len(record.adoptees):,} {fate}"
            refused.append(Finding("refused", record.subject, why))
        elif record.op == "adopt":
            added.add(record.subject)
            report.vms_adopted += len(decision.vms)
        else:
            report.vms_corrected += len(decision.vms)
    flaws = (Finding(flaw.kind, flaw.subject, flaw.detail) for flaw in flaws_of(zone))
    findings += [*listing.left_out, *_unknowns(listing, added - had), *flaws, *refused]
    report.machines_adopted = len(added - had)
    return report


def _has_drifted(zone: Zone, listing: Listing, findings: list[Finding]) -> bool:
    """Machines or VMs of which none has been adopted yet have nothing to drift from."""
    machines, vms, known = listing.machines or {}, listing.vms or {}, zone.fleet.slot_of
    hosts = known.keys() & {*machines, *(resident.machine_id for resident in vms.values())}
    residents = (vm for name in hosts for vm in zone.residents_of(name))
    are_vms_new = bool(vms) and not (
        any(key in zone.vms for key in vms) or any(vm.cause == "adopted" for vm in residents)
    )
    are_machines_new = bool(machines) and known.keys().isdisjoint(machines)
    return not all(
        are_machines_new if finding.kind.startswith("machine_") else are_vms_new
        for finding in findings
    )


def _corrections(listing: Listing, zone: Zone, findings: list[Finding]) -> list[InventoryChange]:
    """Each VM goes alone, so that one which is refused keeps no other from being corrected."""
    keys = [
        finding.subject for finding in findings if finding.kind in ("vm_elsewhere", "vm_resized")
    ]
    keys += [key for key in listing.vms or () if _is_stranded(zone, key)]
    records = []
    for key in dict.fromkeys(keys):
        machine_id, adoptee = (listing.vms or {})[key]
        if machine_id not in listing.doubts:
            is_sure = key not in listing.sized_by_name
            vm = adoptee.vm if is_sure else Vm(adoptee.vm.vm_id)
            found = (Adoptee(adoptee.tenant, vm),)
            records.append(InventoryChange("correct", machine_id=machine_id, adoptees=found))
    return records


def _is_stranded(zone: Zone, key: str) -> bool:
    return bool((waiter := zone.waitlist.by_vm.get(key)) and waiter.stranded)


def _unknowns(listing: Listing, machines: set[str]) -> Iterator[Finding]:
    for name in sorted(machines):
        if listing.state_of(name) == "cordoned" and listing.is_enabled[name] is None:
            yield Finding("status_unknown", name)
        if name in listing.guessed_disks:
            yield Finding("disk_unknown", name)


def rehearse(zone: Zone, adoptions: Sequence[Adoption]) -> list[Decision]:
    return _rehearse(zone, [adoption.record() for adoption in adoptions])


def _rehearse(zone: Zone, records: Sequence[InventoryChange]) -> list[Decision]:
    """Raises InvalidInput, before anything is sent, if a record could not be."""
    allocator, decisions = Allocator(zone), []
    for number, record in enumerate(records):
        check(record := replace(record, request_id=f"adopt:{number}"))
        allocator.handle(record)
        decisions.append(allocator.take_batch().decisions[key_of(OPERATOR, record.request_id)])
    return decisions


def _new_in(listing: Listing, zone: Zone, corrects: bool) -> tuple[list[Adoption], list[Finding]]:
    known = zone.fleet.slot_of
    machines = {name: m for name, m in (listing.machines or {}).items() if name not in known}
    vms: defaultdict[str, list[Adoptee]] = defaultdict(list, {name: [] for name in machines})
    refused = []
    for key, (machine_id, adoptee) in (listing.vms or {}).items():
        if key in zone.vms or (corrects and _is_stranded(zone, key)):
            continue
        if machine_id not in known and machine_id not in machines:
            refused.append(Finding("refused", key, f"no one machine is named {machine_id!r}"))
        elif key in zone.waitlist.by_vm or key in zone.remnants.by_vm:
            refused.append(Finding("refused", key, "it waits for room, or is to be stopped"))
        else:
            vms[machine_id].append(adoptee)
    adoptions = []
    for name, own in vms.items():
        if doubt := listing.doubts.get(name):
            refused.append(Finding("refused", name, f"nothing new is adopted there: {doubt}"))
            continue
        state = listing.state_of(name)
        for first in range(0, len(own) or 1, MAX_VMS):
            adoptions.append(
                Adoption(machines.get(name, name), own[first : first + MAX_VMS], state)
            )
    return adoptions, refused
